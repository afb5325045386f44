"""The evidence that a node has come back from its maintenance, reboot or repair."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

from pitstop.model import gke
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.rules.batch.revalidation import GONE
from pitstop.rules.faults import health, reports, signals
from pitstop.rules.faults.detectors import Evidence, LogLine, detect
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim, Member, Phase
from pitstop.state.faults import summary
from pitstop.state.operation_types import OperationType


class State(Enum):
    GONE = auto()
    UNTOUCHED = auto()  # no maintenance was started, or it was called off
    AWAY = auto()  # maintenance has not finished
    UNPROVEN = auto()  # it has finished, but the node has not shown that it is well
    UNKNOWN = auto()  # it looks well, but evidence is missing that is no fault of the node's
    UNFIT = auto()  # it has shown that it is not, or its report failed
    BACK = auto()


@dataclass(frozen=True)
class MemberStatus:
    state: State
    note: str = ""
    code: Code | None = None  # of the note
    check_due: bool = False  # all that it lacks is the start of its health check
    log_read: bool = False  # its log has been read for this boot, and shows no fault

    @property
    def reason(self) -> Reason:
        return Reason(self.note, self.code)


def was_started(claim: Claim, name: str, node: Node | None) -> bool:
    """Whether there is a receipt for this member, or for a last call, a cordon."""
    if name in claim.dropped:
        return False
    if claim.traits.forced:
        return claim.may_have_begun
    member = claim.members[name]
    if claim.upgrade and not (claim.upgrade.sent or member.event_start or claim.target_of(name)):
        return False
    if claim.target_of(name) in claim.calls or claim.reached(Phase.TRIGGERED):
        return True
    if member.slice and member.slice in claim.started_slices:
        return True
    return bool(node and node.receipt and node.receipt.claim == claim.id)


def was_released(node: Node, claim: Claim) -> bool:
    return node.receipt is not None and node.receipt.claim == claim.id and node.receipt.verified


def member_statuses(
    nodes: Mapping[str, Node], claim: Claim, policy: Policy, now: datetime
) -> dict[str, MemberStatus]:
    found = {name: member_status(nodes.get(name), name, claim, policy, now) for name in claim.members}
    # A member with no event of its own may or may not restart with its sub-block, so it waits for the others.
    away = {claim.members[name].sub_block for name, each in found.items() if each.state is State.AWAY}
    for name in claim.nodes:
        member = claim.members[name]
        if member.sub_block in away and member.event_start is None and found[name].state is State.BACK:
            found[name] = MemberStatus(State.AWAY, "others that go down with it are still away")
    if not (claim.reached(Phase.TRIGGERED) and now >= claim.deadline):
        for state in (State.AWAY, State.UNPROVEN):
            short = {claim.members[name].slice for name, each in found.items() if each.state is state}
            for name in (name for pool in filter(None, short) for name in claim.in_slice(pool)):
                if found[name].state is State.BACK and not was_released(nodes[name], claim):
                    found[name] = MemberStatus(state, "not every host of its slice is back")
    return found


def member_status(node: Node | None, name: str, claim: Claim, policy: Policy, now: datetime) -> MemberStatus:
    member = claim.members[name]
    if claim.awaits_gke:
        return MemberStatus(State.AWAY, "GKE is upgrading its pool")
    node = claim.same_node(name, node)
    if node is None and member.slice in claim.followed_slices and name in claim.nodes:
        return MemberStatus(State.AWAY, "GKE has yet to recreate it with its slice")
    if node is None:
        return MemberStatus(State.GONE, GONE.text, GONE.code)
    if not was_started(claim, name, node):
        return MemberStatus(State.UNTOUCHED, claim.dropped.get(name, ""))
    if was_released(node, claim):
        return MemberStatus(State.BACK)
    if reason := _why_called_off(node, claim, policy, now):
        return MemberStatus(State.UNTOUCHED, reason)
    if claim.report and (stage := reports.stage(node, claim, policy, now)).failed:
        return MemberStatus(
            State.UNFIT, claim.ending.note if claim.ending else f"its report ended as {stage}"
        )
    bystander = member.slice is not None and name != claim.faulty  # GKE may recreate it, or leave it be
    must_restart = (claim.traits.reboots and not bystander) or member.event_start is not None
    away = (
        reports.why_in_repair(node, claim) if claim.report else _why_away(node, member, policy, must_restart)
    )
    if away:
        # Nobody waits for a member that was down before the maintenance began.
        return MemberStatus(State.UNPROVEN if member.was_down else State.AWAY, away)
    if reason := down_reason(node, claim.kind):
        return MemberStatus(State.UNPROVEN, reason)
    if must_restart and node.boot_id in {member.boot_id, ""}:
        return MemberStatus(State.UNPROVEN, "it is Ready, but with its old boot ID", Code.NOT_RESTARTED)
    return MemberStatus(State.BACK)


def down_reason(node: Node, kind: OperationType) -> str | None:
    """The failure taint does not count against a node that a person returns: the release removes it."""
    if kind.traits.gives_back:
        node = replace(node, taint_specs=node.taints_without(gke.REPORT_FAILED))
    return node.down_reason


def clears_old_xids(claim: Claim, name: str, policy: Policy) -> bool:
    """Whether the claim brings proof, short of a restart: a remedy, a health check or a person's word."""
    if claim.fault is None or name != claim.faulty:
        return False
    return not claim.traits.gives_back or claim.fault.cleared or policy.has_health_check


def relapse(
    node: Node, claim: Claim, lines: list[LogLine], events: list[LogLine], policy: Policy, now: datetime
) -> MemberStatus | None:
    """The signs of a fault on a node that is otherwise back."""
    member = claim.members[node.name]
    # With no restart, as after a live migration, the device plugin goes on listing the old codes.
    same_boot = node.boot_id == member.boot_id and not claim.checks_a_newcomer
    old = member.xids if same_boot and clears_old_xids(claim, node.name, policy) else ()

    after = claim.times.get(Phase.VERIFYING) if same_boot else claim.times.get(Phase.TRIGGERED)
    after = claim.times.get(Phase.UPGRADING, after)
    new_lines, new_events = (
        [each for each in some if (each.at > after if after else claim.checks_a_newcomer)]
        for some in (lines, events)
    )
    shown = health.uncleared(node, detect(Evidence(node, policy, now, new_lines, events=new_events)))
    if not (found := signals.serious(each for each in shown if each.at or each.xid not in old)):
        return None
    # A detector may need a while to withdraw its condition. An Xid or a line of the log is final.
    state = State.UNFIT if any(each.xid is not None or each.at for each in found) else State.UNPROVEN
    return MemberStatus(state, f"it shows {summary(found)}", Code.UNFIT)


def _why_away(node: Node, member: Member, policy: Policy, must_restart: bool) -> str | None:
    if node.vm is None:
        return "Compute Engine does not know its VM"
    if node.vm.status != "RUNNING":
        return f"its VM is {node.vm.status}"
    if must_restart and not member.restarted(node):
        return "it has not restarted yet"
    event = node.vm.event
    if event and event.ongoing and policy.wait_for_ongoing:
        return "Compute Engine still reports ONGOING, and a second shutdown is possible"
    if event and not event.ongoing and event.start == member.event_start:
        return "it restarted, but the same event is still pending"
    return None


def _why_called_off(node: Node, claim: Claim, policy: Policy, now: datetime) -> str | None:
    """For the kinds that leave the start to Compute Engine."""
    member, event = claim.members[node.name], node.event
    if node.vm is None or node.vm.status != "RUNNING" or member.restarted(node) or member.event_start is None:
        return None
    if claim.traits.started_by_google and claim.fault and event is None:
        return "Compute Engine cancelled the repair"
    far_off = max(now + policy.last_call_lead, member.event_start)  # long grace periods start one sooner
    distant = event is None or (not event.ongoing and event.start > far_off)
    if claim.traits.forced and distant and not node.down_reason:
        return "Compute Engine cancelled or postponed the event"
    return None
