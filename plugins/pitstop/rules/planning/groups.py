"""Sorting nodes with pending maintenance into groups that must go together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from pitstop.model.annotations import Postponement
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, reworded
from pitstop.model.workloads import Ref
from pitstop.rules.drain import stopping, timing
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.state.claims import Interruption


@dataclass(frozen=True)
class Group:
    nodes: tuple[str, ...]
    workloads: tuple[Ref, ...]
    by_sub_block: bool
    deadline: datetime  # the earliest start among its nodes' events
    ends: datetime | None = None  # when all of its workloads expect to have finished
    queues: tuple[str, ...] = ()
    stops: Mapping[str, Interruption] = field(default_factory=dict, compare=False)
    gpu_hours_lost: float = 0
    postponement: Postponement | None = None  # the longest among its nodes'

    @property
    def stopped_gpus(self) -> float:
        return sum(each.gpus for each in self.stops.values())

    @property
    def idle(self) -> bool:
        return not self.workloads

    def ended(self) -> "Group":
        return Group(self.nodes, (), self.by_sub_block, self.deadline, postponement=self.postponement)


def find_groups(
    fleet: Fleet, policy: Policy, at: datetime, held: Mapping[str, str], *, try_evictions: bool = False
) -> tuple[list[Group], dict[str, str]]:
    """The groups that could be maintained at `at`, and why each other node with a notice cannot.

    `held` gives the reason for each node that is spoken for. With `try_evictions`, a
    PodDisruptionBudget that allows no eviction is left for the drain to wait out.
    """

    def obstacle(node: Node) -> str | None:
        reason = held.get(node.name) or stopping.blocker(fleet, node.name, policy, at)
        if reason or try_evictions or not node.ready:
            return reason
        return stopping.lasting_eviction_refusal(fleet, node.name, policy)

    domains = eligibility.domains(fleet, policy)
    refusals: dict[str, str | None] = {}
    units: dict[str, list[Node]] = {}
    skipped: dict[str, str] = {}
    for node in filter(eligibility.has_notice, fleet.nodes.values()):
        domain = eligibility.domain_of(node, policy)
        reason = held.get(node.name) or eligibility.why_not_startable(node, policy, at)
        if not reason and domain:
            if domain not in refusals:
                members = domains[domain]
                refusals[domain] = _domain_refusal(fleet, policy, members, map(obstacle, members))
            reason = refusals[domain]
        elif not reason and policy.by_sub_block(node):
            reason = Code.SUB_BLOCK_UNKNOWN.because(
                "it can be maintained only with its whole sub-block, which its labels do not name"
            )
        elif not reason:
            reason = eligibility.why_left_alone(node, policy) or obstacle(node)
        if reason:
            skipped[node.name] = reason
        else:
            units[domain or node.name] = domains[domain] if domain else [node]
    groups = tie(fleet, policy, units.values(), at)
    taken = {name for group in groups for name in group.nodes}
    return groups, {name: reason for name, reason in skipped.items() if name not in taken}


def _domain_refusal(
    fleet: Fleet, policy: Policy, members: list[Node], obstacles: Iterable[str | None]
) -> str | None:
    for member, obstacle in zip(members, obstacles, strict=True):
        if reason := eligibility.why_not_member(member, policy) or obstacle:
            return reworded(reason, f"its sub-block goes down as one, and {member.name} cannot: {reason}")
    return eligibility.sub_block_refusal(fleet, members, policy)


def tie(fleet: Fleet, policy: Policy, units: Iterable[list[Node]], at: datetime) -> list[Group]:
    """Join the units that share a job, so that no job is suspended twice."""
    pending = list(units)
    jobs_of: list[list[Ref]] = []
    units_of: dict[Ref, list[int]] = defaultdict(list)
    for index, unit in enumerate(pending):
        workloads = fleet.workloads_on(node.name for node in unit)
        jobs_of.append([w.ref for w in workloads if stopping.stops_whole(w, policy)])
        for job in jobs_of[index]:
            units_of[job].append(index)

    groups = []
    seen: set[int] = set()
    for first in range(len(pending)):
        nodes: list[Node] = []
        stack = [first]
        while stack:
            if (index := stack.pop()) not in seen:
                seen.add(index)
                nodes += pending[index]
                stack += [other for job in jobs_of[index] for other in units_of.pop(job, ())]
        if nodes:
            groups.append(_group(fleet, policy, nodes, at))
    return groups


def _group(fleet: Fleet, policy: Policy, nodes: list[Node], at: datetime) -> Group:
    names = tuple(sorted(node.name for node in nodes))
    workloads = fleet.workloads_on(names)
    ends = [timing.expected_end(each, at) for each in workloads]
    return Group(
        nodes=names,
        workloads=tuple(workload.ref for workload in workloads),
        by_sub_block=any(map(policy.by_sub_block, nodes)),
        deadline=min(node.event.start for node in nodes if node.event),
        ends=max(filter(None, ends)) if ends and all(ends) else None,
        queues=tuple(filter(None, (stopping.queue_of(each, policy) for each in workloads))),
        stops=stops_on(fleet, names, policy),
        postponement=max(
            filter(None, (node.postponement for node in nodes)), key=lambda each: each.until, default=None
        ),
        gpu_hours_lost=sum(_loss(fleet, each, set(names), policy) for each in workloads),
    )


def stops_on(fleet: Fleet, names: Iterable[str], policy: Policy) -> dict[str, Interruption]:
    """What draining these nodes does to each workload, if none has a spare."""
    nodes, stops = set(names), {}
    for workload in fleet.workloads_on(nodes):
        whole = stopping.stops_whole(workload, policy)
        pods = [pod for pod in workload.pods if whole or pod.node in nodes]
        stops[str(workload.ref)] = Interruption(
            gpus=fleet.gpus_of(pods), nodes=len({pod.node for pod in pods}), waits=policy.expected_duration
        )
    return stops


def _loss(fleet: Fleet, workload: Workload, nodes: set[str], policy: Policy) -> float:
    """Its lost work and restart, and its GPUs that stand idle beside those under maintenance."""
    here = fleet.gpus_of(pod for pod in workload.pods if pod.node in nodes)
    stopped = fleet.gpus_of(workload.pods) if stopping.stops_whole(workload, policy) else here
    return (
        stopped * policy.restart_cost + (stopped - here) * policy.expected_duration
    ).total_seconds() / 3600
