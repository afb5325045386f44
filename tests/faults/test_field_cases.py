"""Cases from public bug reports against other tools, numbered on from those of maintenance."""

from datetime import timedelta

import pytest

from tests.rig.faults import (
    BEHAVIOR,
    GPU,
    REBOOTS_SAFELY,
    REPAIRED,
    STATUS,
    claim_of,
    incident,
    reasons,
    report_with_kubectl,
)
from tests.rig.scenarios import HOUR, NEVER, serve

OPERATION = "node.gke.io/report-and-replace-operation"


@pytest.mark.parametrize("stale", ["OperationDONE", "Error", "OperationFAILED"])
def test_19_an_earlier_status_is_not_taken_for_this_reports(rig, stale):
    rig.load(GPU | {"labels": {STATUS: stale, OPERATION: "operation-old"}}, timing={"report_step": NEVER})
    run = rig.report("gpu").until_waiting("await_pods_evicted").poll()
    assert run.states["await_pods_evicted"] == "deferred"

    labels = {BEHAVIOR: None, STATUS: "OperationFAILED", OPERATION: "operation-new"}
    rig.box.kube.patch_node("gpu", {"metadata": {"labels": labels}})
    run.through("record_outcome")
    assert claim_of(run)["report"]["operation"] == "operation-new"
    assert run.states["handle_operation_failed"] == "failed"


def test_19_nor_for_that_of_a_report_made_with_kubectl(rig):
    rig.load(
        GPU | {"labels": {STATUS: "OperationDONE", OPERATION: "operation-old"}}, timing={"report_step": NEVER}
    )
    report_with_kubectl(rig, "gpu")
    (run,) = rig.patrol().children
    assert run.until_waiting("await_pods_evicted").poll().states["await_pods_evicted"] == "deferred"
    rig.box.kube.patch_node("gpu", {"metadata": {"labels": {BEHAVIOR: None}}})
    rig.advance(2 * HOUR)
    assert (run.finish().states["handle_error"], rig.cordoned()) == ("failed", {"gpu"})


def test_20_pods_that_stay_terminating_on_a_dead_node_get_a_bounded_wait(rig):
    job = {"name": "train", "nodes": ["gpu-0", "gpu-1"], "gpus": 4}
    rig.load(GPU | {"count": 2}, workloads=[job, serve("gpu-0")])
    rig.box.set_ready("gpu-0", False)
    run = rig.report("gpu-0").until_waiting("drain_node")
    assert (run.poll().states["drain_node"], rig.box.cloud.reported) == ("deferred", [])
    rig.advance(timedelta(minutes=5))
    run.finish().assert_path([*REPAIRED, "await_spare_host"])
    assert "cannot end" in run.note("drain_node")
    rig.assert_clean()


def test_21_a_storm_trips_the_breaker_which_latches_until_a_person_resets_it(rig):
    rig.load(GPU | {"count": 100})
    for number in range(80):
        rig.box.inject_fault(f"gpu-{number}", xid=119)
    assert (rig.patrol().children, rig.patrol().children) == ([], [])
    rig.advance(24 * HOUR)
    assert (rig.patrol().children, rig.cordoned(), reasons(rig)) == ([], set(), ["BreakerTripped"])
    assert "breaker" in rig.report("gpu-0").finish().note("open_report")

    assert "would reset" in rig.recover("reset_breaker", dry_run=True).finish().note("reset_breaker")
    reset = rig.recover("reset_breaker", reason="The driver was rolled back").finish()
    reset.assert_path(["open_recovery", "reset_breaker", "release_node", "record_outcome"])
    assert "set aside the signals of 80 nodes" in reset.note("reset_breaker")
    assert rig.patrol().children == []
    incident(rig, "gpu-99", xid=79)
    assert rig.cordoned() == {"gpu-99"}


@pytest.mark.parametrize("pause", [timedelta(), 2 * HOUR], ids=["too fast", "too many"])
def test_21_a_storm_that_builds_slowly_is_capped_as_well(rig, pause):
    rig.load(GPU | {"count": 6}, settings={"faults": {"breaker": {"max_out": 3 if pause else 6}}})
    for number in range(6):
        rig.box.inject_fault(f"gpu-{number}", xid=48)
        rig.patrol().finish()
        rig.advance(pause)
    assert (len(rig.cordoned()), reasons(rig).count("BreakerTripped")) == (3, 1)


def test_22_only_the_node_with_the_real_fault_is_acted_on(rig):
    rig.load(GPU | {"count": 4})
    for number in range(4):
        rig.box.inject_fault(f"gpu-{number}", xid=45)
        rig.box.inject_fault(f"gpu-{number}", xid=145, text="RLW_RXPIPE Nonfatal XC0 i0 Link 07")
    for _ in range(8):
        rig.box.inject_fault("gpu-2", xid=154, text="changed from 0x0 (None) to 0x2 (Node Reboot Required)")
    run = incident(rig, "gpu-2", xid=79)
    assert (run.conf["node"], rig.cordoned()) == ("gpu-2", {"gpu-2"})
    run.until_waiting("await_booking")


def test_23_an_xid_from_before_the_last_repair_is_read_again(rig):
    rig.load(GPU, version=REBOOTS_SAFELY)
    incident(rig, xid=95).finish()
    assert rig.patrol().children == []
    assert "shows no fault" in rig.triage("gpu").finish().note("open_triage")

    # The device plugin has yet to withdraw a condition of the boot before.
    old = {"reason": '{"79":true}', "message": "an-earlier-boot"}
    rig.box.cloud.vm("gpu").conditions["XidCriticalError"] = old
    rig.box.set_ready("gpu", True)
    assert rig.patrol().children == []
    rig.assert_clean()


def test_24_a_gpu_that_fell_off_the_bus_with_no_xid_is_one_xid_79(rig):
    rig.load(GPU)
    fault = {"text": "NVRM: GPU 0000:8f:00.0: GPU has fallen off the bus."}
    rig.box.inject_fault("gpu", **fault)
    run = incident(rig, **fault).until_waiting("await_booking")
    assert run.conf["reason"] == "Xid 79 (a GPU fell off the bus)"
    rig.box.inject_fault("gpu", xid=79)
    assert rig.patrol().children == []
