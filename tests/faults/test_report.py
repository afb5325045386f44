"""gke_report_faulty_host, for each machine family and each way in which a report can end."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.faults import (
    BEHAVIOR,
    FAILED_TAINT,
    GPU,
    REPAIRED,
    REPORTING,
    STATUS,
    claim_of,
    reasons,
    report_with_kubectl,
)
from tests.rig.rig import sets_label
from tests.rig.scenarios import A4X, CLEAR, HOUR, NEVER, PROTECTED, RACK, serve

OPERATION = "node.gke.io/report-and-replace-operation"
SAME, SPARE = "await_same_host", "await_spare_host"
AT_ONCE = {"reports": {"start_after": "0s", "retry_after": "0s"}}


@pytest.mark.parametrize(
    ("machine", "repair", "branch", "outcome"),
    [
        pytest.param(
            "a4x-maxgpu-4g-metal",
            "restart",
            SAME,
            "on the same host, after a restart",
            marks=pytest.mark.soak,
        ),
        (A4X, "restart", SAME, "on the same host, after a restart"),
        ("a4-highgpu-8g", "live_migration", SPARE, "on another host, with no restart"),
        pytest.param(
            "a4-highgpu-8g", "restart", SPARE, "on another host, after a restart", marks=pytest.mark.soak
        ),
        pytest.param(
            "a3-ultragpu-8g",
            "live_migration",
            SPARE,
            "on another host, with no restart",
            marks=pytest.mark.soak,
        ),
        pytest.param(
            "a3-ultragpu-8g", "restart", SPARE, "on another host, after a restart", marks=pytest.mark.soak
        ),
        pytest.param(
            "a3-megagpu-8g", "restart", SPARE, "on another host, after a restart", marks=pytest.mark.soak
        ),
        pytest.param(
            "a3-highgpu-8g", "restart", SPARE, "on another host, after a restart", marks=pytest.mark.soak
        ),
    ],
)
def test_each_family_takes_the_branch_of_its_reservation(rig, machine, repair, branch, outcome):
    rig.load(GPU | {"machine": machine, "repair": repair})
    rig.box.inject_fault("gpu", xid=48, cured_by="report")
    run = rig.report("gpu", description="Xid 48 twice").finish()

    run.assert_path([*REPAIRED, branch])
    assert run.note(branch) == f"The VM runs {outcome}"
    assert rig.box.cloud.reported == [{"node": "gpu", "behavior": "XID", "description": "Xid 48 twice"}]
    assert claim_of(run)["report"]["operation"] in rig.box.cloud.operations
    assert rig.annotation("gpu", "quarantine") is None
    assert rig.patrol().children == []
    rig.assert_clean()


@pytest.mark.parametrize(
    ("machine", "reservation", "branch", "said"),
    [
        ("a4-highgpu-8g", {"mode": "ALL_CAPACITY", "project": "owner"}, SAME, "projects/owner/"),
        (A4X, {"project": "owner", "readable": False}, SAME, "inferred"),
        ("a3-megagpu-8g", {"mode": "unset"}, SPARE, "inferred"),
    ],
)
def test_the_mode_is_read_from_the_owner_or_inferred(rig, machine, reservation, branch, said):
    rig.load(GPU | {"machine": machine, "reservation": "held"}, reservations={"held": reservation})
    run = rig.report("gpu").finish()
    run.assert_path([*REPAIRED, branch])
    assert said in run.note("read_reservation_mode")


def test_every_unmet_requirement_is_listed_at_once_and_nothing_changes(rig):
    node = GPU | {"machine": "a3-edgegpu-8g", "provisioning": "FLEX_START"}
    job = {"name": "train", "nodes": ["gpu"], "annotations": PROTECTED}
    rig.load(node, version="1.32.3-gke.1057000", workloads=[job])
    report_with_kubectl(rig, "gpu")
    rig.box.cloud.vm("gpu").status = "SUSPENDED"
    run = rig.report("gpu").finish()

    assert run.tasks("failed") == ["open_report", "record_outcome"]
    causes = [
        "control plane runs",
        "node runs",
        "a3-edgegpu-8g",
        "account team",
        "SUSPENDED",
        "under way",
        "protected",
    ]
    assert [cause for cause in causes if cause not in run.note("open_report")] == []
    assert rig.writes() == []


@pytest.mark.parametrize(("form", "mode"), [({"dry_run": True}, "auto"), ({}, "dry_run")])
def test_a_dry_run_warns_about_local_ssd_and_writes_nothing(rig, form, mode):
    rig.load(GPU, settings={"modes": {"reports": mode}})
    run = rig.report("gpu", **form).finish()
    run.assert_path(["release_node", "record_outcome"])
    assert "Local SSD" in run.note("open_report")
    assert rig.writes() == []


@pytest.mark.parametrize("answer", ["Approve", "Reject"])
def test_in_approve_nothing_is_held_until_a_person_says_yes(rig, answer):
    rig.load(GPU, settings={"modes": {"reports": "approve"}})
    run = rig.report("gpu", description="**slow**").until_waiting("request_approval")
    assert "Local SSD" in run.question.body
    assert r"\*\*slow\*\*" in run.question.body
    assert rig.cordoned() == set()
    run.answer(answer).finish()
    assert (run.state, len(rig.box.cloud.reported)) == ("success", answer == "Approve")
    rig.assert_clean()


@pytest.mark.parametrize(("version", "sent"), [("1.35.6-gke.1016999", False), ("1.35.6-gke.1017000", True)])
def test_the_description_is_sent_only_where_the_control_plane_forwards_it(rig, version, sent):
    rig.load(GPU | {"version": "1.34.1-gke.1000"}, version=version)
    text = 'slow "all-reduce"\n{{ 7*7 }} <b>'
    run = rig.report("gpu", "PERFORMANCE", description=text).finish()
    assert rig.box.cloud.reported[0]["description"] == (text if sent else None)
    assert ("Cloud Customer Care" in run.note("report_host")) is not sent
    assert claim_of(run)["report"]["description"] == text
    rig.assert_clean()


def test_a_job_is_suspended_whole_and_runs_elsewhere_while_the_repair_lasts(rig):
    job = {"name": "train", "nodes": ["gpu-0", "gpu-1"], "pinned": False}
    rig.load(GPU | {"count": 3}, workloads=[job], timing={"repair": NEVER}, budget=1)
    rig.box.set_ready("gpu-2", False)  # the budget is used up, and a faulty node does not wait for it
    rig.box.inject_fault("gpu-0", cured_by="report")
    run = rig.report("gpu-0").through("resume_jobs")
    assert not rig.suspended("train")
    rig.box.set_ready("gpu-2", True)
    run.until_waiting(SPARE)
    rig.await_pods("train", 2)
    assert {pod["spec"]["nodeName"] for pod in rig.pods("train")} == {"gpu-1", "gpu-2"}
    assert rig.box.referee.interruptions == {"train": 1}
    assert rig.box.referee.verdict() == []


@pytest.mark.soak
def test_each_change_of_status_is_logged_and_a_missed_one_does_no_harm(rig):
    rig.load(GPU | {"count": 2}, timing={"report_step": 0.7, "repair": NEVER})
    watched = rig.report("gpu-0").through("await_operation_done")
    assert watched.note("await_pods_evicted") == "The status is PodsEvicted"
    assert watched.note("await_operation_running").startswith("The status is OperationRUNNING (operation ")

    missed = rig.report("gpu-1").through("report_host")
    wait_for(lambda: rig.labels("gpu-1").get(STATUS) == "OperationDONE", 30, "the report")
    missed.until_waiting(SPARE)
    assert "OperationDONE, past PodsEvicted" in missed.note("await_pods_evicted")
    assert rig.cordoned() == {"gpu-0", "gpu-1"}


@pytest.mark.parametrize(
    ("machine", "branch"), [(A4X, SAME), pytest.param("a3-highgpu-8g", SPARE, marks=pytest.mark.soak)]
)
def test_an_overdue_repair_gets_one_notice_and_is_still_awaited(rig, machine, branch):
    rig.load(GPU | {"machine": machine}, timing={"repair": NEVER})
    run = rig.report("gpu").until_waiting(branch)
    wait_for(lambda: rig.box.cloud.vm("gpu").status == "REPAIRING", 30, "the repair")
    rig.advance(timedelta(days=13))
    rig.patrol()
    assert rig.alerts() == []
    rig.advance(timedelta(days=30))
    rig.patrol(), rig.patrol()
    assert (reasons(rig), run.poll().states[branch]) == (["RepairOverdue"], "deferred")

    rig.box.finish_repair("gpu")
    run.finish().assert_path([*REPAIRED, branch])
    rig.assert_clean()


def test_a_run_that_is_marked_failed_in_mid_repair_is_carried_on_by_another(rig):
    rig.load(GPU, timing={"repair": NEVER})
    rig.report("gpu").until_waiting(SPARE).marked = "failed"
    wait_for(lambda: rig.box.cloud.vm("gpu").status == "REPAIRING", 30, "the repair")
    rig.advance(timedelta(days=20))
    (adopted,) = rig.patrol().children
    adopted.until_waiting(SPARE)
    rig.box.finish_repair("gpu")
    adopted.finish().assert_path([*REPAIRED, SPARE])
    assert len(rig.box.cloud.reported) == 1
    rig.assert_clean()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_task_that_dies_at_the_label_reports_once(rig, when):
    rig.load(GPU)
    died = rig.kill(sets_label(BEHAVIOR), when=when)
    run = rig.report("gpu").finish()
    assert (died.is_set(), run.state, len(rig.box.cloud.reported)) == (True, "success", 1)
    assert run.clear("open_report").finish().state == "success"
    assert len(rig.box.cloud.reported) == 1
    rig.assert_clean()


@pytest.mark.soak
def test_the_allowance_is_for_each_managed_reservation(rig):
    others = [GPU | {"name": "other", "reservation": "other"}, RACK | CLEAR | {"reservation": "racks"}]
    rig.load(GPU | {"count": 2}, *others, settings={"reports": {"monthly_allowance": 1}})
    assert [rig.report(name).finish().state for name in ("gpu-0", "rack-0")] == ["success"] * 2
    assert rig.report("gpu-1").finish().code("open_report") == Code.ALLOWANCE_USED
    rig.advance(2 * HOUR)
    assert [rig.report(name).finish().state for name in ("other", "rack-1")] == ["success"] * 2
    rig.assert_clean()


@pytest.mark.parametrize(
    ("machine", "branch"), [(A4X, SAME), pytest.param("a3-megagpu-8g", SPARE, marks=pytest.mark.soak)]
)
def test_a_terminated_vm_is_started_after_approval(rig, machine, branch):
    rig.load(GPU | {"machine": machine, "repair": "terminated"})
    run = rig.report("gpu").until_waiting(branch)
    wait_for(lambda: rig.box.cloud.vm("gpu").status == "TERMINATED", 30, "the VM to stop")
    assert run.poll().states[branch] == "deferred"  # it may yet be on its way to another host
    rig.advance(timedelta(minutes=11))
    run.until_waiting("approve_start")
    assert (reasons(rig), rig.box.cloud.vm("gpu").starts) == (["VmNeedsStart"], 0)
    run.answer("Approve").finish().assert_path([*REPAIRED, branch, "approve_start", "start_vm"])
    assert claim_of(run)["report"]["start_decision"] == "approved by grace"
    rig.assert_clean()


def test_without_approval_the_run_waits_for_somebody_else_to_start_the_vm(rig):
    rig.load(GPU | {"repair": "terminated"}, settings=AT_ONCE)
    run = (
        rig.report("gpu").until_waiting("approve_start").answer("Reject", user=None).until_waiting("await_vm")
    )
    assert rig.box.cloud.vm("gpu").starts == 0
    rig.box.finish_repair("gpu")
    run.finish().assert_path([*REPAIRED, SPARE, "approve_start"])


@pytest.mark.soak
def test_an_automatic_start_is_tried_again_later_while_capacity_is_lacking(rig):
    rig.load(
        GPU | {"repair": "terminated", "failed_starts": 2},
        settings={"reports": {"start_after": "0s", "start_vm": "auto"}},
    )
    rig.kill(lambda request: request.path.endswith("/start"), when="after")
    run = rig.report("gpu").until_waiting("start_vm")
    for tries in (1, 2):
        rig.scheduler.drive(lambda: [run], lambda: run.notes and "next try" in run.notes[-1], "the failure")
        assert (run.poll(5).states["start_vm"], rig.box.cloud.vm("gpu").starts) == ("deferred", tries)
        run.notes.clear()
        rig.advance(HOUR)
    run.finish().assert_path([*REPAIRED, SPARE, "start_vm"])
    ((reason, message),) = rig.alerts()
    assert (reason, "ZONE_RESOURCE_POOL_EXHAUSTED" in message) == ("VmStartFailed", True)
    rig.assert_clean()


@pytest.mark.parametrize(
    ("error", "version", "branch", "advice", "tainted"),
    [
        ("INSTANCE_SHOULD_BE_RUNNING", "1.35.6-gke.1256000", "handle_error", "get the VM running", True),
        pytest.param(
            "RATE_LIMIT_EXCEEDED",
            "1.35.6-gke.1256000",
            "handle_operation_failed",
            "account team",
            True,
            marks=pytest.mark.soak,
        ),
        ("RATE_LIMIT_EXCEEDED", "1.36.0-gke.4000000", "handle_operation_failed", "account team", False),
    ],
)
def test_a_lasting_failure_leaves_the_node_quarantined_with_no_retry(
    rig, error, version, branch, advice, tainted
):
    rig.load(GPU | {"report_errors": [error]}, version=version, settings=AT_ONCE)
    run = rig.report("gpu").finish()
    run.assert_path(REPORTING, failed=[branch, "record_outcome"])
    assert error in run.note(branch)
    assert advice in run.note(branch)
    assert (FAILED_TAINT in rig.taints("gpu"), BEHAVIOR in rig.labels("gpu")) == (tainted, False)
    assert (rig.patrol().children, reasons(rig), rig.fault_history().treatments) == (
        [],
        ["NodeQuarantined"],
        {},
    )
    rig.assert_clean(cordoned=["gpu"])


@pytest.mark.soak
def test_a_passing_failure_is_retried_later_in_a_run_of_its_own(rig):
    rig.load(GPU | {"report_errors": ["INTERNAL_ERROR"]}, settings={"mode": "approve"})
    run = rig.report("gpu", description="why").until_waiting("request_approval").answer("Approve")
    run.through("record_outcome").assert_path(
        [*REPORTING, "request_approval", "start_retry"], failed=["handle_operation_failed", "record_outcome"]
    )
    (retry,) = run.children
    assert retry.until_waiting("claim_node").poll().states["claim_node"] == "deferred"
    rig.advance(timedelta(minutes=30))
    retry.finish().assert_path([*REPAIRED, SPARE])
    assert [each["description"] for each in rig.box.cloud.reported] == ["why", "why"]
    assert (FAILED_TAINT in rig.taints("gpu"), rig.alerts()) == (False, [])
    rig.assert_clean()


@pytest.mark.soak
def test_retries_are_bounded(rig):
    rig.load(GPU | {"report_errors": ["INTERNAL_ERROR"] * 9}, settings=AT_ONCE)
    runs = rig.report("gpu").finish().family
    assert [run.state for run in runs] == ["failed"] * 3
    assert "gke_recover_node" in runs[-1].note("handle_operation_failed")
    assert (len(rig.box.cloud.reported), reasons(rig)) == (3, ["NodeQuarantined"])
    rig.assert_clean(cordoned=["gpu"])


@pytest.mark.parametrize("repair", ["restart", "live_migration"])
def test_a_node_that_shows_a_new_xid_stays_out_and_is_not_reported_again(rig, repair):
    rig.load(GPU | {"repair": repair})
    run = rig.report("gpu").through("await_vm")
    rig.box.inject_fault("gpu", xid=95, cured_by="nothing")
    assert run.finish().tasks("failed") == ["verify_health", "record_outcome"]
    assert "Xid 95" in rig.annotation("gpu", "quarantine")["reason"]
    for triage in rig.patrol().finish().children:
        assert triage.code("hand_to_person") == Code.NEEDS_PERSON
    assert len(rig.box.cloud.reported) == 1
    rig.assert_clean(cordoned=["gpu"])


def test_a_label_that_is_removed_with_nothing_to_show_for_it_ends_the_wait(rig):
    rig.load(GPU, timing={"report_step": NEVER})
    run = rig.report("gpu").until_waiting("await_pods_evicted")
    rig.advance(2 * HOUR)
    assert run.poll().states["await_pods_evicted"] == "deferred"
    rig.box.kube.patch_node("gpu", {"metadata": {"labels": {BEHAVIOR: None}}})
    run.finish().assert_path(REPORTING, failed=["handle_error", "record_outcome"])
    rig.assert_clean(cordoned=["gpu"])


def test_a_node_that_is_replaced_in_mid_repair_ends_the_run_red(rig):
    rig.load(GPU, timing={"repair": NEVER})
    run = rig.report("gpu").until_waiting(SPARE)
    rig.box.replace_node("gpu")
    assert (run.finish().state, run.record["batches"][0]["nodes"]["gpu"]["result"]) == ("failed", "gone")
    rig.assert_clean()


def test_a_persons_cordon_outlasts_the_repair(rig):
    rig.load(GPU | {"cordoned": True})
    assert rig.report("gpu").finish().state == "success"
    rig.assert_clean(cordoned=["gpu"])


@pytest.mark.soak
def test_a_rack_is_maintained_while_one_of_its_hosts_is_away(rig):
    rig.load(RACK, timing={"repair": NEVER})
    rig.report("rack-0").until_waiting(SAME)
    wait_for(lambda: rig.box.cloud.vm("rack-0").status == "REPAIRING", 30, "the repair")
    assert rig.night().finish().state == "success"
    assert (rig.box.maintained(), rig.cordoned()) == ({"rack-1", "rack-2"}, {"rack-0"})
    assert rig.box.referee.verdict() == []


def test_the_patrol_sees_through_a_report_made_with_kubectl(rig):
    rig.load(GPU, timing={"repair": NEVER}, settings={"mode": "approve"})
    report_with_kubectl(rig, "gpu", "SDC")
    (run,) = rig.patrol().children
    run.until_waiting(SPARE)
    assert (rig.patrol().children, rig.cordoned()) == ([], {"gpu"})
    wait_for(lambda: rig.box.cloud.vm("gpu").status == "REPAIRING", 30, "the repair")
    rig.box.finish_repair("gpu")
    run.finish().assert_path([*REPAIRED, SPARE])
    assert (claim_of(run)["report"]["external"], claim_of(run)["report"]["behavior"]) == (True, "SDC")
    assert "external" in run.record["summary"]
    assert rig.box.referee.triggers == {}
    assert len(rig.fault_history().treatments) == 1
    rig.assert_clean()


def test_a_report_made_with_kubectl_that_has_failed_already_is_quarantined_once(rig):
    rig.load(GPU | {"report_errors": ["INTERNAL_ERROR"]}, settings=AT_ONCE)
    report_with_kubectl(rig, "gpu")
    wait_for(lambda: FAILED_TAINT in rig.taints("gpu"), 30, "the failure")
    (run,) = rig.patrol().finish().children
    run.assert_path(REPORTING, failed=["handle_operation_failed", "record_outcome"])
    assert "INTERNAL_ERROR" in run.note("handle_operation_failed")
    assert (rig.patrol().children, reasons(rig)) == ([], ["NodeQuarantined"])
    rig.assert_clean(cordoned=["gpu"])


def test_a_crash_in_mid_report_is_not_taken_for_the_repair(rig):
    rig.load(GPU | {"repair": "live_migration"}, timing={"repair": NEVER})
    run = rig.report("gpu").until_waiting(SPARE)
    rig.box.cloud.vm("gpu").boot_id = "after-a-crash"
    rig.box.set_ready("gpu", True)
    assert run.poll().states[SPARE] == "deferred"


@pytest.mark.parametrize("stale", ["OperationDONE", "Error", "OperationFAILED"])
def test_an_earlier_status_is_not_taken_for_this_reports(rig, stale):
    rig.load(GPU | {"labels": {STATUS: stale, OPERATION: "operation-old"}}, timing={"report_step": NEVER})
    run = rig.report("gpu").until_waiting("await_pods_evicted").poll()
    assert run.states["await_pods_evicted"] == "deferred"

    labels = {BEHAVIOR: None, STATUS: "OperationFAILED", OPERATION: "operation-new"}
    rig.box.kube.patch_node("gpu", {"metadata": {"labels": labels}})
    run.through("record_outcome")
    assert claim_of(run)["report"]["operation"] == "operation-new"
    assert run.states["handle_operation_failed"] == "failed"


def test_an_earlier_status_is_not_taken_for_that_of_a_report_made_with_kubectl(rig):
    rig.load(
        GPU | {"labels": {STATUS: "OperationDONE", OPERATION: "operation-old"}}, timing={"report_step": NEVER}
    )
    report_with_kubectl(rig, "gpu")
    (run,) = rig.patrol().children
    assert run.until_waiting("await_pods_evicted").poll().states["await_pods_evicted"] == "deferred"
    rig.box.kube.patch_node("gpu", {"metadata": {"labels": {BEHAVIOR: None}}})
    rig.advance(2 * HOUR)
    assert (run.finish().states["handle_error"], rig.cordoned()) == ("failed", {"gpu"})


def test_pods_that_stay_terminating_on_a_dead_node_get_a_bounded_wait(rig):
    job = {"name": "train", "nodes": ["gpu-0", "gpu-1"], "gpus": 4}
    rig.load(GPU | {"count": 2}, workloads=[job, serve("gpu-0")])
    rig.box.set_ready("gpu-0", False)
    run = rig.report("gpu-0").until_waiting("drain_node")
    assert (run.poll().states["drain_node"], rig.box.cloud.reported) == ("deferred", [])
    rig.advance(timedelta(minutes=5))
    run.finish().assert_path([*REPAIRED, "await_spare_host"])
    assert "cannot end" in run.note("drain_node")
    rig.assert_clean()
