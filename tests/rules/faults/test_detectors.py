"""Each sign of a fault, and what it calls for."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model.nodes import Condition, Vm
from pitstop.rules.faults.detectors import Evidence, LogLine, detect
from pitstop.state.faults import Action
from tests.rig.fleets import MONDAY_NIGHT, node, settings

POLICY = replace(settings().policy, conditions={"GpuSdc": Action.REPORT})
EARLIER = MONDAY_NIGHT - timedelta(hours=1)
XID_79 = LogLine(EARLIER, "NVRM: Xid (PCI:0000:04:00): 79, pid=1, GPU has fallen off the bus.")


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
    ],
)
def test_what_a_node_shows(fields, evidence, actions):
    found = detect(Evidence(node("gpu", **fields), POLICY, MONDAY_NIGHT, **evidence))
    assert [each.action for each in found] == actions
