"""A job that Kueue manages stops alone, and gets its quota and its nodes back first.

With CONTROLLER_ASSETS these run against the real Kueue.
"""

from datetime import timedelta

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection, path_of
from pitstop_sandbox.simulator.queues import SUB_BLOCK
from tests.rig import kueue
from tests.rig.faults import REBOOTS_SAFELY, incident, reasons
from tests.rig.kueue import await_quota, has_quota, holds, quota
from tests.rig.scenarios import CLEAR, LINGERING

THREE = ["gpu-0", "gpu-1", "gpu-2"]
NODES = [{"name": "gpu-0"}, {"name": "gpu-1"} | CLEAR, {"name": "gpu-2"} | CLEAR]
OTHER = {"name": "other", "pool": "other"} | CLEAR
SPARE = {"name": "spare"} | CLEAR
TRAIN = {"name": "train", "nodes": THREE, "queue": "q"}
ROAMING = TRAIN | {"pinned": False}
SHARED = {"gpus": 24, "cohort": "all"}


def waiting(name="backlog", nodes=("gpu-1",), **more):
    return {"name": name, "nodes": list(nodes), "waits": True, "queue": "q", "pinned": False} | more


def stopped(rig):
    """A run whose job is stopped, for a maintenance that lasts until `finished` is called."""
    run = rig.batch("gpu-0").until_waiting("await_restart")
    await_quota(rig, "train", held=False)
    return run


def finished(rig, run):
    rig.end_maintenance("gpu-0")
    assert run.finish().state == "success"
    rig.await_pods("train", 3)
    rig.patrol()
    assert rig.box.referee.interruptions == {"train": 1}
    rig.assert_clean()


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        ("Job", "v1beta2"),
        pytest.param("Job", "v1beta1", marks=pytest.mark.soak),
        pytest.param("JobSet", "v1beta2", marks=pytest.mark.soak),
        pytest.param("RayJob", "v1beta2", marks=pytest.mark.soak),
    ],
)
def test_a_neighbour_is_admitted_during_the_stop_and_the_backlog_gets_none_of_its_quota(rig, kind, version):
    if (kind, version) != ("Job", "v1beta2"):
        kueue.stand_in_only(rig.box)
    backlog = waiting(nodes=THREE[1:], priority=100)
    rig.load(
        *NODES,
        OTHER,
        workloads=[TRAIN | {"kind": kind}, backlog],
        queues={"q": 32},
        kueue_version=version,
        timing=LINGERING,
    )
    run = stopped(rig)
    rig.box.add_workload({"name": "neighbour", "nodes": ["other"], "queue": "q"})
    assert (quota(rig), has_quota(rig, "backlog")) == ([8], False)
    finished(rig, run)
    assert (quota(rig), has_quota(rig, "backlog"), holds(rig), rig.alerts()) == ([32], False, 0, [])
    assert kueue.workload(rig, "train")["spec"]["priority"] == 0


@pytest.mark.parametrize("lending", [None, 16])
@pytest.mark.soak
def test_the_cohort_cannot_borrow_its_quota(rig, lending):
    queues = {"q": SHARED | {"lending_limit": lending}, "poor": SHARED | {"gpus": 0}}
    rig.load(
        *NODES,
        OTHER,
        workloads=[TRAIN, waiting(nodes=["other"], queue="poor", priority=100)],
        queues=queues,
        timing=LINGERING,
    )
    run = stopped(rig)
    assert quota(rig) == [0]  # with no lending limit, which may not exceed that
    finished(rig, run)
    assert (quota(rig), has_quota(rig, "backlog")) == ([24, 16][: 1 + bool(lending)], False)


@pytest.mark.soak
def test_in_a_queue_that_preempts_its_return_costs_no_neighbour_its_place(rig):
    neighbour = {"name": "neighbour", "nodes": ["other"], "queue": "q"}
    jobs = [neighbour, TRAIN | {"priority": 50}, waiting(nodes=THREE[1:], priority=40)]
    rig.load(*NODES, OTHER, workloads=jobs, queues={"q": {"gpus": 32, "preempts": True}}, timing=LINGERING)
    (before,) = rig.pods("neighbour")
    finished(rig, stopped(rig))
    assert [pod["metadata"]["uid"] for pod in rig.pods("neighbour")] == [before["metadata"]["uid"]]
    assert (holds(rig), has_quota(rig, "backlog"), kueue.workload(rig, "train")["spec"]["priority"]) == (
        1,
        False,
        50,
    )


@pytest.mark.soak
def test_kueue_itself_preempts_and_reclaims_as_the_stand_in_does(rig):
    queues = {"q": SHARED | {"gpus": 16, "preempts": True}, "poor": SHARED | {"gpus": 0}}
    jobs = [
        {"name": "low", "nodes": ["gpu-0"], "queue": "q"},
        {"name": "borrower", "nodes": ["gpu-1"], "queue": "poor"},
    ]
    rig.load(*NODES, workloads=jobs, queues=queues)
    for name, victim in (("first", "borrower"), ("second", "low")):
        rig.box.add_workload(waiting(name, priority=10))
        await_quota(rig, name)
        assert [has_quota(rig, each) for each in (victim, "low")] == [False, victim != "low"]


@pytest.mark.soak
def test_it_is_swapped_onto_a_spare_ahead_of_the_backlog(rig):
    rig.load(*NODES, SPARE, workloads=[ROAMING, waiting(priority=100)], queues={"q": 24}, timing=LINGERING)
    run = rig.batch("gpu-0").until_waiting("await_restart")
    rig.scheduler.drive(lambda: [run], lambda: len(rig.pods("train")) == 3, "the job to run")
    assert (rig.nodes_of("train"), quota(rig)) == ({"gpu-1", "gpu-2", "spare"}, [24])
    finished(rig, run)
    assert not has_quota(rig, "backlog")


@pytest.mark.parametrize(("rack", "moves"), [("a", True), ("b", False)])
@pytest.mark.soak
def test_topology_aware_scheduling_gives_it_a_spare_only_in_its_own_domain(rig, rack, moves):
    nodes = [*(each | {"sub_block": "a"} for each in NODES), SPARE | {"sub_block": rack}]
    jobs = [{"name": "first", "nodes": ["spare"]}, ROAMING | {"topology": SUB_BLOCK}, waiting(priority=100)]
    rig.load(*nodes, workloads=jobs, queues={"q": 24}, topology_aware=True, timing=LINGERING)
    rig.box.kube.delete(f"{collection('Job', 'ml')}/first")
    wait_for(lambda: not rig.box.kube.pods("spare"), 30, "the spare to be free")
    run = rig.batch("gpu-0").until_waiting("await_restart")
    if moves:
        rig.scheduler.drive(lambda: [run], lambda: len(rig.pods("train")) == 3, "the job to run")
    finished(rig, run)
    assert (rig.nodes_of("train"), has_quota(rig, "backlog")) == (
        {"spare" if moves else "gpu-0", *THREE[1:]},
        False,
    )


@pytest.mark.soak
def test_a_stop_that_outlasts_wait_for_pods_ready_costs_it_nothing(rig):
    """The neighbour never runs, so its eviction shows that the time is up."""
    stuck = waiting("stuck", ["gpu-0"], pinned=True)
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 32}, wait_for_pods_ready=5, timing=LINGERING)
    run = stopped(rig)
    rig.box.add_workload(stuck)
    await_quota(rig, "stuck")
    await_quota(rig, "stuck", held=False)
    finished(rig, run)


@pytest.mark.soak
def test_a_job_that_is_placed_and_not_ready_raises_an_alert(rig):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 24})
    run = rig.batch("gpu-0").through("verify_health")
    rig.box.cloud.vm("gpu-1").pods_get_ready = False
    run.until_waiting("hand_back")
    rig.await_pods("train", 3)
    rig.advance(timedelta(minutes=15))
    run.finish()
    rig.patrol()
    assert (reasons(rig), kueue.workload(rig, "train")["spec"]["priority"]) == (["JobNotRunning"], 0)


@pytest.mark.parametrize(("gpus", "alerts"), [(24, []), (40, ["QuotaNotKept"])])
@pytest.mark.soak
def test_a_quota_that_somebody_sets_meanwhile_is_left_as_they_set_it(rig, gpus, alerts):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 24}, timing=LINGERING)
    run = stopped(rig)
    kueue.set_quota(rig, gpus)
    finished(rig, run)
    assert (quota(rig), reasons(rig)) == ([gpus], alerts)


@pytest.mark.soak
def test_a_queue_that_may_not_be_changed_holds_nothing_up(rig):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 24}, timing=LINGERING)
    rig.box.intercept(
        lambda request: request.is_write and "/clusterqueues/" in request.path, status=403, times=None
    )
    finished(rig, stopped(rig))
    assert reasons(rig) == ["QuotaNotKept"]


@pytest.mark.soak
def test_two_jobs_of_one_queue_stop_and_come_back_each_in_its_own_time(rig):
    jobs = [
        {"name": name, "nodes": [node], "queue": "q"} for name, node in (("one", "gpu-0"), ("two", "gpu-1"))
    ]
    rig.load({"name": "gpu", "count": 2}, workloads=jobs, queues={"q": 16}, timing=LINGERING)
    first, second = (rig.batch(name).until_waiting("await_restart") for name in THREE[:2])
    assert quota(rig) == [0]
    rig.end_maintenance("gpu-0")
    first.finish()
    rig.await_pods("one", 1)
    assert (quota(rig), rig.pods("two")) == ([8], [])
    rig.end_maintenance("gpu-1")
    second.finish()
    rig.await_pods("two", 1)
    rig.assert_clean()


@pytest.mark.soak
def test_a_queue_that_a_person_has_held_stays_held(rig):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": {"gpus": 24, "preempts": True}})
    rig.box.kube.patch(kueue.queue_path(rig), {"spec": {"stopPolicy": "Hold"}})
    run = rig.batch("gpu-0").until_waiting("hand_back")
    rig.advance(timedelta(minutes=15))
    run.finish()
    assert (rig.box.kube.get(kueue.queue_path(rig))["spec"]["stopPolicy"], quota(rig)) == ("Hold", [24])
    rig.assert_clean()


@pytest.mark.parametrize("lost", ["ledger", "run"])
@pytest.mark.soak
def test_the_patrol_gives_back_the_quota_of_a_run_that_is_gone(rig, lost):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 24})
    rig.batch("gpu-0").through("drain_nodes").delete()
    if lost == "ledger":
        rig.box.kube.delete("/api/v1/namespaces/pitstop/configmaps/ledger")
    rig.patrol()
    rig.await_pods("train", 3)
    rig.assert_clean()


def test_nothing_is_kept_for_a_copy_that_multikueue_will_take_back(rig):
    rig.load(*NODES, workloads=[TRAIN], queues={"q": 24}, timing=LINGERING)
    origin = {"metadata": {"labels": {"kueue.x-k8s.io/multikueue-origin": "manager"}}}
    rig.box.kube.patch(path_of("Workload", kueue.workload(rig, "train")), origin)
    run = stopped(rig)
    assert (quota(rig), "pitstop/reserved" in rig.taints("gpu-1")) == ([24], False)
    rig.box.kube.delete(f"{collection('Job', 'ml')}/train")
    rig.end_maintenance("gpu-0")
    assert (run.finish().state, rig.alerts()) == ("success", [])
    rig.assert_clean()


@pytest.mark.soak
def test_after_a_fault_it_keeps_its_quota_too(rig):
    nodes = [each | CLEAR for each in NODES]
    rig.load(
        *nodes, SPARE, workloads=[ROAMING, waiting(priority=100)], queues={"q": 24}, version=REBOOTS_SAFELY
    )
    run = incident(rig, "gpu-0", xid=48).through("restart_jobs")
    rig.await_pods("train", 3)
    run.finish()
    assert (rig.nodes_of("train"), has_quota(rig, "backlog")) == ({"gpu-1", "gpu-2", "spare"}, False)
    rig.assert_clean()
