"""What Kueue shows, whether it is the stand-in or the real one."""

import pytest

from pitstop_sandbox import wait_for
from pitstop_sandbox.cluster.kube import collection
from pitstop_sandbox.cluster.objects import has_condition, owner_of
from pitstop_sandbox.simulator.queues import quota_of


def stand_in_only(box):
    if "Workload" in box.real_kinds:
        pytest.skip("the real Kueue is set up only for Jobs, in its stored API version")


def workload(rig, job):
    found = rig.box.kube.list(collection("Workload", "ml", rig.box.cloud.scenario.kueue_version))
    return next((each for each in found if owner_of(each)["name"] == job), None)


def queue_path(rig, name="q"):
    return f"{collection('ClusterQueue', None, rig.box.cloud.scenario.kueue_version)}/{name}"


def quota(rig, name="q"):
    """Its nominal quota, and its lending limit if it has one."""
    found = quota_of(rig.box.kube.get(queue_path(rig, name)))
    return [int(found[key]) for key in ("nominalQuota", "lendingLimit") if key in found]


def set_quota(rig, gpus):
    groups = rig.box.kube.get(queue_path(rig))["spec"]["resourceGroups"]
    groups[0]["flavors"][0]["resources"][0]["nominalQuota"] = str(gpus)
    rig.box.kube.patch(queue_path(rig), {"spec": {"resourceGroups": groups}})


def has_quota(rig, job):
    return bool((found := workload(rig, job)) and has_condition(found, "QuotaReserved"))


def await_quota(rig, job, held=True):
    wait_for(lambda: has_quota(rig, job) == held, 30, f"{job} to {'get' if held else 'lose'} its quota")


def holds(rig):
    """How often Pitstop has put a queue on Hold."""
    patches = (each.body for each in rig.writes() if "/clusterqueues/" in each.path)
    return sum(each.get("spec", {}).get("stopPolicy") == "Hold" for each in patches)
