"""A job runs again whatever a fault does to its ranks, and whoever reacts first."""

from datetime import timedelta

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from pitstop_sandbox.cluster.objects import is_finished, is_terminating, name_of
from tests.rig.faults import GPU, OUT_OF_SERVICE, ROAMING, STANDBY, incident, reasons
from tests.rig.scenarios import HOUR, NEVER

THREE = GPU | {"count": 3}
MOVED = {"gpu-1", "gpu-2"}
ONE_STANDBY = {"faults": {"standbys": {"gpu": 1}}}
JOB_SET = ROAMING | {"kind": "JobSet", "restarts": 3}
CRASHING = {"on_dead_gpu": "exits", "peers_crash_after": 0}
soak = pytest.mark.soak


def await_training(rig, run, nodes=MOVED):
    rig.scheduler.drive(lambda: [run], lambda: rig.box.referee.trains("train"), "the job to train")
    assert (rig.nodes_of("train"), rig.box.referee.verdict(False)) == (nodes, [])


def stranded(rig):
    return [name_of(pod) for pod in rig.box.kube.pods("gpu-0") if is_terminating(pod)]


def test_a_job_set_whose_peers_crash_with_a_dead_node_restarts_on_a_standby(rig):
    rig.load(THREE, workloads=[JOB_SET | CRASHING], settings=ONE_STANDBY)
    rig.patrol()
    rig.box.inject_fault("gpu-0", down="host_error")
    wait_for(lambda: stranded(rig), 30, "its Job to give up")
    (run,) = rig.patrol().children
    await_training(rig, run)
    assert (rig.box.referee.interruptions, rig.alerts(), stranded(rig)) == ({}, [], [])
    assert (OUT_OF_SERVICE in rig.taints("gpu-0"), STANDBY in rig.taints("gpu-2")) == (True, False)


def test_the_patrol_gives_no_backlog_the_standby_that_triage_is_about_to_take(rig):
    rig.load(THREE, workloads=[JOB_SET], settings=ONE_STANDBY)
    rig.patrol()
    rig.box.add_workload({"name": "backlog", "nodes": ["gpu-2"], "waits": True})
    run = incident(rig, "gpu-0", xid=79)
    rig.box.crash_pod(*rig.box.kube.pods("gpu-0"))
    wait_for(lambda: len(rig.pods("train")) == 1 and not rig.box.kube.pods("gpu-0"), 30, "its restart")
    rig.patrol()
    await_training(rig, run)


@pytest.mark.parametrize(
    ("kind", "ranks", "fault"),
    [
        ("VolcanoJob", {"on_dead_gpu": "exits", "restarts": 0}, {"xid": 79}),
        *(
            pytest.param(kind, {"peers_crash_after": 3}, {"xid": 79}, marks=soak)
            for kind in ("Job", "JobSet", "TrainJob", "MPIJob", "RayJob")
        ),
        pytest.param("Job", {"on_dead_gpu": "exits"}, {"xid": 79}, marks=soak),
        pytest.param("Job", {"on_dead_gpu": "never_ends", "grace": 0}, {"down": "host_error"}, marks=soak),
    ],
    ids=str,
)
def test_it_trains_again_on_a_spare_when_its_ranks_do_not_go_together(rig, kind, ranks, fault):
    rig.load(THREE, workloads=[ROAMING | {"kind": kind, "restarts": 3} | ranks])
    run = incident(rig, "gpu-0", **fault)
    await_training(rig, run)
    run.until_waiting("await_booking")
    assert (rig.alerts(), rig.ledger().moves) == ([], {})


@pytest.mark.parametrize("job", [ROAMING, pytest.param(JOB_SET | CRASHING, marks=soak)], ids=str)
def test_a_pod_whose_vm_may_be_running_is_named_in_an_alert_and_its_job_waits_for_it(rig, job):
    rig.load(THREE, workloads=[job], settings={"faults": {"not_ready_grace": "0s"}})
    rig.box.inject_fault("gpu-0", down="not_ready")
    wait_for(lambda: stranded(rig) or "restarts" not in job, 30, "its Job to give up")
    (run,) = rig.patrol().children
    rig.scheduler.drive(lambda: [run], rig.alerts, "the alert")
    run.until_waiting("await_booking")
    ((reason, message),), (pod,) = rig.alerts(), stranded(rig)
    assert (reason, pod in message, OUT_OF_SERVICE in rig.taints("gpu-0")) == ("PodStranded", True, False)
    assert rig.nodes_of("train") <= {"gpu-1"}

    rig.box.cloud.vm("gpu-0").status = "REPAIRING"
    await_training(rig, run)


def test_no_rank_starts_while_its_predecessor_uses_a_long_grace_period(rig):
    rig.load(THREE, workloads=[ROAMING | {"grace": 7200, "stops_in": NEVER}])
    run = incident(rig, "gpu-0", xid=79).until_waiting("restart_jobs")
    rig.advance(1.5 * HOUR)
    run.poll(), rig.patrol()
    assert (rig.suspended("train"), rig.alerts()) == (True, [])
    for pod in rig.box.kube.pods():
        rig.box.kube.delete(f"{collection('Pod', 'ml')}/{name_of(pod)}", gracePeriodSeconds=0)
    await_training(rig, run)


@soak
def test_a_rank_that_outlasts_sigkill_on_its_dead_gpu_holds_the_job_only_for_its_grace_period(rig):
    rig.load(THREE, workloads=[ROAMING | {"on_dead_gpu": "never_ends", "grace": 1}])
    run = incident(rig, "gpu-0", xid=79).until_waiting("restart_jobs").poll()
    wait_for(lambda: not rig.box.kube.pods("gpu-1"), 30, "its peer to end")
    run.poll()
    assert rig.suspended("train")
    rig.advance(timedelta(minutes=2))
    await_training(rig, run)


@soak
def test_with_no_spare_a_job_is_suspended_before_kubernetes_evicts_a_dead_nodes_pod(rig):
    rig.load(GPU | {"count": 2}, workloads=[ROAMING], timing={"toleration": 4})
    run = incident(rig, "gpu-0", down="host_error").until_waiting("await_booking")
    assert (reasons(rig), rig.box.referee.interruptions) == (["JobNotRestarted"], {"train": 1})
    rig.box.bring_back("gpu-0")
    run.finish()
    rig.assert_clean()
    assert rig.box.referee.trains("train")


def test_people_hear_of_a_job_whose_triage_ends_before_it_is_restarted(rig):
    rig.load(THREE, workloads=[ROAMING])
    incident(rig, "gpu-0", xid=79).delete()
    rig.patrol()
    assert "Job/ml/train" in dict(rig.alerts())["JobNotRestarted"]


def test_people_hear_of_a_job_that_a_fault_has_failed_for_good(rig):
    rig.load(THREE, workloads=[ROAMING | CRASHING])
    rig.box.inject_fault("gpu-0", xid=79)
    wait_for(lambda: all(map(is_finished, rig.box.kube.pods())), 30, "its ranks to exit")
    (run,) = rig.patrol().children
    rig.scheduler.drive(lambda: [run], rig.alerts, "the alert")
    assert (reasons(rig), "Job/ml/train" in rig.alerts()[0][1]) == (["JobNotRestarted"], True)


@pytest.mark.parametrize("others", [[], [{"name": "backlog", "nodes": ["gpu-1"], "waits": True}]], ids=len)
def test_a_job_of_high_priority_starts_on_the_nodes_that_are_kept_and_preempts_nobody(rig, others):
    small = [{"name": f"small-{node}", "nodes": [f"gpu-{node}"]} for node in (3, 4)]
    rig.load(GPU | {"count": 5}, workloads=[*small, ROAMING | {"pod_priority": 1000}, *others])
    before = {pod["metadata"]["uid"] for pod in rig.pods("small")}
    run = incident(rig, "gpu-0", xid=79)
    await_training(rig, run)
    run.until_waiting("await_booking")
    assert ({pod["metadata"]["uid"] for pod in rig.pods("small")}, rig.pods("backlog")) == (before, [])
    assert not [key for node in range(1, 5) for key in rig.taints(f"gpu-{node}") if "pitstop" in key]


def test_a_suspension_that_gitops_reverts_at_once_is_no_restart_and_is_not_fought(rig):
    rig.load(THREE, workloads=[JOB_SET])
    path = f"{collection('JobSet', 'ml')}/train"
    lock = rig.box.lock  # while it is held, no stand-in acts

    def suspends(request):
        return request.path == path and request.is_write and request.body.get("spec", {}).get("suspend")

    def revert(_):
        rig.box.kube.patch(path, {"spec": {"suspend": False}, "metadata": {"annotations": None}})
        lock.release()

    rig.box.intercept(suspends, before=lambda _: lock.acquire(), after=revert, times=None)
    run = incident(rig, "gpu-0", xid=79).until_waiting("await_booking").poll()
    assert (reasons(rig), rig.nodes_of("train")) == (["JobNotRestarted"], {"gpu-0", "gpu-1"})
    assert sum(bool(suspends(each)) for each in rig.writes()) == 1
    assert "JobRestarted" not in dict(rig.alerts("Normal")), run
