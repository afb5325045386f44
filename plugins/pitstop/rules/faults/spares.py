"""Which healthy nodes have room for what a job had on a faulty one, and which can be a check's peer."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from pitstop.model import gke
from pitstop.model.annotations import STANDBY_TAINT
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.nodes import Node
from pitstop.model.selectors import Selector
from pitstop.model.workload_kinds import Stop
from pitstop.rules.drain import stopping
from pitstop.rules.drain.spares import admits, blocking_taints, is_sound
from pitstop.rules.policy import Policy
from pitstop.state.operation_types import OperationType


class FreeCapacity:
    """The GPUs that are free on nodes in good order. It shrinks as jobs are given their spares."""

    def __init__(self, fleet: Fleet, claimed: Collection[str], policy: Policy, now: datetime) -> None:
        self._fleet = fleet
        self._policy = policy
        self._used: defaultdict[str, float] = defaultdict(float)
        for pod in fleet.pods:
            self._used[pod.node] += fleet.gpus_of([pod])
        usable = (
            node
            for node in fleet.nodes.values()
            if is_sound(node, policy) and node.name not in claimed and node.reserved_for is None
            if not node.falls_due_within(policy.last_call_lead, now)
        )
        # Pending maintenance would stop the job again, and a standby is for when nothing else is free.
        self._nodes = sorted(
            usable, key=lambda each: (bool(each.event), STANDBY_TAINT in each.taints, each.name)
        )

    def take(self, workload: Workload, faulty: str) -> tuple[str, ...] | None:
        """The spares for its pods that cannot go back to their nodes; None if there are too few."""
        fleet = self._fleet
        used = self._used.copy()
        spares = set()
        whole = stopping.stops_whole(workload, self._policy)
        if whole and fleet.nodes[faulty].slice:
            return self._take_slice(workload, fleet.nodes[faulty])
        for pod in (each for each in workload.pods if each.gpus and each.node in fleet.nodes):
            home, gpus = fleet.nodes[pod.node], fleet.gpus_of([pod])
            if pod.node == faulty or (whole and home.out):
                free = (node for node in self._nodes if node.gpus - used[node.name] >= gpus)
                spare = next((node for node in free if self._suits(node, home, workload)), None)
                if spare is None:
                    return None
                used[spare.name] += gpus
                spares.add(spare.name)
        self._used = used
        return tuple(sorted(spares))

    def _take_slice(self, workload: Workload, home: Node) -> tuple[str, ...] | None:
        """Nothing stands in for a host of a slice but a whole other slice of the same shape."""
        free = {node.name for node in self._nodes if not self._used[node.name]}
        suspends = stopping.how_to_stop(workload, self._policy) is Stop.SUSPEND

        def suits(node: Node) -> bool:
            alike = node.machine_type == home.machine_type and node.slice_size == home.slice_size
            alike = alike and node.labels[gke.TPU_TOPOLOGY] == home.labels[gke.TPU_TOPOLOGY]
            terms = workload.controller.placement if suspends and workload.controller else [Selector()]
            admitted = any(term.matches(node.labels) for term in terms) and blocking_taints(
                node
            ) <= blocking_taints(home)
            return alike and admitted and node.name in free

        for hosts in sorted(
            self._fleet.slices.values(), key=lambda each: (bool(each[0].event), each[0].pool)
        ):
            allowed = not self._policy.dry_run(OperationType.RESTART, hosts[0].pools)
            if allowed and len(hosts) == home.slice_size and all(map(suits, hosts)):
                self._used.update({host.name: host.gpus for host in hosts})
                return tuple(sorted(host.name for host in hosts))
        return None

    def take_along(self, workload: Workload, faulty: str) -> dict[str, str]:
        """A clean spare, where one is left, for each of its other nodes that has maintenance pending."""
        fleet, spares = self._fleet, {}
        for home in (fleet.nodes[name] for name in sorted(workload.nodes - {faulty}) if name in fleet.nodes):
            free = (
                node
                for node in (self._nodes if home.event and not home.out else ())
                if not (node.event or self._used[node.name] or STANDBY_TAINT in node.taints)
            )
            if spare := next((node for node in free if self._suits(node, home, workload)), None):
                self._used[spare.name] = spare.gpus
                spares[home.name] = spare.name
        return spares

    def _suits(self, node: Node, home: Node, workload: Workload) -> bool:
        if blocking_taints(node) - blocking_taints(home) - {STANDBY_TAINT}:
            return False
        same_pool = node.pool == home.pool
        if stopping.how_to_stop(workload, self._policy) is not Stop.SUSPEND or workload.controller is None:
            return same_pool
        if not workload.controller.placement:  # it goes by topology, in a way that is not read
            return same_pool and _same_sub_block(node, home)
        spans = any(
            self._fleet.nodes[each].pool == node.pool for each in workload.nodes & self._fleet.nodes.keys()
        )
        alike = spans and node.machine_type == home.machine_type and not self._policy.goes_down_together(home)
        return (same_pool or alike) and admits(workload.controller, node, home)


def peers(node: Node, others: Iterable[Node], policy: Policy) -> list[Node]:
    """Those that a check of this node may run against if they are idle, nearest first."""
    found = (
        each
        for each in others
        if each.pool == node.pool and each.name != node.name and is_sound(each, policy)
    )
    return sorted(found, key=lambda each: (not _same_sub_block(each, node), STANDBY_TAINT not in each.taints))


def _same_sub_block(one: Node, other: Node) -> bool:
    return one.labels.get(gke.SUB_BLOCK_ID) == other.labels.get(gke.SUB_BLOCK_ID)
