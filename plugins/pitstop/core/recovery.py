"""The evidence that a node has come back from its maintenance."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from pitstop.core.claims import Claim, Kind, Member, Phase
from pitstop.core.nodes import Node
from pitstop.core.policy import Policy
from pitstop.core.screening import GONE


class State(Enum):
    GONE = auto()
    UNTOUCHED = auto()  # no maintenance was started, or it was called off
    AWAY = auto()  # maintenance has not finished
    UNPROVEN = auto()  # it has finished, but the node has not shown that it is well
    BACK = auto()


@dataclass(frozen=True)
class Standing:
    state: State
    note: str = ""

    @property
    def unfinished(self) -> bool:
        return self.state in {State.AWAY, State.UNPROVEN}


def was_started(claim: Claim, name: str, node: Node | None) -> bool:
    """Whether there is a receipt for this member, or for a last call, a fence."""
    if name in claim.dropped:
        return False
    if claim.kind is Kind.LAST_CALL:
        return claim.may_have_begun
    if claim.members[name].sub_block in claim.calls or claim.reached(Phase.TRIGGERED):
        return True
    return bool(node and node.receipt and node.receipt.claim == claim.id)


def standings(nodes: Mapping[str, Node], claim: Claim, policy: Policy, now: datetime) -> dict[str, Standing]:
    found = {name: standing(nodes.get(name), name, claim, policy, now) for name in claim.members}
    # A member with no event of its own may or may not restart with its sub-block, so it waits for the others.
    away = {claim.members[name].sub_block for name, each in found.items() if each.state is State.AWAY}
    for name in claim.nodes:
        member = claim.members[name]
        if member.sub_block in away and member.event_start is None and found[name].state is State.BACK:
            found[name] = Standing(State.AWAY, "its sub-block is still under maintenance")
    return found


def standing(node: Node | None, name: str, claim: Claim, policy: Policy, now: datetime) -> Standing:
    member = claim.members[name]
    node = claim.same_node(name, node)
    if node is None:
        return Standing(State.GONE, GONE)
    if not was_started(claim, name, node):
        return Standing(State.UNTOUCHED, claim.dropped.get(name, ""))
    if node.receipt and node.receipt.claim == claim.id and node.receipt.verified:
        return Standing(State.BACK)
    if claim.kind is Kind.LAST_CALL and _called_off(node, member, policy, now):
        return Standing(State.UNTOUCHED, "Compute Engine cancelled or postponed the event")
    if reason := _why_away(node, member, policy):
        # Nobody waits for a member that was down before the maintenance began.
        return Standing(State.UNPROVEN if member.was_down else State.AWAY, reason)
    if node.ailment:
        return Standing(State.UNPROVEN, node.ailment)
    if member.event_start and node.boot_id in {member.boot_id, ""}:
        return Standing(State.UNPROVEN, "it is Ready, but with its old boot ID")
    return Standing(State.BACK)


def restarted(node: Node, member: Member) -> bool:
    return node.boot_id != member.boot_id or (
        node.vm is not None and node.vm.started_at != member.vm_started_at
    )


def _why_away(node: Node, member: Member, policy: Policy) -> str | None:
    if node.vm is None:
        return "Compute Engine does not know its VM"
    if node.vm.status != "RUNNING":
        return f"its VM is {node.vm.status}"
    if member.event_start and not restarted(node, member):
        return "it has not restarted yet"
    event = node.vm.event
    if event and event.ongoing and policy.wait_for_ongoing:
        return "Compute Engine still reports ONGOING, and a second shutdown is possible"
    if event and not event.ongoing and event.start == member.event_start:
        return "it restarted, but the same event is still pending"
    return None


def _called_off(node: Node, member: Member, policy: Policy, now: datetime) -> bool:
    if node.vm is None or node.ailment or restarted(node, member) or member.event_start is None:
        return False
    event = node.event
    return event is None or (not event.ongoing and event.start - now > policy.last_call_lead)
