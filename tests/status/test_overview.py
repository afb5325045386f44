"""`pitstop status`."""

from tests.rig.commands import pitstop
from tests.rig.faults import incident
from tests.rig.scenarios import CLEAR, PAIR, TRAIN


def test_status_shows_the_fleet_and_writes_nothing(rig):
    rig.load(PAIR, {"name": "bad"} | CLEAR, workloads=[TRAIN])
    incident(rig, "bad", xid=9999).finish()
    rig.box.requests.clear()
    text = pitstop("status", "--config", rig.file).stdout
    assert all(
        part in text
        for part in ("3 GPU nodes; 1 out", "2 due soon, 1 quarantined", "Quarantined: bad: Xid 9999")
    )
    assert rig.writes() == []
