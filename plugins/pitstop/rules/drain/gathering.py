"""Gathering spares: a busy node takes no new work, and becomes a spare when what runs on it has ended.

Nothing is stopped for this. It costs the GPUs that stand idle on gathered nodes, so it has a time limit.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from pitstop.model.fleet import Fleet, Workload
from pitstop.model.nodes import Node
from pitstop.model.workload_kinds import Stop
from pitstop.rules.drain import spares, stopping, timing
from pitstop.rules.drain.spares import Job
from pitstop.rules.policy import Policy
from pitstop.state.claims import STEP_ALLOWANCE, Claim, Phase
from pitstop.state.ledger import Ledger

# Nobody knows which job ends first, so this many full nodes are gathered beyond the need. They cost nothing.
MAX_BEYOND_NEED = 32


class Gathering(NamedTuple):
    ready: dict[str, str]  # by member: its spare, where that is free
    nodes: tuple[str, ...]  # all that are to be kept
    until: datetime | None  # while more may come in time, for a job that has too few


def patience(job: Job, going: Collection[str], policy: Policy) -> timedelta:
    """For how long its spares may stand idle, before that costs more than its waiting for its own nodes."""
    homes = len(job.homes(going))
    return min(policy.spare_wait, policy.expected_duration * (len(job.nodes) - homes) / max(1, homes))


def free_nodes(
    fleet: Fleet, claimed: Collection[str], ours: Collection[str], policy: Policy, now: datetime
) -> list[Node]:
    """The best first: with nothing pending, which would stop the job again; then `ours`; then those that
    Pitstop has maintained last, whose next event is likely to be furthest off.
    """
    found = (
        node
        for node in spares.usable(fleet, claimed, ours, policy)
        if fleet.is_vacant(node.name) and not policy.is_due_soon(node, now)
    )
    return sorted(
        found, key=lambda node: (bool(node.event), node.name not in ours, -_maintained(node), node.name)
    )


def _maintained(node: Node) -> float:
    return node.receipt.at.timestamp() if node.receipt and node.receipt.event_start else 0


def before_drain(fleet: Fleet, claim: Claim, ledger: Ledger, policy: Policy, now: datetime) -> Gathering:
    """The jobs run on meanwhile. But the batch holds budget, and must still end inside the window."""
    jobs = spares.running_on(fleet, claim.nodes, policy)
    limits = [claim.trigger_by - policy.expected_duration if claim.traits.nightly else now]
    if behind := [each for each in ledger.queued(now) if each.batch.due and not each.batch.may_wait]:
        turns = len(behind) * policy.expected_duration + STEP_ALLOWANCE
        limits.append(min(each.start_by for each in behind) - turns)
    if due := timing.falls_due(fleet, {name for job in jobs for name in job.nodes}.union(claim.nodes), now):
        lead = timing.last_call_lead(fleet, claim.nodes, policy)
        limits.append(due - lead - policy.drain_timeout - policy.checkpoint_wait)
    return _gather(fleet, claim, jobs, ledger, policy, now, claim.times[Phase.CLAIMED], min(limits))


def another_night(fleet: Fleet, claim: Claim, ready: Collection[str], policy: Policy) -> Job | None:
    """A job for whose sake the batch should be left for a later window, in which it may find spares."""
    jobs = spares.running_on(fleet, claim.nodes, policy) if claim.batch.may_wait else []
    stuck = [
        job for job in jobs if patience(job, claim.nodes, policy) and not job.can_move(claim.nodes, ready)
    ]
    if not stuck:
        return None
    own = set(claim.nodes).union(*(job.nodes for job in jobs))
    any_node = [node for node in fleet.nodes.values() if node.name not in own and policy.manages(node)]
    return stuck[0] if spares.match(fleet, jobs, claim.nodes, any_node, policy) else None


def after_drain(
    fleet: Fleet, claim: Claim, jobs: list[Job], ledger: Ledger, policy: Policy, now: datetime
) -> Gathering:
    """For jobs that were suspended with too few spares, until their own nodes should be back."""
    since = claim.times[Phase.TRIGGERED]
    return _gather(fleet, claim, jobs, ledger, policy, now, since, since + policy.expected_duration)


def _gather(
    fleet: Fleet,
    claim: Claim,
    jobs: list[Job],
    ledger: Ledger,
    policy: Policy,
    now: datetime,
    since: datetime,
    limit: datetime,
) -> Gathering:
    others, going = ledger.removing(claim.id), claim.nodes
    own = set(going).union(*(job.nodes for job in jobs), *(each.nodes for each in claim.suspensions.values()))
    claimed = own.union(others.unavailable(now))
    free = free_nodes(fleet, claimed, claim.spares, policy, now)
    free.sort(key=lambda node: (bool(node.event), node.name not in (claim.spares or claim.batch.spares)))
    ready = spares.match(fleet, jobs, going, free, policy)
    short = [
        (job, end)
        for job in jobs
        if not job.can_move(going, ready) and (end := min(limit, since + patience(job, going, policy))) > now
    ]
    if not short:
        return Gathering(ready, tuple(sorted(ready.values())), None)

    until = max(end for _, end in short)
    spoken_for = {name for other in others.claims.values() for name in other.batch.workloads}
    busy = [
        node
        for node in spares.usable(fleet, claimed, claim.spares, policy)
        if (work := fleet.workloads_on([node.name], idle=True)) and not policy.is_due_soon(node, now)
        if all(str(each.ref) not in spoken_for and _may_end(each, policy, now, until) for each in work)
    ]
    busy.sort(key=lambda node: _prospect(fleet, node, now))
    offered = [*free, *_returning(fleet, others, policy, until), *busy]
    hoped = spares.match(fleet, jobs, going, offered, policy)
    waiting = [job for job, _ in short if job.can_move(going, hoped)]
    more = [
        node.name
        for node in busy
        if node.name not in hoped.values() and _is_full(fleet, node)
        if any(
            spares.suits(node, fleet.nodes[home], job, policy) for job in waiting for home in job.homes(going)
        )
    ]
    kept = (*hoped.values(), *more[:MAX_BEYOND_NEED]) if waiting else tuple(ready.values())
    return Gathering(ready, tuple(sorted(kept)), until if waiting else None)


def _returning(fleet: Fleet, others: Ledger, policy: Policy, until: datetime) -> Iterable[Node]:
    """Those that should be back from their maintenance in time, and that no job is waiting for."""
    for other in others.live:
        began = other.times.get(Phase.TRIGGERED)
        if other.traits.nightly and began and began + policy.expected_duration <= until:
            names = set(other.nodes).difference(
                others.spares, *(each.nodes for each in other.suspensions.values())
            )
            yield from (fleet.nodes[name] for name in sorted(names) if name in fleet.nodes)


def _may_end(workload: Workload, policy: Policy, now: datetime, until: datetime) -> bool:
    """Whether its node is worth gathering, at no risk to it.

    A service never ends. A job on several nodes could not come back to a tainted one if it restarted. Under
    Topology Aware Scheduling, Kueue takes a tainted node for a failed one.
    """
    by_topology = workload.admission and workload.admission.kueue.by_topology
    if by_topology or stopping.how_to_stop(workload, policy) is not Stop.SUSPEND:
        return False
    end = timing.expected_end(workload, now)
    return end <= until if end else len(workload.nodes) == 1


def _prospect(fleet: Fleet, node: Node, now: datetime) -> tuple[bool, bool, bool, int, str]:
    """The least is likeliest to be of use soon."""
    work = fleet.workloads_on([node.name])
    unknown = not all(timing.expected_end(each, now) for each in work)
    return unknown, bool(node.event), not _is_full(fleet, node), len(work), node.name


def _is_full(fleet: Fleet, node: Node) -> bool:
    pods = (pod for each in fleet.workloads_on([node.name]) for pod in each.pods if pod.node == node.name)
    return fleet.gpus_of(pods) >= node.gpus
