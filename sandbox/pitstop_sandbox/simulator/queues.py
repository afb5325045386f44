"""A scenario's ClusterQueues, in the form that both Kueue and its stand-in read."""

from pitstop_sandbox.cluster.kube import Json, typed
from pitstop_sandbox.scenario import Queue
from pitstop_sandbox.simulator.nodes import GPU

FLAVOR = "gpu"
SUB_BLOCK = "cloud.google.com/gce-topology-subblock"


def cluster_queue(name: str, queue: Queue, version: str) -> Json:
    quota = {"name": GPU, "nominalQuota": str(queue.gpus)}
    quota |= {} if queue.lending_limit is None else {"lendingLimit": str(queue.lending_limit)}
    spec: Json = {
        "stopPolicy": "None",
        "namespaceSelector": {},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [{"name": FLAVOR, "resources": [quota]}]}],
    }
    if queue.cohort:
        spec["cohort" if version == "v1beta1" else "cohortName"] = queue.cohort
    if queue.preempts:
        reclaims = "Any" if queue.cohort else "Never"
        spec["preemption"] = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": reclaims}
    return typed("ClusterQueue", version) | {"metadata": {"name": name}, "spec": spec}


def quota_of(queue: Json) -> Json:
    return dict(queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0])


def nominal(queue: Json) -> int:
    return int(quota_of(queue)["nominalQuota"])


def cohort_of(queue: Json) -> str | None:
    return str(queue["spec"].get("cohortName") or queue["spec"].get("cohort") or "") or None
