"""The floor of ready replicas that a serving pool keeps, where no PodDisruptionBudget need say so."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.workload_kinds import LEADER_WORKER_SET, Stop
from pitstop.model.workloads import Pod
from pitstop.rules.policy import Policy


class Replicas(NamedTuple):
    """Of one service. A group of a LeaderWorkerSet is one replica."""

    service: str
    ready: int
    wanted: int
    floor: int
    here: int  # the ready ones on the nodes that were asked about

    @property
    def to_spare(self) -> int:
        return max(0, self.ready - self.floor)

    @property
    def refusal(self) -> Reason:
        return Code.REPLICA_FLOOR.because(
            f"{self.service} has {self.ready} of its {self.wanted} replicas ready, and must keep {self.floor}"
        )


def replicas(fleet: Fleet, workload: Workload, nodes: Collection[str], policy: Policy) -> Replicas | None:
    """None unless it is a service, and the pool of one of these nodes has a floor."""
    if not (policy.pools or policy.later_pools) or workload.system:
        return None
    homes = {fleet.nodes[name].pool for name in workload.nodes.intersection(nodes) if name in fleet.nodes}
    floors = [entry.floor for pool in homes for entry in policy.entries_for(pool) if entry.floor]
    if not floors or policy.kinds.get(workload.ref.kind) not in (Stop.EVICT, Stop.GROUP):
        return None
    if workload.ref.kind == LEADER_WORKER_SET:
        up, wanted = groups_up(fleet, workload)
        ready, here = len(up), sum(not each.nodes.isdisjoint(nodes) for each in up)
    else:
        stated = workload.controller.replicas if workload.controller else None
        wanted = sum(not pod.ends_by for pod in workload.pods) if stated is None else stated
        serving = list(filter(serves, workload.pods))
        ready, here = len(serving), sum(pod.node in nodes for pod in serving)
    return Replicas(
        service_of(str(workload.ref)), ready, wanted, max(each.rounded_up(wanted) for each in floors), here
    )


def among(
    fleet: Fleet, workloads: Iterable[Workload], nodes: Collection[str], policy: Policy
) -> tuple[str, ...]:
    return tuple(
        sorted({found.service for each in workloads if (found := replicas(fleet, each, nodes, policy))})
    )


def serves(pod: Pod) -> bool:
    return pod.ready and not pod.ends_by


def service_of(workload: str) -> str:
    """Without the number of its group."""
    return "/".join(workload.split("/")[:3])


def groups_up(fleet: Fleet, group: Workload) -> tuple[list[Workload], int]:
    """The groups of its LeaderWorkerSet that are up, and how many should be."""
    name = group.ref.name.partition("/")[0]
    peers = [
        each
        for ref, each in fleet.workloads.items()
        if ref[:2] == group.ref[:2] and ref.name.partition("/")[0] == name
    ]
    size = max(len(each.pods) for each in peers)
    up = [each for each in peers if sum(map(serves, each.pods)) == size]
    return up, group.controllers[0].parallelism if group.controllers else len(peers)
