"""Each kind of ML workload is stopped in its own way, and gets back what it had."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.faults import BATCH, reasons
from tests.rig.scenarios import CLEAR, NEVER, PAIR, PROTECTED, TRAIN

OTHER_KINDS = ["Job", "TrainJob", "PyTorchJob", "MPIJob", "RayJob"]
FOUR = [f"gpu-{n}" for n in range(4)]
HALF_DUE = [PAIR, {"name": "gpu-2"} | CLEAR, {"name": "gpu-3"} | CLEAR]
BIG = {"name": "train", "nodes": FOUR}
TF_RULE = {"apiGroups": ["kubeflow.org"], "resources": ["tfjobs"], "verbs": ["get", "list", "patch"]}


def backlog(**more):
    return [{"name": f"small-{n}", "nodes": [name], "waits": True} | more for n, name in enumerate(FOUR)]


def get(rig, kind, name):
    return rig.box.kube.get(f"{collection(kind, 'ml')}/{name}")


@pytest.mark.parametrize(
    "kind", ["JobSet", *(pytest.param(kind, marks=pytest.mark.soak) for kind in OTHER_KINDS)]
)
def test_the_top_owner_is_suspended_once_and_gets_its_nodes_back_ahead_of_a_backlog(rig, kind):
    rig.load(*HALF_DUE, workloads=[BIG | {"kind": kind}, *backlog()])
    (run,) = rig.planned()
    run.through("await_restart")
    assert (rig.pods("train"), rig.pods("small")) == ([], [])
    run.finish().assert_path(BATCH)
    (stopped,) = run.record["batches"][0]["claim"]["stopped"]
    assert stopped.startswith(kind)
    rig.await_pods("train", 4)
    assert (rig.pods("small"), rig.box.referee.interruptions) == ([], {"train": 1})
    rig.patrol()
    assert (
        rig.alerts(),
        [key for key in get(rig, kind, "train")["metadata"]["labels"] if "pitstop" in key],
    ) == ([], [])
    rig.assert_clean()


@pytest.mark.parametrize("queue", [None, "q"])
@pytest.mark.soak
def test_with_nothing_kept_for_the_job_the_backlog_wins_and_a_person_is_told(rig, queue):
    workloads = [BIG | {"queue": queue}, *backlog(queue=queue)]
    rig.load(*HALF_DUE, workloads=workloads, queues={"q": 32}, settings={"workloads": {"reserve": False}})
    (run,) = rig.planned()
    run.through("await_restart")
    rig.await_pods("small", 2)
    run.finish()
    rig.patrol()
    assert rig.alerts() == []
    rig.advance(timedelta(minutes=15))
    rig.patrol(), rig.patrol()
    ((reason, message),) = rig.alerts()
    assert (reason, "of its 4 pods" in message) == ("JobNotRunning", True)


@pytest.mark.parametrize("lost", ["run", "ledger"])
@pytest.mark.soak
def test_the_patrol_frees_kept_nodes(rig, lost):
    rig.load(*HALF_DUE, workloads=[BIG | {"kind": "JobSet"}])
    rig.batch("gpu-0", "gpu-1").through("drain_nodes").delete()
    if lost == "ledger":
        rig.box.kube.delete("/api/v1/namespaces/pitstop/configmaps/ledger")
    rig.patrol()
    rig.await_pods("train", 4)
    rig.assert_clean()


@pytest.mark.soak
def test_nodes_are_not_kept_for_ever_for_a_job_that_cannot_use_them(rig):
    rig.load(*HALF_DUE, workloads=[BIG])
    run = rig.batch("gpu-0", "gpu-1").through("verify_health")
    rig.box.delete_node("gpu-3")
    assert run.finish().code("hand_back") == Code.OUT_OF_TIME
    rig.advance(timedelta(minutes=15))
    rig.patrol()
    assert reasons(rig) == ["JobNotRunning"]
    rig.assert_clean()


@pytest.mark.soak
def test_a_job_set_with_room_elsewhere_resumes_at_once(rig):
    spare = {"name": "spare", "count": 2} | CLEAR
    rig.load(PAIR, spare, workloads=[TRAIN | {"kind": "JobSet", "pinned": False}], timing={"down": NEVER})
    rig.batch("gpu-0", "gpu-1").until_waiting("await_restart")
    rig.await_pods("train", 2)


@pytest.mark.soak
def test_a_job_resumes_as_soon_as_room_comes_free(rig):
    other = {"name": "other", "nodes": ["spare"]}
    rig.load(
        {"name": "gpu-0"},
        {"name": "gpu-1"} | CLEAR,
        {"name": "spare"} | CLEAR,
        workloads=[other, TRAIN | {"pinned": False}],
        timing={"down": NEVER},
        settings={"workloads": {"spare_wait": "0s"}},
    )
    run = rig.batch("gpu-0").until_waiting("await_restart").poll()
    assert rig.suspended("train")
    rig.box.kube.delete("/apis/batch/v1/namespaces/ml/jobs/other")
    rig.scheduler.drive(lambda: [run], lambda: len(rig.pods("train")) == 2, "the job to run")


@pytest.mark.soak
def test_a_leader_worker_set_goes_a_group_at_a_time(rig):
    rig.load({"name": "gpu", "count": 4}, workloads=[BIG | {"kind": "LeaderWorkerSet", "name": "serve"}])
    wait_for(
        lambda: sum(pod["metadata"]["labels"].get("whole") == "true" for pod in rig.pods("serve")) == 2,
        30,
        "two groups",
    )
    first, second = rig.planned()
    assert [len(run.conf["nodes"]) for run in (first, second)] == [2, 2]
    first.through("drain_nodes")
    assert second.until_waiting("claim_budget").poll().waits_for is Code.GROUP_IN_TURN
    survivors = {pod["metadata"]["uid"] for pod in rig.pods("serve")}
    assert len(survivors) == 2

    def other_group_is_up(_):
        assert len(rig.pods("serve")) == 4

    first.finish()
    rig.box.intercept(lambda request: request.path.endswith("/eviction"), before=other_group_is_up)
    assert (second.finish().state, rig.box.maintained()) == ("success", set(FOUR))
    rig.await_pods("serve", 4)
    rig.assert_clean()


@pytest.mark.soak
def test_an_unknown_kind_blocks_until_the_file_declares_it(rig):
    rig.load(PAIR, workloads=[TRAIN | {"kind": "TFJob"}])
    skipped = rig.night().finish().record["plan"]["skipped"]
    assert ["workloads.kinds" in each["reason"] for each in skipped] == [True, True]

    rig.configure(workloads={"kinds": {"TFJob.kubeflow.org": "spec.runPolicy.suspend"}})
    assert "tfjobs" in rig.night().finish().note("plan_night")  # the permission that is missing
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/pitstop"
    rules = rig.box.kube.get(path)["rules"]
    rig.box.kube.patch(path, {"rules": [*rules, TF_RULE]})
    try:
        wait_for(lambda: rig.night().finish().state == "success", 30, "the new rule to count")
    finally:
        rig.box.kube.patch(path, {"rules": rules})
    rig.await_pods("train", 2)
    assert rig.box.maintained() == {"gpu-0", "gpu-1"}
    rig.assert_clean()


def test_the_plan_asks_before_work_is_lost_for_good_and_leaves_what_cannot_be_suspended(rig):
    jobs = [
        {"kind": "RayCluster", "name": "shared", "nodes": ["gpu-0"]},
        {"kind": "RayJob", "name": "kept", "nodes": ["gpu-1"]},
        {"kind": "TrainJob", "name": "hero", "nodes": ["gpu-2"], "annotations": PROTECTED},
    ]
    rig.load({"name": "gpu", "count": 3}, workloads=jobs)
    rig.box.kube.patch(f"{collection('RayJob', 'ml')}/kept", {"spec": {"shutdownAfterJobFinishes": False}})
    plan = rig.night(dry_run=True).finish().record["plan"]
    (batch,), (kept, hero) = plan["batches"], plan["skipped"]
    assert (
        batch["needs_approval"],
        "shutdownAfterJobFinishes" in kept["reason"],
        "TrainJob" in hero["reason"],
    ) == (True,) * 3
    assert [each["node"] for each in plan["forecast"]["at_risk"]] == ["gpu-1", "gpu-2"]
