"""The rungs beyond a reboot and a host's report: a reset, and the report of a whole sub-block."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from tests.rig.faults import BATCH, GPU, HANDED_ON, incident, reasons
from tests.rig.scenarios import CLEAR, NEVER, PROTECTED, RACK, TRAIN

RESETS = {"faults": {"reset": True}}
SILENCE = {"faults": {"reset": True, "not_ready_grace": "0s"}}
SMALL_RACK = RACK | CLEAR | {"count": 2}


def resets(rig):
    return {name: vm.resets for name, vm in rig.box.cloud.vms.items() if vm.resets}


@pytest.mark.parametrize(
    "machine",
    [{}, pytest.param({"machine": "a4x-maxgpu-4g-metal", "sub_block": "rack-a"}, marks=pytest.mark.soak)],
    ids=str,
)
def test_where_the_label_is_unsafe_the_drained_vm_alone_is_reset(rig, machine):
    rig.load(GPU | {"count": 2} | machine, workloads=[TRAIN], settings=RESETS)
    triage = incident(rig, "gpu-0", xid=48).finish()
    triage.assert_path([*HANDED_ON, "queue_reboot"])
    triage.children[0].assert_path(BATCH)
    rig.await_pods("train", 2)
    assert (resets(rig), rig.box.referee.interruptions) == ({"gpu-0": 1}, {"train": 1})
    rig.assert_clean()


@pytest.mark.soak
def test_a_fault_that_survives_its_reset_is_reported(rig):
    rig.load(GPU, settings=RESETS)
    incident(rig, xid=48, cured_by="report").finish()
    rig.patrol().finish()
    assert (resets(rig), len(rig.box.cloud.reported)) == ({"gpu": 1}, 1)
    rig.assert_clean()


def test_a_silent_node_whose_vm_runs_is_reset(rig):
    rig.load(GPU, settings=SILENCE)
    incident(rig, down="not_ready").finish()
    assert (resets(rig), rig.alerts()) == ({"gpu": 1}, [])
    rig.assert_clean()


def test_a_silent_node_is_not_reset_under_a_protected_job_that_may_still_run(rig):
    rig.load(GPU, settings=SILENCE, workloads=[{"name": "train", "nodes": ["gpu"], "annotations": PROTECTED}])
    (reset,) = incident(rig, down="not_ready").finish().children
    assert (resets(rig), Code.DO_NOT_DISTURB in reset.codes) == ({}, True)


@pytest.mark.parametrize("meanwhile", ["auto-repair draws near", "it comes back"])
def test_the_reset_of_a_silent_node_is_judged_again_when_its_turn_comes(rig, meanwhile):
    rig.load(GPU, settings=SILENCE, pools={"gpu": {"repair_after": NEVER}})
    (reset,) = incident(rig, down="not_ready").through("start_remedy").children
    if meanwhile == "it comes back":
        rig.box.set_ready("gpu", True)
    else:
        rig.advance(timedelta(minutes=6))
    reset.finish()
    assert (resets(rig), reasons(rig)) == ({}, ["NodeQuarantined"])


def test_turning_resets_off_stops_one_that_is_queued(rig):
    rig.load(GPU, settings=RESETS)
    (reset,) = incident(rig, xid=48).through("start_remedy").children
    reset.through("drain_nodes")
    rig.configure(faults={"reset": False})
    reset.finish()
    assert (resets(rig), reasons(rig)) == ({}, ["NodeQuarantined"])


def test_a_reset_without_its_permission_leaves_the_node_to_a_person(rig):
    rig.load(GPU, settings=RESETS, denied=["compute.instances.reset"])
    (reset,) = incident(rig, xid=48).finish().children
    assert (reset.state, "compute.instances.reset" in rig.alerts()[0][1]) == ("failed", True)
    rig.assert_clean(cordoned=["gpu"])


def test_a_node_that_auto_repair_recreates_in_mid_reset_is_checked_before_it_serves(rig):
    rig.load(GPU, settings=RESETS, timing={"down": NEVER})
    (reset,) = incident(rig, xid=48).through("start_remedy").children
    reset.until_waiting("await_restart")
    rig.box.auto_repair("gpu")
    reset.finish()
    assert [run.state for run in rig.patrol().finish().children] == ["success"]
    rig.assert_clean()


@pytest.mark.parametrize("answer", ["Approve", "Reject"])
def test_a_sub_block_is_reported_only_with_approval_and_after_a_drain(rig, answer):
    rig.load(SMALL_RACK, workloads=[{"name": "train", "nodes": ["rack-0", "rack-1"]}])
    (run,) = rig.recover("report_sub_block", "rack-0", reason="NVLink flaps").through("start_report").children
    run.until_waiting("request_approval")
    assert (rig.cordoned(), "Local SSD" in run.question.body) == (set(), True)
    assert run.answer(answer).finish().state == "success"
    made = [{"sub_block": "rack-a", "description": "NVLink flaps"}]
    assert rig.box.cloud.reported == made * (answer == "Approve")
    rig.await_pods("train", 2)
    rig.assert_clean()


def test_even_a_sub_block_of_one_node_needs_approval(rig):
    rig.load(SMALL_RACK | {"count": 1})
    (run,) = rig.recover("report_sub_block", "rack-0").through("start_report").children
    assert run.until_waiting("request_approval").tasks("awaiting_input") == ["request_approval"]


def test_a_sub_block_that_holds_the_vms_of_others_is_not_reported(rig):
    rig.load(SMALL_RACK, sub_blocks={"rack-a": {"foreign_vms": 1}})
    (run,) = rig.recover("report_sub_block", "rack-0").through("start_report").children
    run.until_waiting("request_approval").answer("Approve").finish()
    assert (Code.SUB_BLOCK_SHARED in run.codes, rig.box.cloud.reported) == (True, [])
    rig.assert_clean()


def test_a_node_that_is_in_no_rack_has_no_sub_block_to_report(rig):
    rig.load(GPU)
    run = rig.recover("report_sub_block", "gpu").finish()
    assert (run.code("report_sub_block"), rig.writes()) == (Code.NOT_REPORTABLE, [])


@pytest.mark.soak
def test_a_fault_that_outlasts_its_hosts_report_in_a_degraded_sub_block_climbs_to_the_sub_block(rig):
    rig.load(SMALL_RACK, sub_blocks={"rack-a": {"degraded": True}})
    rig.box.inject_fault("rack-0", cured_by="report")
    rig.report("rack-0").finish()
    (run,) = incident(rig, "rack-0", xid=74, cured_by="report").through("start_remedy").children
    run.until_waiting("request_approval").answer("Approve").finish().assert_path([*BATCH, "request_approval"])
    assert [each.get("sub_block") for each in rig.box.cloud.reported] == [None, "rack-a"]
    rig.assert_clean()
