"""A faulty node's jobs run again on healthy nodes, before anything is done about its host."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.faults import (
    GPU,
    HANDED_ON,
    HEALTH_CHECK,
    OUT_OF_SERVICE,
    REBOOTS_SAFELY,
    ROAMING,
    STANDBY,
    incident,
    install_health_check,
    reasons,
    report_with_kubectl,
)
from tests.rig.scenarios import NEVER, PROTECTED, serve

THREE = GPU | {"count": 3}
MOVED = {"gpu-1", "gpu-2"}
JOB = f"{collection('Job', 'ml')}/train"


def await_move(rig, run, name="train", nodes=MOVED):
    rig.scheduler.drive(lambda: [run], lambda: rig.nodes_of(name) == nodes, f"{name} to move")


def told(rig, kind="Warning"):
    return sorted(reason for reason, _ in rig.alerts(kind, "ml"))


@pytest.mark.parametrize(
    "kind",
    [
        "Job",
        pytest.param("JobSet", marks=pytest.mark.soak),
        pytest.param("PyTorchJob", marks=pytest.mark.soak),
        pytest.param("RayJob", marks=pytest.mark.soak),
    ],
)
def test_the_job_runs_on_a_standby_ahead_of_a_backlog_while_the_booking_is_still_awaited(rig, kind):
    rig.load(THREE, workloads=[ROAMING | {"kind": kind}], settings={"faults": {"standbys": {"gpu": 1}}})
    rig.patrol()
    assert STANDBY in rig.taints("gpu-2")
    rig.box.add_workload({"name": "backlog", "nodes": ["gpu-1", "gpu-2"], "waits": True})
    run = incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    rig.await_pods("train", 2)
    assert (rig.nodes_of("train"), rig.pods("backlog")) == (MOVED, [])
    assert (rig.box.referee.interruptions, rig.alerts()) == ({"train": 1}, [])
    assert not [key for name in MOVED for key in rig.taints(name) if key.startswith("pitstop/")]

    events = rig.box.kube.list("/api/v1/namespaces/ml/events?fieldSelector=reason%3DNodeFault")
    job = rig.box.kube.get(f"{collection(kind, 'ml')}/train")
    about = [[each["involvedObject"][key] for key in ("apiVersion", "kind", "uid")] for each in events]
    assert about == [[job["apiVersion"], kind, job["metadata"]["uid"]]]
    assert events[0]["message"].count("Xid 79") == 1  # it came as a line, a condition and an Event

    rig.box.inject_fault("gpu-0", xid=79, booked_after=0, cured_by="maintenance")
    run.finish().assert_path([*HANDED_ON, "queue_booked_repair"])
    assert (rig.box.referee.interruptions, STANDBY in rig.taints("gpu-0")) == ({"train": 1}, True)
    rig.assert_clean()


def test_a_replica_is_evicted_and_its_siblings_run_on(rig):
    rig.load(THREE, workloads=[serve("gpu-0", "gpu-1", pinned=False)])
    await_move(rig, incident(rig, "gpu-0", xid=79).until_waiting("await_booking"), "serve")
    assert (rig.box.referee.interruptions, rig.box.referee.verdict(False)) == ({"serve": 1}, [])


def test_a_job_that_has_already_restarted_elsewhere_is_left_alone(rig):
    rig.load(THREE, workloads=[ROAMING], version=REBOOTS_SAFELY)
    run = incident(rig, "gpu-0", xid=48).through("quarantine_node")
    rig.box.kube.patch(JOB, {"spec": {"suspend": True}})
    wait_for(lambda: not rig.box.kube.pods(), 30, "its pods to go")
    rig.box.kube.patch(JOB, {"spec": {"suspend": False}})
    rig.await_pods("train", 2)
    run.finish()
    assert (rig.box.referee.interruptions, rig.alerts()) == ({}, [])
    rig.assert_clean()


@pytest.mark.soak
def test_a_job_that_retries_one_rank_is_restarted_whole_on_a_standby_and_its_owner_is_told(rig):
    rig.load(THREE, workloads=[ROAMING], settings={"faults": {"standbys": {"gpu": 1}}})
    rig.box.kube.patch(JOB, {"spec": {"backoffLimit": 5}})
    rig.patrol()
    run = incident(rig, "gpu-0", xid=79)
    assert STANDBY in rig.taints("gpu-2")
    rig.box.crash_pod(*rig.box.kube.pods("gpu-0"))
    run.until_waiting("await_booking")
    assert (rig.nodes_of("train"), rig.box.referee.trains("train"), rig.alerts()) == (MOVED, True, [])
    assert (rig.box.referee.interruptions, told(rig)) == ({"train": 1}, ["NodeFault"])


@pytest.mark.soak
def test_a_vm_that_google_is_repairing_is_waited_for_in_silence_until_it_is_overdue(rig):
    rig.load(GPU)
    run = incident(rig, down="host_error").until_waiting("await_booking")
    rig.advance(timedelta(days=13))
    assert (run.poll().states["await_booking"], rig.patrol().children, rig.alerts()) == ("deferred", [], [])
    rig.advance(timedelta(days=1))
    assert (run.finish().code("hand_to_person"), reasons(rig)) == (Code.NEEDS_PERSON, ["NodeQuarantined"])


@pytest.mark.parametrize("then", ["it checkpoints", "a fatal fault follows"])
@pytest.mark.soak
def test_for_a_fault_that_can_wait_the_job_is_stopped_at_its_next_checkpoint(rig, then):
    job = ROAMING | {"annotations": {"pitstop/last-checkpoint": "2026-01-01T00:00:00Z"}}
    rig.load(THREE, workloads=[job], version=REBOOTS_SAFELY)
    run = incident(rig, "gpu-0", xid=63).until_waiting("restart_jobs").poll()
    assert "pitstop/stop-by" in rig.box.kube.job("train")["metadata"]["annotations"]
    assert rig.nodes_of("train") == {"gpu-0", "gpu-1"}
    if then == "it checkpoints":
        rig.box.kube.patch(
            JOB, {"metadata": {"annotations": {"pitstop/last-checkpoint": rig.now().isoformat()}}}
        )
    else:
        rig.box.inject_fault("gpu-0", xid=48)
        rig.forget_shared_reads()
    await_move(rig, run)
    run.finish()
    assert "pitstop/stop-by" not in rig.box.kube.job("train")["metadata"]["annotations"]
    assert (rig.box.referee.interruptions, rig.alerts()) == ({"train": 1}, [])
    rig.assert_clean()


@pytest.mark.soak
def test_with_no_spare_people_are_told_once_and_the_job_moves_when_a_node_falls_free(rig):
    rig.load(THREE, workloads=[ROAMING, {"name": "other", "nodes": ["gpu-2"]}])
    run = incident(rig, "gpu-0", xid=79).until_waiting("await_booking").poll()
    ((reason, message),) = rig.alerts()
    assert (reason, "Job/ml/train" in message, "16 GPUs" in message) == ("JobNotRestarted", True, True)
    assert (told(rig), rig.box.referee.interruptions) == (["JobNotRestarted", "NodeFault"], {})
    rig.box.kube.delete(f"{collection('Job', 'ml')}/other")
    await_move(rig, run)
    assert (len(rig.alerts()), rig.box.referee.verdict(False)) == (1, [])


@pytest.mark.parametrize(
    ("job", "settings"),
    [
        ({"annotations": PROTECTED}, {}),
        ({"pdb": {"minAvailable": 2}}, {}),
        ({}, {"modes": {"restarts": "dry_run"}}),
    ],
    ids=str,
)
def test_a_job_that_may_not_be_stopped_stays_and_raises_an_alert(rig, job, settings):
    rig.load(THREE, workloads=[ROAMING | job], settings=settings)
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking").poll()
    assert (reasons(rig), rig.nodes_of("train")) == (["JobNotRestarted"], {"gpu-0", "gpu-1"})
    assert (rig.box.referee.interruptions, rig.box.referee.verdict(False)) == ({}, [])


def test_a_team_can_waive_do_not_disturb_for_faults(rig):
    rig.load(THREE, workloads=[ROAMING | {"annotations": PROTECTED | {"pitstop/restart-on-fault": "true"}}])
    await_move(rig, incident(rig, "gpu-0", xid=79))
    assert (rig.alerts(), rig.box.referee.verdict(False)) == ([], [])


def test_no_job_is_stopped_for_a_code_that_nobody_knows(rig):
    rig.load(THREE, workloads=[ROAMING])
    incident(rig, "gpu-0", xid=9999).finish()
    assert (rig.box.referee.interruptions, told(rig)) == ({}, ["NodeFault"])


@pytest.mark.parametrize("answer", ["Approve", "Reject"])
def test_restarts_have_a_mode_of_their_own_and_the_host_is_seen_to_either_way(rig, answer):
    rig.load(THREE, workloads=[ROAMING], settings={"modes": {"restarts": "approve"}})
    run = incident(rig, "gpu-0", xid=79).until_waiting("approve_restart")
    assert ("train" in run.question.body, rig.box.referee.interruptions) == (True, {})
    run.answer(answer).until_waiting("await_booking")
    assert rig.box.referee.interruptions == ({"train": 1} if answer == "Approve" else {})


def test_marking_the_approval_of_a_restart_successful_approves_nothing(rig):
    rig.load(THREE, workloads=[ROAMING], settings={"modes": {"restarts": "approve"}})
    run = incident(rig, "gpu-0", xid=79).until_waiting("approve_restart")
    run.mark_success("approve_restart").until_waiting("await_booking")
    assert rig.box.referee.interruptions == {}


def test_in_approve_one_yes_covers_the_quarantine_and_the_jobs_that_it_names(rig):
    rig.load(THREE, workloads=[ROAMING], settings={"mode": "approve", "modes": {"quarantine": "approve"}})
    run = incident(rig, "gpu-0", xid=79).until_waiting("request_approval")
    assert "Job/ml/train" in run.question.body
    await_move(rig, run.answer("Approve"))
    assert run.states["approve_restart"] == "skipped"


def test_two_incidents_do_not_count_on_one_spare(rig):
    slow = {"pinned": False, "stops_in": NEVER, "grace": NEVER}
    jobs = [{"name": name, "nodes": [node]} | slow for name, node in (("one", "gpu-0"), ("two", "gpu-1"))]
    rig.load(THREE, workloads=jobs)
    incident(rig, "gpu-0", xid=79).until_waiting("restart_jobs")
    incident(rig, "gpu-1", xid=79).until_waiting("await_booking")
    assert (rig.box.referee.interruptions, reasons(rig)) == ({"one": 1}, ["JobNotRestarted"])


def test_a_pod_that_hangs_on_the_dead_gpu_holds_the_job_only_for_its_grace_period(rig):
    rig.load(THREE, workloads=[ROAMING | {"nodes": ["gpu-0"], "stops_in": NEVER, "grace": 600}])
    run = incident(rig, "gpu-0", xid=79).until_waiting("restart_jobs").poll()
    assert rig.suspended("train")
    rig.advance(timedelta(minutes=12))
    run.until_waiting("await_booking")
    assert rig.nodes_of("train") < MOVED


def test_a_job_is_resumed_if_its_triage_is_abandoned_in_mid_restart(rig):
    rig.load(THREE, workloads=[ROAMING | {"stops_in": 1}])
    incident(rig, "gpu-0", xid=79).until_waiting("restart_jobs").delete()
    rig.patrol()
    rig.assert_clean(cordoned=["gpu-0"])
    assert rig.nodes_of("train") == MOVED


def test_a_resume_that_fails_is_tried_again_before_the_host_gets_its_turn(rig):
    rig.load(THREE, workloads=[ROAMING])
    rig.box.intercept(
        lambda request: (
            request.path == JOB and request.is_write and request.body["spec"] == {"suspend": False}
        ),
        status=403,
        times=2,
    )
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    assert (rig.suspended("train"), reasons(rig)) == (False, ["ResumeFailed"])


def test_a_job_whose_node_was_only_out_of_touch_trains_on(rig):
    rig.load(THREE, workloads=[ROAMING], settings=HEALTH_CHECK | {"faults": {"not_ready_grace": "0s"}})
    install_health_check(rig)
    rig.box.set_ready("gpu-0", False)
    (run,) = rig.patrol().children
    rig.box.set_ready("gpu-0", True)
    run.finish().assert_path([*HANDED_ON, "queue_return"])
    assert (rig.box.referee.interruptions, rig.box.kube.list(collection("Job", "pitstop"))) == ({}, [])
    rig.assert_clean()


def test_a_person_who_uncordons_the_node_calls_off_a_restart_that_waits(rig):
    job = ROAMING | {"annotations": {"pitstop/last-checkpoint": "2026-01-01T00:00:00Z"}}
    rig.load(THREE, workloads=[job])
    run = incident(rig, "gpu-0", xid=63).until_waiting("restart_jobs")
    rig.box.kube.patch_node("gpu-0", {"spec": {"unschedulable": None}})
    rig.advance(timedelta(minutes=30))
    run.finish()
    assert rig.box.referee.interruptions == {}
    assert rig.box.kube.job("train")["metadata"]["annotations"] == job["annotations"]
    rig.patrol()  # which ends the node's exemption from scale-down
    assert rig.box.referee.verdict() == []


@pytest.mark.soak
def test_a_job_under_two_faulty_nodes_is_restarted_once(rig):
    job = ROAMING | {"annotations": {"pitstop/last-checkpoint": "2026-01-01T00:00:00Z"}}
    rig.load(GPU | {"count": 4}, workloads=[job], version=REBOOTS_SAFELY)
    rig.box.inject_fault("gpu-0", xid=63)
    rig.box.inject_fault("gpu-1", xid=63)
    runs = [run.until_waiting("restart_jobs") for run in rig.patrol().children]
    rig.advance(timedelta(minutes=30))
    assert [run.finish().state for run in runs] == ["success"] * 2
    assert (rig.nodes_of("train"), rig.box.referee.interruptions, rig.alerts()) == (
        {"gpu-2", "gpu-3"},
        {"train": 1},
        [],
    )


def test_a_replica_that_tolerates_the_cordon_is_evicted_only_once(rig):
    rig.load(THREE, workloads=[serve("gpu-0", "gpu-1", force=True)])
    incident(rig, "gpu-0", xid=79).until_waiting("await_booking")
    rig.await_pods("serve", 2)
    assert (rig.box.referee.interruptions, rig.nodes_of("serve")) == ({"serve": 1}, {"gpu-0", "gpu-1"})


@pytest.mark.parametrize(("clears", "alerts"), [(True, []), (False, ["JobNotRestarted"])])
def test_a_stateful_pod_on_a_dead_node_is_replaced_or_people_are_told(rig, clears, alerts):
    stateful = {"kind": "StatefulSet", "name": "serve", "nodes": ["gpu-0"], "pinned": False}
    rig.load(THREE, workloads=[stateful], settings={} if clears else {"faults": {"out_of_service": False}})
    run = incident(rig, "gpu-0", down="host_error").until_waiting(
        "await_booking" if clears else "restart_jobs"
    )
    rig.advance(timedelta(minutes=15))
    run.until_waiting("await_booking")
    assert (reasons(rig), len(rig.pods("serve"))) == (alerts, int(clears))


def test_a_report_made_with_kubectl_gets_the_same_care_for_its_job(rig):
    rig.load(THREE, workloads=[ROAMING], timing={"report_step": NEVER})
    report_with_kubectl(rig, "gpu-0")
    (run,) = rig.patrol().children
    await_move(rig, run)
    assert (rig.box.referee.interruptions, rig.box.referee.verdict(False)) == ({"train": 1}, [])


@pytest.mark.parametrize("tainting", [True, False])
@pytest.mark.soak
def test_the_job_leaves_a_dead_node_and_the_node_is_checked_once_it_is_back(rig, tainting):
    rig.load(THREE, workloads=[ROAMING], settings={"faults": {"out_of_service": tainting}})
    run = incident(rig, "gpu-0", down="host_error").until_waiting("await_booking").poll()
    rig.await_pods("train", 2)
    assert (rig.nodes_of("train"), OUT_OF_SERVICE in rig.taints("gpu-0")) == (MOVED, tainting)
    assert {"REPAIRING", "host"} <= set(run.conf["reason"].replace(",", "").split())

    rig.box.bring_back("gpu-0")
    run.finish().assert_path([*HANDED_ON, "queue_return"])
    assert (rig.box.referee.interruptions, rig.alerts(), rig.patrol().children) == ({"train": 1}, [], [])
    rig.assert_clean()


def test_a_node_that_may_still_run_is_never_put_out_of_service(rig):
    rig.load(
        THREE, workloads=[ROAMING], settings={"faults": {"out_of_service": True, "not_ready_grace": "0s"}}
    )
    run = incident(rig, "gpu-0", down="not_ready").until_waiting("await_booking").poll()
    assert (OUT_OF_SERVICE in rig.taints("gpu-0"), rig.box.referee.verdict(False)) == (False, [])
    rig.advance(timedelta(hours=6))
    assert run.finish().code("hand_to_person") == Code.NEEDS_PERSON


def test_the_patrol_lifts_the_out_of_service_taint_as_the_vm_starts(rig):
    rig.load(THREE, workloads=[ROAMING])
    incident(rig, "gpu-0", down="host_error").until_waiting("await_booking")
    rig.patrol()
    assert OUT_OF_SERVICE in rig.taints("gpu-0")
    rig.box.cloud.vm("gpu-0").status = "STAGING"
    rig.patrol()
    assert OUT_OF_SERVICE not in rig.taints("gpu-0")
