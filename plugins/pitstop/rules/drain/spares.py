"""Spares: the nodes that a job moves to, so that it need not wait for the maintenance of its own.

One whole node stands in for each that goes down.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pitstop.model import gke
from pitstop.model.annotations import PROBATION_TAINT, RESERVED_TAINT, STANDBY_TAINT
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.workloads import Controller
from pitstop.rules.drain import stopping
from pitstop.rules.policy import Policy

MAX_BARRED = 64  # those that are due first, as each costs two writes
# A node that is under maintenance will have lost these by the time that it is back.
_PASSING = gke.DISRUPTION_TAINTS | gke.STATE_TAINTS


class Job(NamedTuple):
    """One that could move, with the nodes that it runs on, or ran on until it was suspended."""

    controller: Controller
    nodes: frozenset[str]

    def homes(self, going: Collection[str]) -> list[str]:
        """Its nodes that go down."""
        return sorted(self.nodes.intersection(going))

    def can_move(self, going: Collection[str], replaced: Collection[str]) -> bool:
        homes = self.homes(going)
        return bool(homes) and all(name in replaced for name in homes)


def running_on(fleet: Fleet, nodes: Iterable[str], policy: Policy) -> list[Job]:
    return [
        Job(each.controller, frozenset(each.nodes))
        for each in fleet.workloads_on(nodes)
        if each.controller and stopping.keeps_its_place(each, policy)
    ]


def is_sound(node: Node, policy: Policy) -> bool:
    return policy.manages(node) and not (node.out or node.defect or PROBATION_TAINT in node.taints)


def blocking_taints(node: Node) -> set[str]:
    return {taint["key"] for taint in node.taint_specs if taint.get("effect") != "PreferNoSchedule"}


def admits(job: Controller, node: Node, home: Node) -> bool:
    """Whether the job's selectors and topology let a pod that ran on `home` run on `node`."""
    near = all(node.labels.get(key) == home.labels.get(key) for key in job.topology)
    return near and any(term.matches(node.labels) for term in job.placement)


def suits(node: Node, home: Node, job: Job, policy: Policy) -> bool:
    """Never for a node of an NVLink domain, which a node of another rack cannot join."""
    if (node.pool, node.machine_type) != (home.pool, home.machine_type) or policy.goes_down_together(home):
        return False
    passing = {RESERVED_TAINT, *(_PASSING if node.cordon else ())}
    return blocking_taints(node) - passing <= blocking_taints(home) and admits(job.controller, node, home)


def usable(fleet: Fleet, held: Collection[str], ours: Collection[str], policy: Policy) -> Iterator[Node]:
    """Nodes in good order that nobody else has spoken for. Standbys are kept for faults."""
    for node in fleet.nodes.values():
        kept = STANDBY_TAINT in node.taints or (node.reserved_for is not None and node.name not in ours)
        kept = kept or node.name in fleet.held_nodes
        if node.name not in held and not kept and is_sound(node, policy):
            yield node


def to_exclude(fleet: Fleet, kept: Collection[str], policy: Policy) -> tuple[str, ...]:
    """The free nodes with maintenance pending, in the pools of a job that is about to resume on `kept`.

    Its new pods tolerate nothing at first, so they would go to one of these, and be stopped again.
    """
    pools = {fleet.nodes[name].pool for name in kept if name in fleet.nodes}
    due = [
        (node.event.start, node.name)
        for node in usable(fleet, kept, (), policy)
        if node.event and node.pool in pools and fleet.is_vacant(node.name)
    ]
    return tuple(name for _, name in sorted(due)[:MAX_BARRED])


def match(
    fleet: Fleet,
    jobs: Iterable[Job],
    going: Collection[str],
    offered: list[Node],
    policy: Policy,
) -> dict[str, str]:
    """The spare for each node that goes down: for all of a job's, or for none. `offered` has the best first.

    Jobs that shared a node share its spare. A job that moves may land on any node that its batch keeps, so
    none moves while another waits with nodes to lose.
    """
    spares = dict[str, str]()
    for job in sorted(jobs, key=lambda each: (-len(each.nodes.difference(going)), each.controller.ref)):
        found = dict(spares)
        for home in filter(None, map(fleet.nodes.get, job.homes(going))):
            taken = set(found.values())
            free = (node for node in offered if node.name not in taken)
            choice = [fleet.nodes[found[home.name]]] if home.name in found else free
            if (spare := next((node for node in choice if suits(node, home, job, policy)), None)) is None:
                break
            found[home.name] = spare.name
        if job.can_move(going, found):
            spares = found
        elif job.homes(going) and job.nodes.difference(going):
            return {}
    return spares
