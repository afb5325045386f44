"""The one budget, and the pools' under it: whether a queued batch may take its nodes now."""

from collections.abc import Sequence
from datetime import datetime

from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import show_list
from pitstop.model.workload_kinds import LEADER_WORKER_SET
from pitstop.rules.drain import floors
from pitstop.rules.policy import Policy
from pitstop.rules.pools import PoolBudget, no_budget, over_pool_budget
from pitstop.state.claims import Claim, Phase
from pitstop.state.ledger import Ledger

Budgets = Sequence[PoolBudget]


def why_wait(
    claim: Claim, ledger: Ledger, out: frozenset[str], limit: int, now: datetime, pools: Budgets = ()
) -> Reason | None:
    """What `claim` is waiting for, or None if it may take all of its nodes."""
    nodes = set(claim.nodes)
    if (held := why_claimed(claim, ledger)) or not claim.voluntary:
        return held
    if reason := _why_not_together(claim, ledger):
        return reason

    # Room is kept for every more urgent batch that can ever run, so that small ones cannot starve a rack.
    rank, lasting = _rank(claim), ledger.lasting(out)
    ahead = [
        other
        for other in ledger.queued(now)
        if _rank(other) < rank and not other.awaits_quiet and not is_hopeless(other, lasting, limit, pools)
    ]
    if claim.batch.oversized:
        # One that waits for its work to end counts as out for some other reason, since that can take days.
        others = ahead + [
            other
            for other in ledger.live
            if other.voluntary and (other.batch.oversized or not other.awaits_own_work)
        ]
        return (
            Code.MORE_URGENT.because(
                f"an oversized batch goes alone, after {show_list(o.owner.run_id for o in others)}"
            )
            if others
            else None
        )
    for other in ahead:
        if other.batch.oversized or nodes.intersection(other.nodes):
            return Code.MORE_URGENT.because(f"run {other.owner.run_id} is more urgent")
    down = taken(ledger, out)
    if reason := over_budget(nodes, down, limit, pools):
        return reason
    first_in_pool = not over_pool_budget(pools, nodes, down.union(*(other.nodes for other in ahead)))
    if not first_in_pool or (nodes - out and len(_with_next(ahead, down, pools) | nodes) > limit):
        return Code.MORE_URGENT.because(
            f"the budget is kept for more urgent runs: {show_list(other.owner.run_id for other in ahead)}"
        )
    return None


def why_claimed(claim: Claim, ledger: Ledger) -> Reason | None:
    nodes = set(claim.nodes)
    for other in ledger.live:
        if shared := nodes.intersection(other.nodes):
            return Code.HELD.because(f"{show_list(sorted(shared))} in the hands of run {other.owner.run_id}")
    return None


def _with_next(waiting: list[Claim], down: frozenset[str], pools: Budgets) -> frozenset[str]:
    """A batch that waits for its own pool's budget keeps none of the cluster's from other pools."""
    found = set(down)
    for claim in sorted(waiting, key=_rank):
        if claim.batch.oversized or all(each.admits(claim.nodes, found) for each in pools):
            found.update(claim.nodes)
    return frozenset(found)


def is_hopeless(claim: Claim, lasting: frozenset[str], limit: int, pools: Budgets = ()) -> bool:
    """Whether the batch would not fit even once every other batch has ended, with only `lasting` out."""
    if not claim.voluntary or claim.batch.oversized:
        return False
    return over_budget(set(claim.nodes), lasting, limit, pools) is not None


def taken(ledger: Ledger, out: frozenset[str]) -> frozenset[str]:
    """The nodes that count against the budget: those that are out, and those that are about to be."""
    return out.union(*(claim.nodes for claim in ledger.live))


def spoken_for(ledger: Ledger, out: frozenset[str], limit: int, pools: Budgets = ()) -> frozenset[str]:
    """As `taken`, with the nodes of the queued batches for which room is kept."""
    lasting = ledger.lasting(out)
    hopeful = [
        claim
        for claim in ledger.claims.values()
        if claim.phase is Phase.QUEUED
        and not (
            claim.awaits_quiet
            or (claim.batch.oversized and claim.awaits_approval)
            or is_hopeless(claim, lasting, limit, pools)
        )
    ]
    return _with_next(hopeful, taken(ledger, out), pools)


def over_budget(nodes: set[str], out: frozenset[str], limit: int, pools: Budgets = ()) -> Reason | None:
    """Nodes that are out already cost nothing, however many others are."""
    cost = len(nodes - out)
    if cost and len(out) + cost > limit:
        return no_budget(cost, limit, out)
    return over_pool_budget(pools, nodes, out)


def too_few_replicas(claim: Claim, ledger: Ledger, fleet: Fleet, policy: Policy) -> Reason | None:
    """No eviction can be made to depend on a floor, so only one batch at a time drains such a service.

    Beside another batch, a replica may find no room, so all that this one evicts must be to spare.
    """
    for workload in fleet.workloads_on(claim.nodes):
        if (found := floors.replicas(fleet, workload, claim.nodes, policy)) and found.here:
            others = [each for each in ledger.live if found.service in each.batch.floors]
            if draining := next((each for each in others if not each.reached(Phase.DRAINED)), None):
                return Code.REPLICA_FLOOR.because(f"run {draining.owner.run_id} is draining {found.service}")
            if found.to_spare < (found.here if others else 1):
                return found.refusal
    return None


def too_many_gpus(claim: Claim, ledger: Ledger, most: int | None) -> Reason | None:
    """Work that Pitstop did not choose counts, but never waits. A batch that is too large goes alone."""
    stopped, own = sum(each.stopped_gpus for each in ledger.live if each.id != claim.id), claim.stopped_gpus
    if not (most and claim.voluntary and own and stopped) or stopped + own <= most:
        return None
    return Code.TOO_MANY_GPUS.because(
        f"the work of {stopped:g} GPUs is stopped already, this stops {own:g} more, and the limit is {most}"
    )


def _why_not_together(claim: Claim, ledger: Ledger) -> Reason | None:
    def sets(each: Claim) -> set[str]:
        return {ref.rpartition("/")[0] for ref in each.batch.workloads if ref.startswith(LEADER_WORKER_SET)}

    for other in ledger.live:
        if shared := sets(claim) & sets(other):
            return Code.GROUP_IN_TURN.because(
                f"run {other.owner.run_id} has another group of {show_list(shared)}"
            )
    return None


def _rank(claim: Claim) -> tuple[bool, bool, datetime, str]:
    # An idle batch that is not urgent was planned only to fill room that the due ones leave.
    filler = not (claim.batch.due or claim.origin.by_person)
    return claim.voluntary, filler, claim.batch.deadline, claim.id
