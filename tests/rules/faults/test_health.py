"""A node's health, as a function of the evidence."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.model import gke
from pitstop.model.annotations import Cleared, Receipt
from pitstop.model.nodes import Condition
from pitstop.model.text import json_time
from pitstop.rules.faults import health, xid
from pitstop.rules.faults.detectors import Evidence, LogLine
from pitstop.state.fault_history import BootLog, FaultHistory
from tests.rig.fleets import MONDAY_NIGHT, node, settings

POLICY = settings().policy
NOW, EARLIER, LATER = (MONDAY_NIGHT + timedelta(hours=hours) for hours in (0, -1, 1))
ON_RECORD = FaultHistory(logged={"a": BootLog(boot_id="1", signals=(xid.signal_of(79).replace(at=NOW),))})


def xids(each, fault_history=ON_RECORD, lines=()):
    return [signal.xid for signal in health.signals_of(Evidence(each, POLICY, LATER, lines), fault_history)]


def verified(**more):
    return Receipt(claim="c", at=NOW, event_start=None, verified=True, **more)


def test_a_logged_fault_stands_until_the_node_restarts_or_is_proved_healthy():
    assert xids(node("a", boot_id="1")) == [79]
    assert xids(node("a", boot_id="2")) == []
    assert xids(node("a", boot_id="1"), lines=[LogLine(LATER, "Linux version 6.6")]) == []
    for until, left in ((EARLIER, [79]), (LATER, [])):
        assert (
            xids(node("a", boot_id="1", receipt=verified(cleared=Cleared(boot_id="1", until=until)))) == left
        )


def test_a_proof_covers_only_its_own_codes_and_boot():
    receipt = verified(cleared=Cleared(boot_id="1", xids=(48,)))
    assert xids(node("b", boot_id="1", xids=(48, 63), receipt=receipt)) == [63]
    assert xids(node("b", boot_id="2", xids=(48,), receipt=receipt)) == [48]


@pytest.mark.parametrize(("since", "left"), [(EARLIER, []), (LATER, [48])])
def test_a_receipt_of_the_last_release_covers_a_condition_from_before_it(since, left):
    conditions = (Condition(gke.XID_CONDITION, "", json_time(since)),)
    assert xids(node("b", xids=(48,), conditions=conditions, receipt=verified())) == left


@pytest.mark.parametrize(
    ("key", "effect", "bearers", "ordinary", "out"),
    [
        ("aiinfra/gpu-healthcheck", "NoSchedule", 2, [], 2),
        ("aiinfra/gpu-healthcheck", "NoSchedule", 3, [], 3),
        ("node.kubernetes.io/disk-pressure", "NoSchedule", 3, [], 3),
        ("example.test/drain", "NoExecute", 1, [], 1),
        ("example.test/drain", "PreferNoSchedule", 1, [], 0),
        ("team", "NoSchedule", 3, [], 0),
        ("default-team", "NoSchedule", 3, [], 0),
        ("team", "NoSchedule", 2, ["team"], 0),
        ("pitstop/standby", "NoSchedule", 1, [], 0),
    ],
)
def test_a_taint_counts_as_out_unless_it_is_the_pools_own(key, effect, bearers, ordinary, out):
    policy = replace(POLICY, ordinary_taints=frozenset(ordinary))
    taints = ({"key": key, "effect": effect},)
    nodes = [node(f"n{number}", taint_specs=taints if number < bearers else ()) for number in range(3)]
    assert sum(each.out for each in health.judged(nodes, {}, policy).values()) == out
