"""What Pitstop reads of each kind of workload, and how it stops it."""

from dataclasses import replace

import pytest
import yaml

from pitstop.clients.kubernetes import workload_objects
from pitstop.model import gke
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.workload_kinds import (
    JOB_SET,
    KNOWN,
    KUEUE_WORKLOAD,
    LEADER_WORKER_SET,
    RAY_JOB,
    WORKER_INDEX,
    Stop,
)
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.rules.drain import losses, stopping
from tests.conftest import ROOT
from tests.rig.fleets import fleet, node, settings

POLICY = settings().policy
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SERVICE = "RayService.ray.io"


def read(kind, spec, **status):
    return workload_objects.controller(
        {"metadata": {"name": "a", "namespace": "ml"}, "spec": spec, "status": status}, kind, KNOWN
    )


def template(gpus=8, **spec):
    return {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": gpus}}}], **spec}}


def job_set(*jobs, **spec):
    parts = [
        {"replicas": replicas, "template": {"spec": {"parallelism": 4, "template": pod}}}
        for replicas, pod in jobs
    ]
    return {"replicatedJobs": parts, **spec}


def running(found, *others, **pod):
    pods = (Pod("ml", "a-0", "gpu", owner=found.ref, gpus=8, **pod),)
    cluster = Fleet({"gpu": node("gpu")}, pods, {each.ref: each for each in (found, *others)})
    return cluster, *cluster.workloads.values()


def test_topology_is_read_from_job_templates_and_pod_templates():
    documents = yaml.safe_load_all((ROOT / "include/workloads/jobset-kueue.yaml").read_text())
    spec = next(each for each in documents if each["kind"] == "JobSet")["spec"]
    job = spec["replicatedJobs"][0]["template"]
    job["metadata"] = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"}}
    job["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-required-topology": "block"}
    }
    assert read(JOB_SET, spec).topology == ("block", "pool")


@pytest.mark.parametrize(
    ("spec", "keys"),
    [
        ({"affinity": {"podAffinity": {PREFERRED: [{"podAffinityTerm": {"topologyKey": "rack"}}]}}}, ()),
        ({"affinity": {"podAffinity": {REQUIRED: [{"topologyKey": "rack"}]}}}, ("rack",)),
        ({"topologySpreadConstraints": [{"topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway"}]}, ()),
        (
            {"topologySpreadConstraints": [{"topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}]},
            ("rack",),
        ),
    ],
)
def test_only_a_hard_rule_narrows_a_jobs_spares(spec, keys):
    found = read("Job", {"template": template(**spec)})
    assert (found.topology, found.placement[0].matches({})) == (keys, True)


def test_a_pod_that_names_its_node_has_no_other_and_templates_that_disagree_stay_in_their_sub_block():
    (term,) = read("Job", {"template": template(nodeName="gpu")}).placement
    assert [term.matches({gke.HOSTNAME: name}) for name in ("gpu", "other")] == [True, False]
    mixed = job_set((1, template()), (1, template(nodeSelector={"a": "b"})))
    assert read(JOB_SET, mixed).topology == (gke.SUB_BLOCK_ID,)


def test_a_jobs_size_is_that_of_its_ranks():
    assert read(JOB_SET, job_set((3, template()), (1, template(0)))).size == 12
    assert read("Job", {"parallelism": 4, "completions": 5, "template": template()}, succeeded=3).size == 2


def test_a_train_job_is_placed_as_its_job_set_is():
    top = read("TrainJob.trainer.kubeflow.org", {"trainer": {"numNodes": 4}})
    child = replace(read(JOB_SET, job_set((1, template(nodeSelector={"a": "b"})))), owner=top.ref)
    _, workload = running(child, top)
    assert (workload.ref, workload.template) == (top.ref, child)


def test_the_job_of_a_ray_cron_job_is_the_top():
    job = replace(
        read(RAY_JOB, {"shutdownAfterJobFinishes": True}), owner=Ref("RayCronJob.ray.io", "ml", "nightly")
    )
    assert stopping.how_to_stop(running(job)[1], POLICY) is Stop.SUSPEND


@pytest.mark.parametrize(
    ("found", "stop"),
    [
        (read(LEADER_WORKER_SET, {"leaderWorkerTemplate": {}}), Stop.GROUP),
        (read(LEADER_WORKER_SET, {"leaderWorkerTemplate": {"restartPolicy": "None"}}), Stop.EVICT),
        (read(RAY_JOB, {"shutdownAfterJobFinishes": True}), Stop.SUSPEND),
        (read(RAY_JOB, {"shutdownAfterJobFinishes": True}, jobDeploymentStatus="Waiting"), None),
        (read(SERVICE, {}), Stop.EVICT),
    ],
)
def test_a_workload_is_stopped_no_more_than_its_controller_would(found, stop):
    way = stopping.how_to_stop(Workload(found.ref, (Pod("ml", "a", "b"),), (found,)), POLICY)
    assert (way if isinstance(way, Stop) else None) is stop


@pytest.mark.parametrize(
    ("found", "role", "when_planned", "when_broken"),
    [
        (read(SERVICE, {}), "worker", False, False),
        (read(SERVICE, {}), "head", True, True),
        (read("RayCluster.ray.io", {}), "worker", True, False),
        (read("RayCluster.ray.io", {}), "head", True, True),
        (read(RAY_JOB, {"shutdownAfterJobFinishes": True}), "head", False, False),
        (read(JOB_SET, job_set((1, template()), (1, template(0)))), "", False, False),
        (read(JOB_SET, job_set((2, template()))), "", True, False),
        (
            read(JOB_SET, job_set((2, template()), failurePolicy={"maxRestarts": 3}), restarts=2),
            "",
            False,
            False,
        ),
        (
            read(JOB_SET, job_set((2, template()), failurePolicy={"maxRestarts": 3}), restarts=3),
            "",
            True,
            False,
        ),
    ],
)
def test_which_stops_need_consent(found, role, when_planned, when_broken):
    cluster, workload = running(found, labels={"ray.io/node-type": role})
    lost = [losses.of_workload(cluster, workload, ["gpu"], POLICY, broken=each) for each in (False, True)]
    assert list(map(bool, lost)) == [when_planned, when_broken]


def test_an_elastic_job_is_not_stopped_while_it_has_two_workloads():
    job = read("Job", {"template": template()})
    slices = [Controller(Ref(KUEUE_WORKLOAD, "ml", name), owner=job.ref) for name in "ab"]
    ways = [stopping.how_to_stop(running(job, *some)[1], POLICY) for some in (slices[:1], slices)]
    assert [way is Stop.SUSPEND for way in ways] == [True, False]


@pytest.mark.parametrize(("labels", "waits"), [({}, False), ({"kueue.x-k8s.io/queue-name": "q"}, True)])
def test_a_free_node_is_no_room_for_a_last_replica_that_would_join_kueues_backlog(labels, waits):
    cluster = fleet(node("a"), node("b"), jobs={"serve": ["a"]}, kind="Deployment", labels=labels)
    assert bool(losses.service_without_room(cluster, ["a"], POLICY)) is waits


def test_of_a_group_one_worker_is_evicted():
    leader, *workers = (Pod("ml", f"a-{index}", "gpu", labels={WORKER_INDEX: index}) for index in "012")
    assert [stopping.first_to_evict(pods) for pods in ([leader, *workers], [leader])] == [
        workers[:1],
        [leader],
    ]


@pytest.mark.parametrize(
    ("states", "drained"),
    [
        (["Idle"], False),
        (["Down"], True),
        (["Idle", "NotResponding"], True),
        (["Allocated", "NotResponding"], False),
    ],
)
def test_a_slurm_node_that_slinky_will_not_drain_is_not_waited_for(states, drained):
    conditions = [{"type": f"SlurmNodeState{each}", "status": "True"} for each in states]
    raw = {"metadata": {"name": "a"}, "status": {"phase": "Running", "conditions": conditions}}
    assert workload_objects.pod(raw, workload_objects.self_drains(KNOWN)).drained is drained
