"""Records that are too large for one ConfigMap."""

import base64
import gzip
import json
import random
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitstop.model.errors import PitstopError
from pitstop.model.reasons import Code
from pitstop.runtime import pages, store
from pitstop.runtime.pages import CONFIG_MAPS
from pitstop.state.claims import Status
from pitstop.state.ledger import Ledger
from tests.patrol.test_watch import context
from tests.rig.flows import run_to_rest
from tests.rig.scenarios import PAIR, TRAIN
from tests.state.test_history import outcome

HALF_A_CONFIG_MAP = 512 * 1024


def claims(nodes, each=32):
    """With IDs that compress no better than real ones."""
    chance, sample = random.Random(nodes), outcome(0, Status.DONE).claim
    member = next(iter(sample.members.values()))

    def some_id():
        return str(uuid.UUID(int=chance.getrandbits(128)))

    for start in range(0, nodes, each):
        members = {
            f"gke-production-a4-training-{n:05}": member.replace(
                uid=some_id(), boot_id=some_id(), host=some_id()
            )
            for n in range(start, min(nodes, start + each))
        }
        batch = sample.batch.model_copy(update={"nodes": tuple(members)})
        yield sample.replace(id=f"claim-{start}", members=members, batch=batch)


def objects(rig):
    return {each["metadata"]["name"]: each for each in rig.box.kube.list(CONFIG_MAPS)}


def ledger_with(rig, nodes):
    ledger = context(rig.load({"name": "gpu"})).ledger
    ledger.update(lambda empty: empty.putting(claims(nodes)))
    return ledger


def troubled(name):
    return lambda ledger: ledger.putting([ledger.claims[name].replace(trouble="it is late")])


@given(st.lists(st.sampled_from([b"},", b"x", "é".encode() * 90_000, b'{"a":1},' * 9000]), max_size=12))
def test_pages_are_bounded_and_join_up_again(parts):
    found = list(pages.split(text := b"".join(parts)))
    assert (b"".join(found), max(map(len, found)) <= 400_000) == (text, True)


def test_pages_as_version_2_stored_them_open_whole(rig):
    sample = json.loads((Path(__file__).parents[1] / "config/formats-v2.jsonl").read_text())
    rig.load({"name": "gpu"})
    for each in sample["stored"]:
        rig.box.kube.create(CONFIG_MAPS, each)
    assert context(rig).ledger.read().model_dump(mode="json", exclude_unset=True) == sample["opens_as"]


@pytest.mark.parametrize("nodes", [2400, pytest.param(15_000, marks=pytest.mark.soak)])
def test_thousands_of_nodes_fit_and_a_change_writes_only_its_own_pages(rig, nodes):
    ledger = ledger_with(rig, nodes)
    assert max(len(json.dumps(each)) for each in objects(rig).values()) < HALF_A_CONFIG_MAP
    before = len(rig.writes())
    after = ledger.update(troubled("claim-1280"))
    assert 1 <= sum(each.method == "POST" for each in rig.writes()[before:]) <= 3
    stored = objects(rig)  # a read could take a page that has gone from this process's cache
    assert stored.keys() >= set(json.loads(stored["ledger"]["data"]["state.json"])["pages"])
    assert context(rig).ledger.read().model_dump() == after.model_dump() == rig.ledger().model_dump()
    ledger.update(lambda _: Ledger())
    assert (rig.stored("ledger"), [name for name in objects(rig) if "ledger" in name]) == (
        Ledger().model_dump_json(),
        ["ledger"],
    )


@pytest.mark.soak
def test_writers_that_race_lose_nothing_and_leave_no_pile_of_pages(rig):
    ledger_with(rig, 1600)
    names, stores = [f"claim-{32 * n}" for n in range(16)], [context(rig).ledger for _ in range(16)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda each, name: each.update(troubled(name)), stores, names))
    stores[0].update(troubled("claim-1504"))
    assert sum(bool(each.trouble) for each in rig.ledger().claims.values()) == 17
    named = json.loads(objects(rig)["ledger"]["data"]["state.json"])["pages"]
    assert sum(name.startswith("ledger-") for name in objects(rig)) <= len(named) + 3


def test_a_reader_whose_pages_are_swept_starts_again(rig):
    ledger = ledger_with(rig, 1600)
    rig.box.intercept(
        lambda request: request.method == "GET" and "/configmaps/ledger-" in request.path,
        before=lambda _: ledger.update(lambda _: Ledger()),
    )
    assert context(rig).ledger.read() == Ledger()


def test_a_missing_page_stops_everything(rig):
    ledger_with(rig, 1600)
    rig.box.kube.delete(f"{CONFIG_MAPS}/{max(name for name in objects(rig) if 'ledger-' in name)}")
    assert Code.STATE_DAMAGED in rig.batch("gpu").finish().codes


def test_a_page_that_somebody_has_replaced_is_not_believed(rig):
    ledger_with(rig, 1600)
    name = json.loads(objects(rig)["ledger"]["data"]["state.json"])["pages"][0]
    text = gzip.decompress(base64.b64decode(objects(rig)[name]["binaryData"]["page.gz"]))
    edited = base64.b64encode(gzip.compress(text.replace(b"training-00000", b"training-99999"))).decode()
    rig.box.kube.delete(f"{CONFIG_MAPS}/{name}")
    rig.box.kube.create(CONFIG_MAPS, {"metadata": {"name": name}, "binaryData": {"page.gz": edited}})
    assert Code.STATE_DAMAGED in rig.batch("gpu").finish().codes


def test_past_its_limit_nothing_is_stored(rig, monkeypatch):
    ledger = ledger_with(rig, 64)
    monkeypatch.setattr(store, "MAX_BYTES", 600_000)
    with pytest.raises(PitstopError) as refusal:
        ledger.update(lambda old: old.putting(claims(3200)))
    assert (refusal.value.reason.code, len(rig.ledger().claims)) == (Code.STATE_FULL, 2)


def test_a_claim_in_flight_outlasts_the_change_to_pages_and_back(rig):
    rig.load(PAIR, workloads=[TRAIN])
    (run,) = rig.planned()
    run.through("drain_nodes")
    rig.use_pages()
    run.through("trigger_maintenance")
    assert json.loads(objects(rig)["ledger"]["data"]["state.json"])["version"] == 2
    run_to_rest(rig)
    assert json.loads(objects(rig)["ledger"]["data"]["state.json"])["version"] == 1
    assert (run.state, rig.box.maintained()) == ("success", {"gpu-0", "gpu-1"})
    rig.assert_clean()
