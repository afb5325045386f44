"""The records that Pitstop keeps in ConfigMaps."""

import pytest

from pitstop.model.reasons import Code


@pytest.mark.parametrize("text", ["{", '{"version": 2}', '{"version": 1, "claims": 1}'])
def test_a_ledger_that_cannot_be_read_stops_everything_and_is_kept(rig, text):
    rig.load({"name": "gpu"})
    body = {"metadata": {"name": "ledger"}, "data": {"state.json": text}}
    rig.box.kube.create("/api/v1/namespaces/pitstop/configmaps", body)
    for run in (rig.night().finish(), rig.batch("gpu").finish(), rig.patrol()):
        assert run.state == "failed"
        assert Code.STATE_DAMAGED in run.codes
    assert rig.writes() == []
