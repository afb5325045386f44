"""The signs of a fault on a node, and which of them are news."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from pitstop.model.nodes import Node
from pitstop.rules.faults import xid
from pitstop.rules.policy import Policy
from pitstop.state.fault_history import Seen
from pitstop.state.faults import Action, Signal, merged

BOOKING = "booking"


class LogLine(NamedTuple):
    at: datetime
    text: str


def of_conditions(node: Node, policy: Policy) -> list[Signal]:
    named = [
        Signal(
            key=f"condition:{each.type}:{each.since}",
            action=policy.conditions[each.type],
            meaning=f"condition {each.type}",
            text=each.message[:300],
        )
        for each in node.conditions
        if each.type in policy.conditions
    ]
    return [*map(xid.signal_of, node.xids), *named]


def of_log(node: Node, lines: Sequence[LogLine], after: datetime | None = None) -> list[Signal]:
    """The signals of the node's present boot, which began with its VM's start or with the kernel's banner.

    Turning Ready is no measure of that: the driver loads first, and a node can flap without a reboot.
    """
    banner = max((line.at for line in lines if xid.begins_boot(line.text)), default=None)
    bounds = [after, node.vm.started_at if node.vm else None, banner]
    return [
        signal.replace(at=line.at)
        for line in lines
        if all(bound is None or line.at > bound for bound in bounds)
        for signal in xid.read_line(line.text)
    ]


def has_no_gpus(node: Node) -> bool:
    return node.ready and node.expected_gpus > 0 and node.gpus == 0


def of_gpus(node: Node, policy: Policy, now: datetime, none_since: datetime | None) -> list[Signal]:
    """All GPUs vanish for a while whenever the driver or the device plugin starts, so that has to last."""
    since = none_since if node.gpus == 0 else node.ready_since
    if not node.ready or node.gpus >= node.expected_gpus or since is None or now - since < policy.gpu_grace:
        return []
    action = Action.REBOOT if node.gpus else Action.REVIEW
    return [
        Signal(key=f"gpus:{node.gpus}", action=action, meaning=f"{node.gpus} of {node.expected_gpus} GPUs")
    ]


def of_booking(node: Node) -> list[Signal]:
    if not (node.event and node.event.repair) or (
        node.receipt and node.receipt.event_start == node.event.start
    ):
        return []
    key = f"{BOOKING}:{node.event.start.timestamp():.0f}"
    return [Signal(key=key, action=Action.MAINTENANCE, meaning="Google has booked a repair")]


def serious(signals: Iterable[Signal]) -> list[Signal]:
    return merged(each for each in signals if each.action is not Action.NONE)


def news(node: Node, signals: Iterable[Signal], seen: Seen | None) -> list[Signal]:
    """The signals that start an incident. While a node is quarantined, all that it says is one incident."""
    # On a node in service, a booked repair is maintenance like any other, and the planner takes it.
    booking = of_booking(node) if node.quarantined else []
    if seen is None or seen.boot_id != node.boot_id:
        return serious(
            [*booking, *(each for each in signals if not (seen and each.at and each.at <= seen.until))]
        )
    candidates = [
        each for each in (booking if node.quarantined else signals) if not (each.at and each.at <= seen.until)
    ]
    return serious(each for each in candidates if each.key not in seen.keys or (each.at and not seen.refused))
