"""The records that Pitstop keeps in ConfigMaps."""

import pytest

from pitstop.model.reasons import Code
from pitstop.runtime.store import Store
from pitstop.state.stored import StoredModel
from tests.patrol.test_watch import context


class Notes(StoredModel):
    text: str = ""


def adding(letter):
    """A change that shows if it is made twice."""
    return lambda notes: notes.replace(text=notes.text + letter)


@pytest.mark.parametrize("text", ["{", '{"version": 2}', '{"version": 1, "claims": 1}'])
def test_a_ledger_that_cannot_be_read_stops_everything_and_is_kept(rig, text):
    rig.load({"name": "gpu"})
    body = {"metadata": {"name": "ledger"}, "data": {"state.json": text}}
    rig.box.kube.create("/api/v1/namespaces/pitstop/configmaps", body)
    for run in (rig.night().finish(), rig.batch("gpu").finish(), rig.patrol()):
        assert run.state == "failed"
        assert Code.STATE_DAMAGED in run.codes
    assert rig.writes() == []


@pytest.mark.parametrize("overtaken", [False, True])
def test_a_change_whose_reply_is_lost_is_not_made_again(rig, overtaken):
    """With `overtaken`, another writer's change lands before the first writer can look."""
    rig.load({"name": "gpu"})
    first, second = (Store(context(rig).kube.api, "notes", Notes) for _ in range(2))
    first.update(adding("a"))
    rig.box.intercept(
        lambda request: request.method == "PUT",
        status=504,
        forward=True,
        after=lambda _: overtaken and second.update(adding("c")),
    )
    assert first.update(adding("b")).text == "ab"
    assert first.read().text == ("abc" if overtaken else "ab")


def test_a_change_that_another_overtakes_is_made_anew_and_loses_neither(rig):
    rig.load({"name": "gpu"})
    first, second = (Store(context(rig).kube.api, "notes", Notes) for _ in range(2))
    first.update(adding("a"))
    rig.box.intercept(lambda request: request.method == "PUT", before=lambda _: second.update(adding("b")))
    assert first.update(adding("c")).text == first.read().text == "abc"
