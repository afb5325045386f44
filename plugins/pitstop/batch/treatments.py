"""Noting in the fault history how a faulty node's claim ended."""

from pitstop.model.nodes import Node
from pitstop.rules.batch.recovery import MemberStatus, State
from pitstop.rules.faults import xid
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase, Status
from pitstop.state.fault_history import Seen, Treatment
from pitstop.state.faults import BOOKING


def treatment(ctx: ClusterContext, claim: Claim, node: Node | None) -> Treatment:
    return Treatment(
        kind=claim.kind,
        node=claim.require_fault.node,
        host=claim.members[claim.require_fault.node].host,
        reservation=node.vm.reservation if node and node.vm else None,
        hardware=not claim.require_fault.signals or xid.is_hardware(claim.require_fault.signals),
        at=claim.times.get(Phase.TRIGGERED, ctx.now()),
    )


def close(ctx: ClusterContext, claim: Claim, node: Node | None, member_status: MemberStatus) -> None:
    """Note what the host went through, and which of its signals need no further run."""
    # A return counts only after an outage, so that a host that keeps going down climbs the ladder.
    treated = bool(claim.require_fault.signals) or not claim.traits.gives_back
    treated &= member_status.state is not State.UNTOUCHED
    # A report that Compute Engine never accepted treated nothing, and gives its place in the allowance back.
    treated &= (
        claim.reached(Phase.REPAIRING if claim.report else Phase.TRIGGERED)
        or member_status.state is State.BACK
    )
    seen = _seen(ctx, claim, node, member_status) if node else {}
    entry = treatment(ctx, claim, node) if treated else None
    ctx.fault_history.update(lambda fault_history: fault_history.treating(claim.id, entry).seeing(seen))


def may_recur(claim: Claim, status: Status) -> bool:
    """Whether the patrol could find the very same reason for a run again, and so needs a back-off."""
    if claim.external:
        return not claim.reached(Phase.TRIGGERED)
    return (
        claim.traits.only_quarantines
        and not claim.reached(Phase.CORDONED)
        and status is not Status.NOT_APPROVED
    )


def _seen(ctx: ClusterContext, claim: Claim, node: Node, member_status: MemberStatus) -> dict[str, Seen]:
    member = claim.members[node.name]
    same_boot = node.boot_id == member.boot_id
    if member_status.state is State.BACK:  # its receipt says what is over
        return {node.name: Seen(boot_id=node.boot_id, until=claim.times.get(Phase.VERIFYING, ctx.now()))}
    refused = claim.ending is not None and claim.ending.status is Status.NOT_APPROVED
    if claim.phase is Phase.QUEUED and not (refused or node.quarantined):
        return {}  # nobody has dealt with it
    if not same_boot:  # whatever it shows since is a fault that has returned
        return {
            node.name: Seen(boot_id=member.boot_id, until=claim.times.get(Phase.TRIGGERED, claim.owned_since))
        }
    keys = {f"xid:{code}" for code in member.xids} | {each.key for each in claim.require_fault.signals}
    refused &= not node.quarantined  # it stays in service, and nobody has seen what it logged since
    if not refused:  # should somebody uncordon it, whatever it still shows is a fault again
        keys = {key for key in keys if key.startswith(BOOKING)}
    until = claim.owned_since if refused else ctx.now()
    seen = Seen(boot_id=node.boot_id, until=until, keys=tuple(sorted(keys)), refused=refused)
    is_cut_short = ctx.paused() and not claim.may_have_begun and not claim.traits.gives_back
    if is_cut_short and not (claim.ending and claim.ending.status is Status.NOT_APPROVED):
        seen = seen.replace(unfinished=claim.require_fault.signals)
    return {node.name: seen}
