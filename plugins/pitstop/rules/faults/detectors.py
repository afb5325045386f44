"""The signs of a fault on a node. Each is one function in `DETECTORS`.

The patrol, triage and the check of a node that has come back all run the whole list.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pitstop.model.nodes import Node
from pitstop.rules.faults import xid
from pitstop.rules.policy import Policy
from pitstop.state.faults import Action, Signal


class LogLine(NamedTuple):
    at: datetime
    text: str


@dataclass(frozen=True)
class Evidence:
    """All that a detector may look at."""

    node: Node
    policy: Policy
    now: datetime
    lines: Sequence[LogLine] = ()  # of its serial log: those that have one of `xid.MARKERS`
    without_gpus_since: datetime | None = None


def xid_condition(seen: Evidence) -> Iterator[Signal]:
    yield from map(xid.signal_of, seen.node.xids)


def named_conditions(seen: Evidence) -> Iterator[Signal]:
    """Those that the cluster file lists under `faults.conditions`."""
    for each in seen.node.conditions:
        if action := seen.policy.conditions.get(each.type):
            key = f"condition:{each.type}:{each.since}"
            yield Signal(key=key, action=action, meaning=f"condition {each.type}", text=each.message[:300])


def serial_log(seen: Evidence) -> Iterator[Signal]:
    """The lines of the node's present boot, which began with its VM's start or with the kernel's banner.

    Turning Ready is no measure of that: the driver loads first, and a node can flap without a reboot.
    """
    banner = max((line.at for line in seen.lines if xid.begins_boot(line.text)), default=None)
    bounds = [seen.node.vm.started_at if seen.node.vm else None, banner]
    for line in seen.lines:
        if all(bound is None or line.at > bound for bound in bounds):
            yield from (signal.replace(at=line.at) for signal in xid.read_line(line.text))


def missing_gpus(seen: Evidence) -> Iterator[Signal]:
    """All GPUs vanish for a while whenever the driver or the device plugin starts, so that has to last."""
    node = seen.node
    since = seen.without_gpus_since if node.gpus == 0 else node.ready_since
    if node.ready and node.gpus < node.expected_gpus and since and seen.now - since >= seen.policy.gpu_grace:
        action = Action.REBOOT if node.gpus else Action.REVIEW
        yield Signal(
            key=f"gpus:{node.gpus}", action=action, meaning=f"{node.gpus} of {node.expected_gpus} GPUs"
        )


DETECTORS: tuple[Callable[[Evidence], Iterator[Signal]], ...] = (
    xid_condition,
    named_conditions,
    serial_log,
    missing_gpus,
)


def detect(seen: Evidence) -> list[Signal]:
    return [signal for detector in DETECTORS for signal in detector(seen)]
