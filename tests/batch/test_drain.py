"""The drain: disruption budgets, protected jobs, grace periods, and what counts as busy."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.rig import is_eviction
from tests.rig.scenarios import CLEAR, FAR, HOUR, NEVER, PAIR, PROTECTED, TRAIN, serve

PDB = "/apis/policy/v1/namespaces/ml/poddisruptionbudgets/serve"


def test_a_budget_that_never_relents_stops_the_drain_at_its_deadline(rig):
    rig.load(PAIR, workloads=[serve("gpu-0", pdb={"minAvailable": 1}), TRAIN | {"gpus": 1}])
    (pod,) = rig.pods("serve")
    run = rig.batch("gpu-0", "gpu-1").until_waiting("drain_nodes").poll()
    assert run.states["drain_nodes"] == "deferred"
    rig.advance(HOUR)
    run.finish()

    assert run.state == "failed"
    assert (
        f"PodDisruptionBudget ml/serve does not allow pod ml/{pod['metadata']['name']}"
        in run.record["summary"]
    )
    assert not rig.box.referee.triggers
    assert not rig.box.referee.interruptions  # the job was not suspended for nothing
    rig.assert_clean()


@pytest.mark.soak
def test_a_budget_that_relents_on_the_third_try_lets_the_batch_complete(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu")])
    rig.box.intercept(is_eviction, status=429, times=2)
    assert rig.batch("gpu").finish().state == "success"
    assert [request.status for request in rig.writes() if is_eviction(request)] == [429, 429, 201]
    assert rig.box.maintained() == {"gpu"}
    rig.assert_clean()


def test_a_real_budget_is_waited_out(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu", pdb={"minAvailable": 1})])
    run = rig.batch("gpu").until_waiting("drain_nodes")
    rig.box.kube.patch(PDB, {"spec": {"minAvailable": 0}})
    assert run.finish().state == "success"
    assert rig.box.maintained() == {"gpu"}


def test_a_job_under_a_budget_is_not_suspended_round_it(rig):
    rig.load(PAIR, workloads=[TRAIN | {"pdb": {"minAvailable": 1}}])
    night = rig.night().finish()
    assert night.children == []
    assert night.record["plan"]["skipped"][0]["code"] == Code.DISRUPTION_BUDGET
    assert "ml/train" in night.record["plan"]["skipped"][0]["reason"]
    rig.assert_clean()


@pytest.mark.parametrize(
    ("noticed", "where"),
    [
        ("in the plan", "annotations"),
        ("after the plan", "pod_annotations"),
        pytest.param("in the plan", "pod_annotations", marks=pytest.mark.soak),
        pytest.param("after the plan", "annotations", marks=pytest.mark.soak),
    ],
)
def test_a_protected_node_is_skipped_before_any_cordon(rig, where, noticed):
    evaluation = {"name": "eval", "nodes": ["gpu-0"], where: PROTECTED}
    rig.load({"name": "gpu", "count": 3}, workloads=[evaluation] if noticed == "in the plan" else [])
    run = rig.batch("gpu-0", "gpu-1", "gpu-2").through("claim_budget")
    if noticed == "after the plan":
        rig.box.add_workload(evaluation)
    run.finish()

    assert run.state == "success"
    assert rig.box.maintained() == {"gpu-1", "gpu-2"}
    assert not [request for request in rig.writes() if request.path.endswith("/gpu-0")]
    assert "gpu-0" in run.record["summary"]
    assert ("do-not-disturb" if noticed == "in the plan" else "no longer idle") in run.record["summary"]
    rig.assert_clean()


def test_a_new_pod_of_the_same_name_is_not_evicted(rig):
    spare = {"name": "spare", "maintenance": None}
    rig.load({"name": "gpu"}, spare, workloads=[serve("gpu", kind="StatefulSet", pinned=False)])
    (old,) = rig.pods("serve")

    def move_the_pod(_):
        rig.box.kube.delete(f"/api/v1/namespaces/ml/pods/{old['metadata']['name']}")
        wait_for(lambda: [pod["spec"]["nodeName"] for pod in rig.pods("serve")] == ["spare"])

    rig.box.intercept(is_eviction, status=429)
    rig.box.intercept(
        lambda r: is_eviction(r) and any(each.status == 429 for each in rig.writes()), before=move_the_pod
    )
    assert rig.batch("gpu").finish().state == "success"

    evictions = [request for request in rig.writes() if is_eviction(request)]
    assert [request.status for request in evictions] == [429, 409]
    (new,) = rig.pods("serve")
    assert new["metadata"]["name"] == old["metadata"]["name"]
    assert not rig.box.referee.interruptions
    rig.assert_clean()


@pytest.mark.parametrize("kind", ["Job", "Deployment"])
def test_a_pod_gets_its_whole_grace_period(rig, kind):
    slow = {"kind": kind, "name": "slow", "nodes": ["gpu"], "grace": 7200, "stops_in": NEVER}
    rig.load({"name": "gpu"}, workloads=[slow])
    run = rig.batch("gpu").until_waiting("drain_nodes")
    (pod,) = wait_for(lambda: [p for p in rig.box.kube.pods("gpu") if "deletionTimestamp" in p["metadata"]])
    rig.advance(timedelta(minutes=90))  # past drain_timeout, but within the grace period
    run.poll()

    assert pod["metadata"]["deletionGracePeriodSeconds"] == 7200
    assert run.states["drain_nodes"] == "deferred"
    assert not rig.box.referee.triggers
    rig.box.kube.delete(f"/api/v1/namespaces/ml/pods/{pod['metadata']['name']}", gracePeriodSeconds=0)
    assert run.finish().state == "success"
    rig.assert_clean()


def test_only_live_workloads_keep_a_node_busy_and_a_bare_pod_blocks_it(rig):
    rig.load(
        {"name": "quiet"},
        {"name": "bare"},
        {"name": "shm"},
        workloads=[
            {"kind": "DaemonSet", "name": "driver"},
            {"kind": "MirrorPod", "name": "proxy", "nodes": ["quiet"], "gpus": 0},
            {"kind": "FinishedPod", "name": "done", "nodes": ["quiet"]},
            {"kind": "Pod", "name": "notebook", "nodes": ["bare"]},
            {"name": "train", "nodes": ["shm"], "shared_memory": True},
        ],
    )
    plan = rig.night().finish().record["plan"]
    assert {batch["nodes"][0]: batch["workloads"] for batch in plan["batches"]} == {
        "quiet": [],
        "shm": ["Job/ml/train"],
    }
    assert plan["skipped"][0]["code"] == Code.BARE_POD
    assert "ml/notebook" in plan["skipped"][0]["reason"]
    assert rig.box.maintained() == {"quiet", "shm"}

    rig.configure(maintenance={"bare_pods": "evict"})
    rig.night().finish()
    assert "bare" in rig.box.maintained()
    rig.assert_clean()


def test_a_job_that_lands_before_the_cordon_keeps_its_node(rig):
    rig.load(PAIR | FAR)
    (run,) = rig.planned()
    run.through("check_drainable")
    rig.box.add_workload({"name": "late", "nodes": ["gpu-0"]})
    run.finish()

    assert run.state == "success"
    assert list(run.record["batches"][0]["claim"]["dropped"]) == ["gpu-0"]
    assert "Job/ml/late" in run.record["summary"]
    assert rig.box.maintained() == {"gpu-1"}
    assert not rig.box.referee.interruptions
    rig.assert_clean()


def test_a_failed_drain_is_red_although_the_clean_up_succeeds(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu")])
    rig.box.intercept(is_eviction, status=403, times=None)
    night = rig.night().finish()
    (run,) = night.children

    assert run.tasks("failed") == ["drain_nodes", "record_outcome"]
    assert run.states["release_nodes"] == "success"
    assert (run.state, night.state) == ("failed", "failed")
    assert "403" in night.record["problems"][0]
    rig.assert_clean()


@pytest.mark.soak
def test_a_pod_that_comes_back_through_the_cordon_is_named_before_any_job_is_suspended(rig):
    rig.load(PAIR, workloads=[TRAIN | {"gpus": 4}, serve("gpu-0", force=True)])
    run = rig.batch("gpu-0", "gpu-1").finish()
    (pod,) = rig.box.kube.list(f"{collection('Pod', 'ml')}?labelSelector=app.kubernetes.io/name%3Dserve")
    assert (run.state, pod["metadata"]["name"] in run.record["summary"]) == ("failed", True)
    assert (sum(map(is_eviction, rig.box.requests)), rig.box.referee.interruptions) == (1, {"serve": 1})
    rig.assert_clean()


@pytest.mark.soak
def test_a_returning_pod_whose_workload_is_deleted_is_not_waited_for(rig):
    rig.load(PAIR, workloads=[serve("gpu-0", force=True)])
    deployment = f"{collection('Deployment', 'ml')}/serve"

    def delete(_):
        rig.box.kube.delete(deployment)
        wait_for(lambda: not rig.pods("serve"))

    rig.box.intercept(is_eviction, before=delete)
    run = rig.batch("gpu-0").until_waiting("drain_nodes")
    rig.advance(timedelta(minutes=6))
    assert (run.finish().state, rig.box.maintained()) == ("success", {"gpu-0"})


@pytest.mark.soak
def test_a_pod_that_tolerates_the_cordon_but_lands_elsewhere_holds_nothing_up(rig):
    rig.load(PAIR, {"name": "spare"} | CLEAR, workloads=[TRAIN | {"gpus": 4}, serve("gpu-0", force=True)])
    template = {"spec": {"affinity": None, "nodeSelector": {"kubernetes.io/hostname": "spare"}}}
    (replicas,) = rig.box.kube.list(collection("ReplicaSet", "ml"))
    rig.box.kube.delete(f"{collection('Deployment', 'ml')}/serve", propagationPolicy="Orphan")
    wait_for(lambda: not rig.box.kube.list(collection("Deployment", "ml")))
    rig.box.kube.patch(
        f"{collection('ReplicaSet', 'ml')}/{replicas['metadata']['name']}", {"spec": {"template": template}}
    )
    assert (rig.batch("gpu-0", "gpu-1").finish().state, rig.box.maintained()) == (
        "success",
        {"gpu-0", "gpu-1"},
    )
    rig.assert_clean()


@pytest.mark.soak
def test_pods_whose_namespace_is_being_deleted_are_waited_for(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu", namespace="leaving")])
    run = rig.batch("gpu").through("cordon_nodes")
    rig.box.intercept(is_eviction, before=lambda _: rig.box.kube.delete("/api/v1/namespaces/leaving"))
    assert (run.finish().state, rig.box.maintained()) == ("success", {"gpu"})
    assert 403 in {each.status for each in filter(is_eviction, rig.box.requests)}
