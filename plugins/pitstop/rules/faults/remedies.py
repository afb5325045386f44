"""Choosing the mildest remedy that can work, for one faulty node.

Each physical host climbs a ladder, one rung for each fault: a check, a reboot or reset, a report, and then a
report of its sub-block or a person.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pitstop.model import versions
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.rules.faults import signals, xid
from pitstop.rules.faults.detectors import TIME_TO_BOOT
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.state.fault_history import Treatment
from pitstop.state.faults import BOOKING, Action, Signal, gravest, summary
from pitstop.state.operation_types import OperationType

REBOOT_SPACING = timedelta(seconds=90)  # a label within 60 s of the last reboot can wedge a node
# Auto-repair recreates a node that has been NotReady for ten minutes, and a boot takes about five.
_TOO_LATE_TO_RESET = timedelta(minutes=5)
_REPORTS = {OperationType.REPORT, OperationType.SUB_BLOCK_REPORT, OperationType.TPU_REPORT}
_MOST_OUTAGES = 2  # that a host is forgiven, where nothing blames its hardware


@dataclass(frozen=True)
class Choice:
    remedy: OperationType | None  # None leaves it to a person
    why: str
    awaits_booking: bool = False  # it stands only if Google books no repair in time, or the node stays down
    start_by: datetime | None = None
    code: Code | None = None  # of `why`


def choose(
    node: Node,
    found: list[Signal],
    past: list[Treatment],
    control_plane: str,
    policy: Policy,
    now: datetime,
    *,
    auto_repair: bool = True,
    degraded: bool = False,
    in_place: bool = False,
) -> Choice:
    """`auto_repair` is its pool's, and `degraded` is what Compute Engine says of its sub-block.

    `in_place` is for a TPU in All Capacity mode: GKE recreates nothing, and its own host's repair takes days.
    """
    auto_repair = auto_repair and not in_place
    host = node.vm.host if node.vm else None
    own = [each for each in past if not host or each.host == host]  # `past` has its node's reports too
    last = next((each for each in reversed(own) if each.hardware or not xid.is_hardware(found)), None)
    treated_by = f"the {last.kind.traits.phrase} {last.node} on {policy.local(last.at)}" if last else None
    action, why = xid.judge(found, treated_by)
    if node.event and signals.of_booking(node):
        return _booked(node, node.event.start, found, policy, now)
    short_of_chips = node.ready and node.gpus < node.expected_gpus
    if node.slice and auto_repair and not treated_by and (short_of_chips or (node.vm and node.vm.down)):
        return Choice(OperationType.SLICE_REPAIR, f"{summary(found)}: GKE recreates a slice with such a host")
    if in_place and short_of_chips and not _REPORTS.intersection(each.kind for each in past):
        return Choice(
            OperationType.REPORT, f"{summary(found)}: in All Capacity mode only a report mends that"
        )
    if not node.ready and gravest(found) is Action.REBOOT and any(each.outage for each in found):
        return _while_down(node, summary(found), own, policy, now, auto_repair=auto_repair)
    if signals.only_an_outage(found) and not (treated_by and xid.is_hardware(found)):
        return _after_outage(summary(found), own)
    if action is Action.REVIEW:
        return Choice(None, why)
    if action is Action.REBOOT:
        return _reboot(node, why, control_plane, policy)
    if _REPORTS.intersection(each.kind for each in past):
        return _after_report(node, why, past, policy, degraded=degraded)
    if gravest(found) is Action.MAINTENANCE:
        return Choice(
            OperationType.REPORT,
            f"{found[0].meaning}, and Google booked no repair in time",
            awaits_booking=True,
        )
    return Choice(OperationType.REPORT, why)


def for_tpu(choice: Choice, unmet: list[str]) -> Choice:
    """Its host is reported to Compute Engine directly, unless some of Google's requirements are `unmet`."""
    if unmet:
        return replace(choice, remedy=None, why=f"{choice.why}; but it cannot be reported, as {unmet[0]}")
    return replace(choice, remedy=OperationType.TPU_REPORT)


def why_not_reboot(node: Node, control_plane: str | None = None) -> Reason | None:
    if node.is_tpu:
        return Reason("GKE reboots only GPU nodes")
    for whose, version in (("the node", node.version), ("the control plane", control_plane)):
        if version is not None and not versions.at_least(version, versions.SAFE_REBOOT_SINCE):
            return Reason(
                f"GKE's reboot is unsafe below {versions.SAFE_REBOOT_SINCE}, and {whose} runs {version}"
            )
    if not node.ready:
        return Reason("GKE cannot reboot a node that is not Ready")
    return Reason(f"it carries {node.disruption}") if node.disruption else None


def why_not_reset(node: Node, policy: Policy) -> Reason | None:
    if node.slice:
        return Reason("a reset would take its whole slice down")
    if not policy.may_reset:
        return Reason("faults.reset is off")
    if node.vm and node.vm.status != "RUNNING":
        return Reason(f"its VM is {node.vm.status}")
    return Reason(f"it carries {node.disruption}") if node.disruption else node.defect


def awaited_until(node: Node, usually: datetime, overdue: datetime) -> datetime:
    """When a node that is down goes to a person, who could only wait while its VM is repaired or boots."""
    vm = node.vm
    if vm is None or not vm.uses_reservation:
        return usually
    booted = vm.started_at + TIME_TO_BOOT if vm.started_at else usually
    return max(usually, min(booted, overdue) if vm.status == "RUNNING" else overdue)


def _reboot(node: Node, why: str, control_plane: str, policy: Policy) -> Choice:
    if (refusal := why_not_reboot(node, control_plane)) is None:
        return Choice(OperationType.REBOOT, why)
    if (no_reset := why_not_reset(node, policy)) is None:
        return Choice(OperationType.RESET, f"{why}; its VM is reset, since {refusal}")
    return Choice(None, f"{why}, but {', and '.join(dict.fromkeys([refusal.text, no_reset.text]))}")


def _while_down(
    node: Node, what: str, past: list[Treatment], policy: Policy, now: datetime, *, auto_repair: bool
) -> Choice:
    """Compute Engine restarts a VM after a host error, and auto-repair recreates a node that stays silent."""
    start_by = (node.not_ready_since or now) + _TOO_LATE_TO_RESET if auto_repair else None
    late = start_by is not None and now >= start_by
    tried = any(each.kind is OperationType.RESET for each in past)
    if late or tried or why_not_reset(node, policy):
        return Choice(None, f"{what}, and it has not come back", awaits_booking=True)
    return Choice(
        OperationType.RESET, f"{what}: its VM runs, and a reset may bring it back", start_by=start_by
    )


def _after_outage(what: str, past: list[Treatment]) -> Choice:
    if len(past) >= _MOST_OUTAGES:
        return Choice(None, f"{what}: it is back, but it keeps going down, and nothing says why")
    return Choice(OperationType.RETURN, f"{what}: it is back, and serves again once it has been checked")


def _after_report(node: Node, why: str, past: list[Treatment], policy: Policy, *, degraded: bool) -> Choice:
    whole = any(each.kind is OperationType.SUB_BLOCK_REPORT for each in past)
    if degraded and not whole and policy.goes_down_together(node) and node.vm and node.vm.sub_block:
        return Choice(
            OperationType.SUB_BLOCK_REPORT, f"{why}, and Compute Engine calls its sub-block degraded"
        )
    return Choice(
        None,
        f"{why}; it has been reported before, so take it to Cloud Customer Care",
        code=Code.REPORTED_BEFORE,
    )


def _booked(node: Node, start: datetime, found: list[Signal], policy: Policy, now: datetime) -> Choice:
    symptoms = [each.meaning for each in found if not each.key.startswith(BOOKING)]
    why = ", and ".join([*symptoms[:1], f"Google has booked a repair for {policy.local(start)}"])
    # The label needs GKE's agent on the node, which the sub-block call does not.
    if eligibility.why_not_startable(node, policy, now) or not (node.ready or policy.by_sub_block(node)):
        return Choice(OperationType.AWAITED_REPAIR, f"{why}, which cannot be started early")
    return Choice(OperationType.REPAIR, why)
