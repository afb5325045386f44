"""The signs that only advise."""

import pytest

from pitstop_sandbox import wait_for
from tests.rig.faults import GPU, reasons
from tests.rig.scenarios import CLEAR, RACK


def test_googles_advice_is_passed_on_once_and_disrupts_nothing(rig):
    nodes = [GPU | {"name": "doomed", "failure_predicted": True}, GPU | {"name": "slow", "straggler": True}]
    job = {"name": "train", "nodes": ["doomed", "slow"]}
    rig.load(GPU, *nodes, RACK | CLEAR, workloads=[job], sub_blocks={"rack-a": {"degraded": True}})
    rig.box.cloud.page_size = 2
    assert rig.patrol().children + rig.patrol().children == []
    named = sorted(message.partition(":")[0] for _, message in rig.alerts())
    assert (set(reasons(rig)), named) == ({"NodeSuspect"}, ["doomed", "rack-0, rack-1, rack-2", "slow"])
    assert (rig.cordoned(), rig.box.referee.interruptions) == (set(), {})


@pytest.mark.soak
def test_a_node_under_several_failed_jobs_is_named(rig):
    rig.load(GPU | {"count": 3})
    for number in range(3):
        assert rig.patrol().children + rig.alerts() == []
        rig.box.add_workload({"name": f"job{number}", "nodes": ["gpu-1"]})
        rig.box.crash_pod(*rig.pods(f"job{number}"))
        wait_for(lambda name=f"job{number}": not rig.pods(name), 30, "its failure")
    rig.patrol()
    assert [(reason, message.partition(":")[0]) for reason, message in rig.alerts()] == [
        ("NodeSuspect", "gpu-1")
    ]


def test_a_source_that_is_refused_raises_an_alert_and_costs_no_other_signal(rig):
    rig.load(GPU, denied=["monitoring.timeSeries.list"])
    rig.box.intercept(lambda request: request.path == "/api/v1/events", status=403, times=None)
    rig.box.inject_fault("gpu", xid=79)
    assert (rig.patrol().state, rig.cordoned()) == ("success", {"gpu"})
    assert reasons(rig) == ["SignalsUnreadable"] * 2
