"""An upgrade that a PodDisruptionBudget holds up."""

from datetime import timedelta

from pitstop.model.reasons import Code
from pitstop_sandbox import wait_for
from tests.rig.faults import reasons
from tests.rig.scenarios import CLEAR, HOUR, NEVER, PAIR, serve
from tests.rig.upgrades import MINOR, OLD, is_cancellation
from tests.upgrades.test_rollout import SYSTEM, approved, load_behind, versions

PATIENT = {"new_node": 1, "forced_drain": NEVER}
BAD_FIRST_NODE = {"gpu": {"bad_node": {"lost_gpus": 8}}}
ONE_STAYS = {"pdb": {"minAvailable": 1}}


def stuck(rig, pool, replicas, *jobs, **scenario):
    """One replica has been evicted and has nowhere to run, so GKE waits to evict the other."""
    load_behind(rig, pool, workloads=[replicas, *jobs], timing=PATIENT, **scenario)
    run = approved(rig).through("start_upgrade")
    wait_for(lambda: MINOR in versions(rig).values(), 30, "the first new node")
    run.until_waiting("await_operation")
    wait_for(lambda: rig.cordoned() != set(versions(rig)), 30, "GKE to uncordon it, and go on")
    return run.poll()


def cancellations(rig):
    return [each.status for each in filter(is_cancellation, rig.box.requests)]


def test_it_is_cancelled_in_time_and_its_replicas_get_room_on_the_nodes_that_gke_has_not_begun(rig):
    """GKE takes gpu-2, which comes back bad, and then waits at gpu-1."""
    job = {"name": "train", "nodes": ["gpu-0"], "gpus": 4}
    replicas = serve("gpu-1", "gpu-2", pinned=False, **ONE_STAYS)
    run = stuck(rig, PAIR | CLEAR | {"count": 3}, replicas, job, pools=BAD_FIRST_NODE)
    rig.advance(0.4 * HOUR)
    assert (run.poll().states["await_operation"], cancellations(rig)) == ("deferred", [])

    rig.advance(0.2 * HOUR)
    rig.kill(is_cancellation, when="after")
    run.until_waiting("verify_health")
    rig.advance(HOUR)
    assert (run.finish().code("judge_step"), run.children) == (Code.ROLLOUT_STOPPED, [])
    assert (cancellations(rig), versions(rig)) == ([200], {"gpu-0": OLD, "gpu-1": MINOR, "gpu-2": MINOR})
    assert sorted(reasons(rig)) == ["NodeQuarantined", "RolloutStopped", "UpgradeBlocked"]
    rig.await_pods("serve", 2)
    rig.await_pods("train", 1)
    rig.assert_clean(cordoned=["gpu-2"])


def test_a_pool_without_gpus_is_cancelled_too_and_by_its_own_timeout(rig):
    replicas = serve("system-0", "system-1", "system-2", gpus=0, pdb={"minAvailable": 2})
    load_behind(rig, SYSTEM | {"count": 3}, workloads=[replicas], pools={"system": {"pdb_timeout": 600}})
    run = approved(rig).through("claim_turn")
    budget = "/apis/policy/v1/namespaces/ml/poddisruptionbudgets/serve"
    rig.box.kube.patch(budget, {"spec": {"minAvailable": 3}})
    wait_for(lambda: rig.box.kube.get(budget)["status"]["disruptionsAllowed"] == 0)
    run.until_waiting("await_operation")
    wait_for(rig.cordoned, 30, "GKE's cordon")
    run.poll()
    rig.advance(timedelta(minutes=6))
    rig.box.intercept(is_cancellation, status=503, forward=True)  # the reply is lost
    assert (run.poll().states["await_operation"], cancellations(rig)) == ("deferred", [503, 400])

    rig.box.kube.patch(budget, {"spec": {"minAvailable": 2}})
    assert run.finish().code("judge_step") == Code.ROLLOUT_STOPPED
    assert sorted(versions(rig).values()) == [OLD, OLD, MINOR]
    rig.assert_clean()


def test_a_cancellation_that_is_refused_raises_the_alert_and_the_run_goes_on_following_gke(rig):
    run = stuck(rig, PAIR | CLEAR, serve("gpu-0", "gpu-1", **ONE_STAYS), pools=BAD_FIRST_NODE)
    rig.box.intercept(is_cancellation, status=403, times=None)
    rig.advance(0.6 * HOUR)
    assert (run.poll().states["await_operation"], reasons(rig)) == ("deferred", ["UpgradeBlocked"])
    assert cancellations(rig) == [403]
