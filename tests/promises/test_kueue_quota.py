"""A job that Pitstop suspends keeps its Kueue quota, and the queue ends as its owner would have it."""

from tests.rig.kueue import await_quota, has_quota, quota, set_quota
from tests.rig.scenarios import LINGERING

JOB = {"name": "train", "nodes": ["gpu"], "queue": "q"}
BACKLOG = {"name": "backlog", "nodes": ["gpu"], "queue": "q", "waits": True, "priority": 100}


def stopped(rig, *workloads):
    rig.load({"name": "gpu"}, workloads=[JOB, *workloads], queues={"q": 8}, timing=LINGERING)
    run = rig.batch("gpu").through("drain_nodes")
    await_quota(rig, "train", held=False)
    return run


def test_the_quota_is_withheld_during_the_stop_and_the_job_gets_it_back_before_the_backlog(rig):
    run = stopped(rig, BACKLOG)
    assert (quota(rig), has_quota(rig, "backlog")) == ([0], False)
    run.through("trigger_maintenance")
    rig.end_maintenance("gpu")
    assert run.finish().state == "success"
    await_quota(rig, "train")
    assert (quota(rig), has_quota(rig, "backlog")) == ([8], False)
    rig.assert_clean()


def test_the_patrol_returns_withheld_quota_though_the_run_and_the_ledger_are_gone(rig):
    stopped(rig).delete()
    rig.box.kube.delete("/api/v1/namespaces/pitstop/configmaps/ledger")
    rig.patrol()
    assert quota(rig) == [8]
    await_quota(rig, "train")


def test_a_quota_that_is_set_during_the_stop_is_not_overwritten(rig):
    run = stopped(rig)
    set_quota(rig, 40)
    run.marked = "failed"
    rig.patrol()
    await_quota(rig, "train")
    assert quota(rig) == [40]
    rig.assert_clean()
