"""Workloads that come back, vanish, or will not be resumed."""

from datetime import timedelta

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.faults import reasons
from tests.rig.rig import is_eviction
from tests.rig.scenarios import CLEAR, PAIR, TRAIN, serve

JOBS = collection("Job", "ml")


def resumes(job):
    return lambda request: (
        request.method == "PATCH"
        and request.path == f"{JOBS}/{job}"
        and request.body.get("spec", {}).get("suspend") is False
    )


def test_a_pod_that_comes_back_through_the_cordon_is_named_before_any_job_is_paused(rig):
    rig.load(PAIR, workloads=[TRAIN | {"gpus": 4}, serve("gpu-0", force=True)])
    run = rig.batch("gpu-0", "gpu-1").finish()
    (pod,) = rig.box.kube.list(f"{collection('Pod', 'ml')}?labelSelector=app.kubernetes.io/name%3Dserve")
    assert (run.state, pod["metadata"]["name"] in run.record["summary"]) == ("failed", True)
    assert (sum(map(is_eviction, rig.box.requests)), rig.box.referee.interruptions) == (1, {"serve": 1})
    rig.assert_clean()


def test_one_whose_workload_is_deleted_is_not_waited_for(rig):
    rig.load(PAIR, workloads=[serve("gpu-0", force=True)])
    deployment = f"{collection('Deployment', 'ml')}/serve"

    def delete(_):
        rig.box.kube.delete(deployment)
        wait_for(lambda: not rig.pods("serve"))

    rig.box.intercept(is_eviction, before=delete)
    run = rig.batch("gpu-0").until_waiting("drain_nodes")
    rig.advance(timedelta(minutes=6))
    assert (run.finish().state, rig.box.maintained()) == ("success", {"gpu-0"})


def test_one_that_tolerates_the_cordon_but_lands_elsewhere_holds_nothing_up(rig):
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


@pytest.mark.parametrize("status", [400, 500])
def test_a_resume_that_is_refused_holds_up_nothing_else_and_is_tried_again(rig, status):
    jobs = [{"name": name, "nodes": ["gpu-0", "gpu-1"], "gpus": 4} for name in ("alpha", "beta")]
    rig.load(PAIR, workloads=jobs)
    rig.box.intercept(resumes("alpha"), status=status, times=None)
    run = rig.batch("gpu-0", "gpu-1").finish()
    assert (run.state, rig.suspended("alpha"), rig.suspended("beta"), rig.cordoned()) == (
        "failed",
        True,
        False,
        set(),
    )
    assert (reasons(rig), "Job/ml/alpha" in rig.alerts()[0][1]) == (["ResumeFailed"], True)

    rig.box.clear_intercepts()
    rig.patrol()
    rig.await_pods("alpha", 2)
    rig.assert_clean()


def test_a_paused_job_that_loses_its_annotations_is_resumed(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.kube.patch(
        f"{JOBS}/train", {"metadata": {"annotations": None, "labels": {"pitstop/paused": None}}}
    )
    assert run.finish().state == "success"
    rig.await_pods("train", 2)
    rig.assert_clean()


def test_a_paused_job_that_is_replaced_by_a_suspended_one_raises_an_alert(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "x"}]}}
    rig.box.kube.delete(f"{JOBS}/train")
    rig.box.kube.create(JOBS, {"metadata": {"name": "train"}, "spec": {"suspend": True, "template": pod}})
    run.finish()
    assert (rig.suspended("train"), reasons(rig)) == (True, ["ResumeFailed"])


def test_pods_whose_namespace_is_being_deleted_are_waited_for(rig):
    rig.load({"name": "gpu"}, workloads=[serve("gpu", namespace="leaving")])
    run = rig.batch("gpu").through("cordon_nodes")
    rig.box.intercept(is_eviction, before=lambda _: rig.box.kube.delete("/api/v1/namespaces/leaving"))
    assert (run.finish().state, rig.box.maintained()) == ("success", {"gpu"})
    assert 403 in {each.status for each in filter(is_eviction, rig.box.requests)}
