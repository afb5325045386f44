"""Choosing the mildest remedy that can work, for one faulty node."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from pitstop.model import versions
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.rules.faults import signals, xid
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.state.fault_history import Treatment
from pitstop.state.faults import Action, Signal, gravest
from pitstop.state.operation_types import OperationType

REBOOT_SPACING = timedelta(seconds=90)  # a label within 60 s of the last reboot can wedge a node


@dataclass(frozen=True)
class Choice:
    remedy: OperationType | None  # None leaves it to a person
    why: str
    awaits_booking: bool = False  # the remedy stands only if Google books no repair in time


def choose(
    node: Node, found: list[Signal], past: list[Treatment], control_plane: str, policy: Policy, now: datetime
) -> Choice:
    last = next((each for each in reversed(past) if each.hardware or not xid.is_hardware(found)), None)
    treated_by = f"the {last.kind.traits.phrase} {last.node} on {policy.local(last.at)}" if last else None
    action, why = xid.judge(found, treated_by)
    if node.event and signals.of_booking(node):
        return _booked(node, node.event.start, found, policy, now)
    if action is Action.REVIEW:
        return Choice(None, why)
    if any(each.kind is OperationType.REPORT for each in past):
        return Choice(
            None,
            Code.REPORTED_BEFORE.because(
                f"{why}; it has been reported before, so take it to Cloud Customer Care"
            ),
        )
    if action is Action.REBOOT:
        refusal = why_not_reboot(node, control_plane)
        return Choice(None, f"{why}, but {refusal}") if refusal else Choice(OperationType.REBOOT, why)
    if gravest(found) is Action.MAINTENANCE:
        return Choice(
            OperationType.REPORT,
            f"{found[0].meaning}, and Google booked no repair in time",
            awaits_booking=True,
        )
    return Choice(OperationType.REPORT, why)


def why_not_reboot(node: Node, control_plane: str | None = None) -> str | None:
    for whose, version in (("the node", node.version), ("the control plane", control_plane)):
        if version is not None and not versions.at_least(version, versions.SAFE_REBOOT_SINCE):
            return f"GKE's reboot is unsafe below {versions.SAFE_REBOOT_SINCE}, and {whose} runs {version}"
    if not node.ready:
        return "GKE cannot reboot a node that is not Ready"
    return f"it carries {node.disruption}" if node.disruption else None


def _booked(node: Node, start: datetime, found: list[Signal], policy: Policy, now: datetime) -> Choice:
    symptoms = [each.meaning for each in found if not each.key.startswith(signals.BOOKING)]
    why = ", and ".join([*symptoms[:1], f"Google has booked a repair for {policy.local(start)}"])
    # The label needs GKE's agent on the node, which the sub-block call does not.
    if eligibility.why_not_startable(node, policy, now) or not (node.ready or policy.by_sub_block(node)):
        return Choice(OperationType.AWAITED_REPAIR, f"{why}, which cannot be started early")
    return Choice(OperationType.REPAIR, why)
