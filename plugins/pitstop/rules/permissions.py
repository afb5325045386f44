"""Everything that Pitstop asks of Kubernetes and of Google Cloud. Tests hold the shipped roles to these."""

from typing import NamedTuple

from pitstop.model.annotations import NAMESPACE
from pitstop.model.workload_kinds import KINDS, VOLCANO_BUS, Switch


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {'.'.join(filter(None, [self.resource, self.group]))}{where}"


GRACEFUL_TERMINATION = Right("get", "", "configmaps", "kube-system", "gke-disruption-handling")
_SUSPENDED = [(each.group, each.plural) for each in KINDS if isinstance(each.way, Switch)]
_CHANGED = [("", "nodes"), ("", "pods"), *_SUSPENDED]

RBAC_TO_READ = [
    *(Right(verb, *each) for each in _CHANGED for verb in ("get", "list")),
    *(Right("list", each.group, each.plural) for each in KINDS if not isinstance(each.way, Switch)),
    *(Right("watch", "", each) for each in ("nodes", "pods")),
    *(Right(verb, "", "events") for verb in ("list", "watch")),
    Right("list", "", "persistentvolumes"),
    Right("list", "policy", "poddisruptionbudgets"),
    *(Right("list", "resource.k8s.io", each) for each in ("resourceslices", "resourceclaims")),
    Right("get", "", "configmaps", NAMESPACE),
    GRACEFUL_TERMINATION,
]
RBAC_TO_ACT = [
    *(Right("patch", *each) for each in _CHANGED),
    Right("create", "", "pods/eviction"),
    Right("create", "", "events"),
    *(Right(verb, VOLCANO_BUS, "commands") for verb in ("create", "delete")),
    *(Right(verb, "", "configmaps", NAMESPACE) for verb in ("create", "update", "deletecollection")),
]
RBAC_FOR_HEALTH_CHECKS = [
    Right("get", "batch", "cronjobs", NAMESPACE),
    Right("create", "batch", "jobs", NAMESPACE),
]

OF_RESERVATIONS = ("compute.reservation", "compute.zoneOperations")  # these belong in the owner's project
# Each with what it is for.
IAM_TO_READ = {
    "container.clusters.get": "the control plane's address, versions and the maintenance policy",
    "container.clusters.connect": "the DNS endpoint",
    "container.clusters.list": "the versions on offer",
    "container.operations.get": "following a change to the cluster",
    "container.operations.list": "what GKE is busy with",
    "compute.instances.get": "proof of a restart",
    "compute.instances.list": "pending maintenance",
    "compute.reservations.get": "a reservation's mode and scheduling, which are otherwise inferred",
    "compute.reservationBlocks.list": "finding a sub-block that its VMs do not name",
    "compute.reservationSubBlocks.list": "finding a sub-block that its VMs do not name",
    "compute.reservationSubBlocks.get": "checking that an A4X sub-block holds only this cluster's VMs",
    "logging.logEntries.list": "Xid lines, host errors and stragglers",
    "monitoring.timeSeries.list": "predicted failures, and activity from Google's managed Prometheus",
}
IAM_TO_ACT = {
    "container.clusters.update": "exclusions, upgrades, and cancelling one that is stuck",
    "compute.instances.start": "starting a VM after its repair",
    "compute.instances.reset": "faults.reset",
    "compute.reservationBlocks.performMaintenance": "maintenance.unused_hosts",
    "compute.reservationSubBlocks.performMaintenance": "maintenance of A4X",
    "compute.reservationSubBlocks.reportFaulty": "the report of a whole sub-block",
    "compute.zoneOperations.get": "why a call or a report failed",
}
# It allows far more than a report, so it has a role of its own, for those who want TPU hosts reported.
REPORT_TPU_HOST = "compute.instances.update"
