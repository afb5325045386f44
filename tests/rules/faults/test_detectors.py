"""Each sign of a fault, and what it calls for."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model import gke
from pitstop.model.nodes import Condition, MaintenanceEvent, Vm
from pitstop.rules.faults.detectors import Evidence, LogLine, detect
from pitstop.state.faults import Action, Fault, Impact, summary
from tests.rig.fleets import MONDAY_NIGHT, node, settings

POLICY = replace(settings().policy, conditions={"GpuSdc": Action.REPORT})
EARLIER = MONDAY_NIGHT - timedelta(hours=1)
XID_79 = LogLine(EARLIER, "NVRM: Xid (PCI:0000:04:00): 79, pid=1, GPU has fallen off the bus.")
EVENT = LogLine(EARLIER, "Caught XID error, XID=48")
RUNNING = Vm("RUNNING", started_at=MONDAY_NIGHT - timedelta(days=1))
DOWN = {"ready": False, "not_ready_since": EARLIER, "vm": RUNNING}
JUST_DOWN = DOWN | {"not_ready_since": MONDAY_NIGHT}
ONGOING = replace(RUNNING, status="REPAIRING", event=MaintenanceEvent(EARLIER, ongoing=True))


@pytest.mark.parametrize(
    ("fields", "evidence", "actions"),
    [
        ({}, {}, []),
        ({"xids": (48,)}, {}, [Action.REBOOT]),
        ({"conditions": (Condition("GpuSdc", "", ""), Condition("Unlisted", "", ""))}, {}, [Action.REPORT]),
        ({}, {"lines": [XID_79]}, [Action.MAINTENANCE]),
        ({}, {"lines": [XID_79, LogLine(MONDAY_NIGHT, "Linux version 6.6")]}, []),
        ({"vm": Vm("RUNNING", started_at=MONDAY_NIGHT)}, {"lines": [XID_79]}, []),
        ({"gpus": 7, "ready_since": EARLIER}, {}, [Action.REBOOT]),
        ({"gpus": 7, "ready_since": MONDAY_NIGHT}, {}, []),
        ({"gpus": 0, "ready_since": EARLIER}, {}, []),
        ({"gpus": 0}, {"without_gpus_since": EARLIER}, [Action.REVIEW]),
        ({"ready_since": EARLIER}, {"events": [EVENT]}, [Action.REBOOT]),
        ({"ready_since": MONDAY_NIGHT}, {"events": [EVENT]}, []),
        (DOWN, {}, [Action.REBOOT]),
        (JUST_DOWN, {}, []),
        (JUST_DOWN | {"vm": replace(RUNNING, status="TERMINATED")}, {}, [Action.REBOOT]),
        (JUST_DOWN, {"host_errors": [MONDAY_NIGHT]}, [Action.REBOOT]),
        (JUST_DOWN, {"host_errors": [EARLIER]}, []),
        (DOWN | {"vm": ONGOING}, {}, []),
        (DOWN | {"vm": ONGOING}, {"host_errors": [EARLIER]}, [Action.REBOOT]),
        (DOWN | {"labels": {gke.PERFORM_REBOOT: "true"}}, {}, []),
        (DOWN | {"cordoned": True}, {}, []),  # as by an upgrade
        (DOWN | {"taint_specs": ({"key": gke.SCALING_DOWN},)}, {}, []),
        (DOWN | {"vm": replace(RUNNING, status="TERMINATED", provisioning="SPOT")}, {}, []),
        (DOWN | {"vm": replace(RUNNING, started_at=MONDAY_NIGHT)}, {}, []),
        (DOWN | {"vm": None, "created_at": MONDAY_NIGHT}, {}, []),
    ],
)
def test_what_a_node_shows(fields, evidence, actions):
    found = detect(Evidence(node("gpu", **fields), POLICY, MONDAY_NIGHT, **evidence))
    assert [each.action for each in found] == actions


@pytest.mark.parametrize(
    ("fields", "impact"),
    [
        ({"xids": (79,)}, Impact.FATAL),
        ({"xids": (63,)}, Impact.CAN_WAIT),
        ({"xids": (63, 48)}, Impact.FATAL),
        ({"xids": (9999,)}, Impact.UNKNOWN),
        ({"conditions": (Condition("GpuSdc", "", ""),)}, Impact.FATAL),
        ({"conditions": (Condition("FanSlow", "", ""),)}, Impact.CAN_WAIT),
        (DOWN, Impact.FATAL),
    ],
)
def test_what_it_means_for_the_jobs(fields, impact):
    conditions = {"GpuSdc": Action.REPORT, "FanSlow": Action.REPORT}
    policy = replace(POLICY, conditions=conditions, conditions_that_can_wait=frozenset({"FanSlow"}))
    found = detect(Evidence(node("gpu", **fields), policy, MONDAY_NIGHT))
    assert Fault(node="gpu", signals=tuple(found)).impact is impact


def test_a_reason_names_each_distinct_signal_once():
    flapping = tuple(Condition("GpuSdc", "", since) for since in "ab")
    found = detect(Evidence(node("gpu", xids=(79,), conditions=flapping), POLICY, MONDAY_NIGHT, [XID_79] * 3))
    assert (summary(found).count("Xid 79"), summary(found).count("GpuSdc")) == (1, 1)
