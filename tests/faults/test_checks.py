"""Proving a node good: checks on demand, checks against a peer, and probation."""

from datetime import timedelta

import pytest

from pitstop.model.reasons import Code
from tests.rig.cluster_files import merged
from tests.rig.faults import (
    GPU,
    HEALTH_CHECK,
    PAIR_CHECK,
    PROBATION,
    REBOOTS_SAFELY,
    incident,
    install_health_check,
    reasons,
)
from tests.rig.scenarios import HOUR, TRAIN

BOTH = merged(HEALTH_CHECK, PAIR_CHECK)


def load(rig, *nodes, settings=BOTH, **scenario):
    rig.load(*nodes, settings=settings, **scenario)
    install_health_check(rig)
    install_health_check(rig, "nccl-check")


def checked(rig):
    jobs = rig.box.kube.list("/apis/batch/v1/namespaces/pitstop/jobs")
    return sorted(job["spec"]["template"]["spec"]["nodeName"] for job in jobs)


@pytest.mark.parametrize(("bandwidth", "out"), [(299, ["slow"]), (300, [])])
def test_a_check_on_demand_runs_the_list_against_an_idle_peer_and_holds_the_floor(rig, bandwidth, out):
    nodes = [GPU | {"name": "slow", "bandwidth": bandwidth}, GPU | {"name": "busy"}, GPU | {"name": "peer"}]
    load(rig, *nodes, workloads=[{"name": "train", "nodes": ["busy"]}])
    run = rig.recover("check", "slow").finish()
    assert (run.state, checked(rig)) == ("failed" if out else "success", ["peer", "slow", "slow"])
    assert reasons(rig) == ["NodeQuarantined"] * len(out)
    rig.assert_clean(cordoned=out)


def test_a_node_that_fails_the_first_check_takes_no_peer(rig):
    load(rig, GPU | {"count": 2})
    rig.box.inject_fault("gpu-0", cured_by="report")
    assert rig.recover("check", "gpu-0").finish().code("verify_health") == Code.UNFIT
    assert checked(rig) == ["gpu-0"]


def test_with_no_peer_a_node_is_not_proved_good(rig):
    load(rig, GPU, settings=PAIR_CHECK)
    run = rig.recover("check", "gpu").until_waiting("verify_health")
    assert run.poll().notes[-1].startswith("Waiting")  # it wakes no worker meanwhile
    rig.advance(2 * HOUR)
    assert (run.finish().code("verify_health"), rig.cordoned()) == (Code.OUT_OF_TIME, {"gpu"})


@pytest.mark.soak
def test_a_rebooted_node_is_checked_against_a_node_that_is_kept_for_its_job(rig):
    load(rig, GPU | {"count": 2}, settings=PAIR_CHECK, workloads=[TRAIN], version=REBOOTS_SAFELY)
    incident(rig, "gpu-0", xid=48).finish()
    rig.await_pods("train", 2)
    assert checked(rig) == ["gpu-0", "gpu-1"]
    rig.assert_clean()


def test_planned_maintenance_runs_only_the_checks_of_one_node(rig):
    load(rig, {"name": "gpu"})
    assert (rig.batch("gpu").finish().state, checked(rig)) == ("success", ["gpu"])


def test_a_check_stops_no_job_whether_that_came_before_or_after_the_request(rig):
    load(rig, GPU | {"count": 2}, workloads=[{"name": "train", "nodes": ["gpu-0"]}])
    assert rig.recover("check", "gpu-0").finish().code("open_recovery") == Code.BUSY
    run = rig.recover("check", "gpu-1").through("claim_node")
    rig.box.add_workload({"name": "late", "nodes": ["gpu-1"]})
    assert (run.finish().code("begin_checks"), checked(rig)) == (Code.BUSY, [])
    rig.assert_clean()


@pytest.mark.soak
def test_on_probation_a_repaired_node_takes_small_jobs_and_no_large_one(rig):
    rig.load(
        GPU | {"count": 2}, version=REBOOTS_SAFELY, settings={"faults": {"probation": {"duration": "1d"}}}
    )
    incident(rig, "gpu-0", xid=48).finish()
    assert PROBATION in rig.taints("gpu-0")
    rig.box.add_workload(TRAIN | {"waits": True, "gpus": 4})
    rig.box.add_workload({"name": "small", "nodes": ["gpu-0"], "waits": True, "gpus": 4})
    rig.scheduler.drive(
        lambda: [rig.patrol()], lambda: rig.pods("small") and rig.pods("train"), "the small job"
    )
    assert rig.nodes_of("train") == {"gpu-1"}
    rig.advance(timedelta(days=1))
    rig.patrol()
    rig.await_pods("train", 2)
    rig.assert_clean()
