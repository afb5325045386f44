"""When a suspended job is resumed, and its nodes released."""

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from tests.rig.faults import reasons
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, TRAIN

JOBS = collection("Job", "ml")


@pytest.mark.soak
def test_a_job_with_room_elsewhere_resumes_at_once(rig):
    spare = {"name": "spare", "count": 2} | CLEAR
    rig.load(PAIR, spare, workloads=[TRAIN | {"pinned": False}], timing={"down": NEVER})
    rig.batch("gpu-0", "gpu-1").until_waiting("await_restart")
    rig.await_pods("train", 2)
    assert {pod["spec"]["nodeName"] for pod in rig.pods("train")} == {"spare-0", "spare-1"}


@pytest.mark.soak
def test_nodes_are_released_together_until_a_straggler_has_had_its_time(rig):
    slow = {"name": "gpu-1", "timing": {"down": NEVER}}
    rig.load({"name": "gpu-0"}, slow, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").until_waiting("await_restart")
    wait_for(lambda: rig.box.maintained() and "gpu-0" not in run.poll().notes[-1])
    assert (rig.cordoned(), rig.suspended("train")) == ({"gpu-0", "gpu-1"}, True)

    rig.advance(6 * HOUR)
    run.poll()
    assert (rig.cordoned(), rig.suspended("train")) == ({"gpu-1"}, False)
    rig.advance(3 * HOUR)
    assert run.finish().record["summary"].startswith("Maintained gpu-0; quarantined gpu-1")


def test_a_job_that_its_owner_suspends_meanwhile_stays_suspended(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("trigger_maintenance")
    for suspend in (False, True):
        rig.box.kube.patch("/apis/batch/v1/namespaces/ml/jobs/train", {"spec": {"suspend": suspend}})
    assert run.finish().state == "success"
    assert rig.suspended("train")


def resumes(job):
    return lambda request: (
        request.method == "PATCH"
        and request.path == f"{JOBS}/{job}"
        and request.body.get("spec", {}).get("suspend") is False
    )


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.soak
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


def test_a_suspended_job_that_loses_its_annotations_is_resumed(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    rig.box.kube.patch(
        f"{JOBS}/train", {"metadata": {"annotations": None, "labels": {"pitstop/paused": None}}}
    )
    assert run.finish().state == "success"
    rig.await_pods("train", 2)
    rig.assert_clean()


def test_a_suspended_job_that_is_replaced_by_a_suspended_one_raises_an_alert(rig):
    rig.load(PAIR, workloads=[TRAIN])
    run = rig.batch("gpu-0", "gpu-1").through("drain_nodes")
    pod = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "x"}]}}
    rig.box.kube.delete(f"{JOBS}/train")
    rig.box.kube.create(JOBS, {"metadata": {"name": "train"}, "spec": {"suspend": True, "template": pod}})
    run.finish()
    assert (rig.suspended("train"), reasons(rig)) == (True, ["ResumeFailed"])
