"""Which of a node's signals are serious, and which of those are news."""

from collections.abc import Iterable
from dataclasses import replace

from pitstop.model.nodes import Node
from pitstop.state.fault_history import Seen
from pitstop.state.faults import BOOKING, Action, Signal, merged


def has_no_gpus(node: Node) -> bool:
    return node.ready and node.expected_gpus > 0 and node.gpus == 0


def of_booking(node: Node) -> list[Signal]:
    if not (node.event and node.event.repair) or (
        node.receipt and node.receipt.event_start == node.event.start
    ):
        return []
    key = f"{BOOKING}:{node.event.start.timestamp():.0f}"
    meaning = "Google has booked a repair"
    return [Signal(key=key, action=Action.MAINTENANCE, meaning=meaning)]


def only_an_outage(signals: Iterable[Signal]) -> bool:
    """Whether the node went down, and showed nothing else."""
    return {each.outage for each in signals} == {True}


def serious(signals: Iterable[Signal]) -> list[Signal]:
    return merged(each for each in signals if each.action is not Action.NONE)


def news(node: Node, signals: Iterable[Signal], seen: Seen | None) -> list[Signal]:
    """The signals that start an incident. While a node is quarantined, all that it says is one incident."""
    if node.awaits_triage:  # it gets its run even if the signal has gone
        reason = node.quarantine.reason if node.quarantine else ""
        gone = Signal(key="gone", action=Action.REVIEW, meaning=reason)
        return news(replace(node, quarantine=None), signals, seen) or [gone]
    # On a node in service, a booked repair is maintenance like any other, and the planner takes it.
    booking = of_booking(node) if node.quarantined else []
    if seen is None or seen.boot_id != node.boot_id:
        return serious(
            [*booking, *(each for each in signals if not (seen and each.at and each.at <= seen.until))]
        )
    if node.quarantined and seen.unfinished:
        return serious([*booking, *seen.unfinished])
    candidates = [
        each for each in (booking if node.quarantined else signals) if not (each.at and each.at <= seen.until)
    ]
    return serious(each for each in candidates if each.key not in seen.keys or (each.at and not seen.refused))
