"""A wait wakes a worker only when the worker has something to do."""

from datetime import timedelta

import pytest

from tests.rig.faults import incident
from tests.rig.scenarios import CLEAR, LINGERING, PAIR, serve

GPU = {"name": "gpu"}


def test_an_alert_that_could_not_be_noted_in_the_history_wakes_no_worker_again(rig):
    rig.load({"name": "gpu", "serial_log": "off"})
    run = rig.batch("gpu").until_waiting("verify_health")
    rig.box.intercept(
        lambda request: request.is_write and "history" in str(request.body["metadata"]),
        status=403,
        times=None,
    )
    rig.advance(timedelta(minutes=6))
    run.poll(2)
    assert ([reason for reason, _ in rig.alerts()], rig.history().notices) == (["VerificationBlocked"], ())
    trigger, until = run.waits["verify_health"]
    assert not trigger.ask(until).done


def blocked_drain(rig):
    rig.load(GPU, workloads=[serve("gpu", pdb={"minAvailable": 1})])
    return rig.batch("gpu"), "drain_nodes"


def full_budget(rig):
    rig.load(PAIR, budget=1, timing=LINGERING)
    rig.batch("gpu-0").until_waiting("await_restart")
    return rig.batch("gpu-1"), "claim_budget"


def booking(rig):
    rig.load(GPU | CLEAR)
    return incident(rig, xid=79), "await_booking"


@pytest.mark.parametrize("begin", [blocked_drain, full_budget, booking])
def test_a_wait_with_nothing_to_do_stays_in_the_triggerer(rig, begin):
    run, task_id = begin(rig)
    trigger, until = run.until_waiting(task_id).waits[task_id]
    rig.forget_shared_reads()
    assert [trigger.ask(until).done for _ in range(2)] == [False, False]
