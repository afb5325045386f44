"""GPUs, disruption budgets and batches, counted as Kubernetes counts them."""

from dataclasses import replace
from datetime import timedelta

import pytest

from pitstop.clients.kubernetes import dra_objects, objects, workload_objects
from pitstop.model import gke
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.rules.drain import stopping
from pitstop.rules.planning.planner import plan_window
from tests.rig.fleets import MONDAY_NIGHT, fleet, node, plan, settings, taken

DRA = {gke.NO_DEVICE_PLUGIN: "true", "nvidia.com/gpu.present": "true"}


def a3(labels, units=None):
    metadata = {"name": "gpu", "labels": {gke.MACHINE_TYPE: "a3-highgpu-8g"} | labels}
    resources = {} if units is None else {gke.GPU: str(units)}
    ready = [{"type": "Ready", "status": "True"}]
    return objects.node({"metadata": metadata, "status": {"capacity": resources, "conditions": ready}})


def pod(spec=None, status=None, **metadata):
    owner = {"kind": "ReplicaSet", "name": "web", "controller": True}
    metadata = {"name": "web-1", "namespace": "ml", "ownerReferences": [owner]} | metadata
    return workload_objects.pod(
        {"metadata": metadata, "spec": {"nodeName": "gpu"} | (spec or {}), "status": status}
    )


def container(gpus, **more):
    return {"resources": {"limits": {gke.GPU: gpus}}} | more


def resource_slice(name, gpus, generation=1, driver="gpu.nvidia.com", kind="gpu"):
    devices = [{"attributes": {"type": {"string": kind}}}] * gpus
    spec = {"driver": driver, "nodeName": "gpu", "pool": {"name": "gpu", "generation": generation}}
    return dra_objects.resource_slice({"metadata": {"name": name}, "spec": spec | {"devices": devices}})


@pytest.mark.parametrize(
    ("labels", "per_gpu"),
    [
        ({gke.PARTITION_SIZE: "1g.10gb"}, 7),
        ({gke.PARTITION_SIZE: "1g.20gb"}, 4),
        ({gke.PARTITION_SIZE: "3g.40gb"}, 2),
        ({gke.SHARED_CLIENTS: "4"}, 4),
        ({gke.PARTITION_SIZE: "2g.20gb", gke.SHARED_CLIENTS: "2"}, 6),
    ],
)
def test_shared_gpus_count_whole_so_that_a_lost_one_shows(labels, per_gpu):
    whole, lame = a3(labels, 8 * per_gpu), a3(labels, 7 * per_gpu)
    assert (whole.gpus, whole.expected_gpus, whole.out, lame.gpus, lame.out) == (8, 8, False, 7, True)
    assert Fleet({"gpu": whole}).gpus_of([pod({"containers": [container(per_gpu)]})]) == 1


def mig(resources):
    """`whole` stands for GPUs that are not split."""
    return {gke.GPU if key == "whole" else f"nvidia.com/mig-{key}": str(n) for key, n in resources.items()}


BALANCED = {"nvidia.com/mig.config": "all-balanced"}


@pytest.mark.parametrize(
    ("labels", "capacity", "unhealthy", "gpus"),
    [
        ({}, {"1g.10gb": 56}, {}, 8),
        ({}, {"whole": 0, "3g.40gb": 16, "1g.10gb": 0}, {}, 8),
        ({}, {"1g.20gb": 32}, {}, 8),
        ({}, {"1g.10gb+me": 8}, {}, 8),
        ({}, {"whole": 7, "1g.10gb": 7}, {}, 8),
        ({}, {"whole": 6, "3g.40gb": 1, "4g.40gb": 1}, {}, 8),
        ({}, {"2g.20gb": 21, "1g.10gb": 7}, {}, 8),
        (BALANCED, {"1g.10gb": 16, "2g.20gb": 8, "3g.40gb": 8}, {}, 8),
        (DRA, {"1g.10gb": 56}, {}, 8),
        ({}, {"1g.10gb": 49}, {}, 7),
        ({}, {"whole": 4, "3g.40gb": 6}, {}, 7),
        ({}, {"whole": 6, "7g.80gb": 1}, {}, 7),
        (BALANCED, {"1g.10gb": 14, "2g.20gb": 7, "3g.40gb": 7}, {}, 7),
        ({}, {"1g.10gb": 56}, {"1g.10gb": 49}, 7),
        ({}, {"1g.10gb": 56}, {"1g.10gb": 55}, 7),
        ({}, {"whole": 4, "1g.10gb": 28}, {"whole": 3}, 7),
        ({}, {"1g.20gb": 32}, {"1g.20gb": 0}, 0),
    ],
)
def test_gpus_under_the_mixed_mig_strategy_count_whole(labels, capacity, unhealthy, gpus):
    ready = [{"type": "Ready", "status": "True"}]
    status = {"capacity": mig(capacity), "allocatable": mig(capacity | unhealthy), "conditions": ready}
    metadata = {"name": "gpu", "labels": {gke.MACHINE_TYPE: "a3-highgpu-8g"} | labels}
    (found,) = dra_objects.with_slices([objects.node({"metadata": metadata, "status": status})], [])
    assert (found.gpus, found.expected_gpus, found.out) == (gpus, 8, gpus < 8)


def test_a_pod_that_asks_for_mig_devices_uses_its_share_of_a_gpu():
    split = objects.node(
        {
            "metadata": {"name": "gpu", "labels": {gke.MACHINE_TYPE: "a3-highgpu-8g"}},
            "status": {"capacity": mig({"1g.10gb": 56})},
        }
    )
    user = pod({"containers": [{"resources": {"limits": mig({"whole": 0, "1g.10gb": 7})}}]})
    assert (user.gpus, Fleet({"gpu": split}).gpus_of([user])) == (7, 1)


def device(kind, gpu, **more):
    key = "parentUUID" if kind == "mig" else "uuid"
    return {"attributes": {"type": {"string": kind}, key: {"string": f"GPU-{gpu}"}}} | more


WHOLE = [device("gpu", n) for n in range(8)]
SPLIT = [device("mig", n) for n in range(8) for _ in range(7)]
LOST = [{"key": "gpu.nvidia.com/gpu-lost", "effect": "NoSchedule"}]


@pytest.mark.parametrize(
    ("devices", "gpus", "units"),
    [
        (SPLIT, 8, 7),
        (WHOLE[1:] + SPLIT[:7], 8, 1),
        (WHOLE + SPLIT, 8, 1),
        (SPLIT[7:], 7, 7),
        (WHOLE[2:] + SPLIT[:7], 7, 1),
        ([device("gpu", 0, taints=LOST), *WHOLE[1:]], 7, 1),
    ],
    ids=["all split", "one split", "split on demand", "one gone", "a whole one gone", "one lost"],
)
def test_a_mig_device_under_dra_stands_for_its_gpu(devices, gpus, units):
    spec = {"driver": "gpu.nvidia.com", "nodeName": "gpu", "pool": {"name": "gpu"}}
    slices = [
        dra_objects.resource_slice({"metadata": {"name": str(n)}, "spec": spec | {"devices": devices[n::2]}})
        for n in range(2)
    ]
    (counted,) = dra_objects.with_slices([a3(DRA)], slices)
    assert (counted.gpus, counted.out, counted.units_per_gpu) == (gpus, gpus < 8, units)


def test_a_claim_that_waits_for_a_mig_device_counts():
    requests = [{"exactly": {"deviceClassName": name}} for name in ("mig.nvidia.com", "mrdma.google.com")]
    raw = {"metadata": {"name": "waiting"}, "spec": {"devices": {"requests": requests}}}
    assert dra_objects.resource_claim(raw).gpus == 1


def test_only_the_newest_slices_of_the_gpu_driver_count():
    slices = [
        resource_slice("old", 8),
        resource_slice("a", 4, generation=2),
        resource_slice("b", 3, generation=2),
        resource_slice("partitions", 5, generation=2, kind="mig"),
        resource_slice("nics", 8, generation=2, driver="dra.net"),
    ]
    (counted,) = dra_objects.with_slices([a3(DRA)], list(filter(None, slices)))
    assert (counted.gpus, counted.out) == (7, True)


def test_the_no_plugin_label_alone_is_no_dra():
    reset, own_plugin = a3({gke.NO_DEVICE_PLUGIN: "true"}), a3(DRA, 8)
    assert [
        (each.gpus, each.gpus_counted) for each in dra_objects.with_slices([reset, own_plugin], None)
    ] == [(0, True), (8, True)]


def test_a_shared_claim_counts_once_and_other_devices_not_at_all():
    results = [{"driver": "gpu.nvidia.com"}] * 2 + [
        {"driver": "gpu.nvidia.com", "adminAccess": True},
        {"driver": "compute-domain.nvidia.com"},
    ]
    raw = {
        "metadata": {"name": "shared", "namespace": "ml"},
        "status": {"allocation": {"devices": {"results": results}}},
    }
    pods = [pod({"resourceClaims": [{"resourceClaimName": "shared"}]})] * 2
    assert [each.gpus for each in dra_objects.with_claims(pods, [dra_objects.resource_claim(raw)])] == [2, 0]


@pytest.mark.parametrize(
    ("init", "gpus"),
    [
        ([container(4, restartPolicy="Always")], 8),
        ([container(2)], 4),
        ([container(6)], 6),
        ([container(1, restartPolicy="Always"), container(6)], 7),
        ([container(6), container(1, restartPolicy="Always")], 6),
    ],
)
def test_a_pods_gpus_are_counted_as_the_scheduler_does(init, gpus):
    assert pod({"containers": [container(4)], "initContainers": init}).gpus == gpus


@pytest.mark.parametrize(
    ("phase", "policy", "healthy", "goes"),
    [
        ("Running", None, 1, False),
        ("Running", "IfHealthyBudget", 2, True),
        ("Running", "AlwaysAllow", 0, True),
        ("Pending", None, 0, True),
    ],
)
def test_an_unhealthy_pod_follows_its_budgets_policy(phase, policy, healthy, goes):
    crashing = pod(status={"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]})
    budget = workload_objects.disruption_budget(
        {
            "metadata": {"name": "web", "namespace": "ml"},
            "spec": {"selector": {}, "unhealthyPodEvictionPolicy": policy},
            "status": {"currentHealthy": healthy, "desiredHealthy": 2, "expectedPods": 3},
        }
    )
    cluster = replace(fleet(node("gpu", 0.5)), pods=(crashing,), budgets=(budget,))
    assert (stopping.eviction_refusal(cluster, crashing) is None, taken(plan(cluster))) == (
        goes,
        [["gpu"]] * goes,
    )


@pytest.mark.parametrize(
    ("namespace", "gpus", "idle"),
    [("kube-system", 0, True), ("gke-managed-cim", 0, True), ("kube-system", 1, False), ("ml", 0, False)],
)
def test_only_gkes_own_pods_leave_a_node_idle(namespace, gpus, idle):
    cluster = replace(
        fleet(node("gpu", 30)), pods=(pod({"containers": [container(gpus)]}, namespace=namespace),)
    )
    assert taken(plan(cluster)) == [["gpu"]] * idle


def test_the_cap_on_batches_is_named_when_it_is_the_cause():
    names = [f"gpu-{n}" for n in range(1100)]
    cluster = fleet(*(node(name, 0.5) for name in names), jobs={name: [name] for name in names})
    policy = settings(budget="100%").policy
    result = plan_window(
        cluster,
        policy,
        policy.calendar.window_at(MONDAY_NIGHT),
        MONDAY_NIGHT + timedelta(minutes=1),
        look_ahead=True,
    )
    causes = {*result.skipped.values(), *(why for _, why in result.forecast.at_risk.values())}
    assert (len(result.forecast.at_risk), {each.code for each in causes}) == (100, {Code.WINDOW_FULL})
