"""Fitting groups into one window, within the budget."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from math import ceil

from pitstop.model.windows import Window
from pitstop.rules.planning.urgency import Urgency, Why, waves_in
from pitstop.rules.policy import Policy

MAX_IDLE_BATCH = 32  # one straggler holds up its whole batch
MAX_BATCHES = 200  # each is a DAG run, and a line in the ledger
# A run plans a moment after its window opens, and that moment should not cost it a whole wave.
_PLANNING_DELAY = timedelta(minutes=10)


@dataclass
class _Waves:
    """The window as waves of `expected_duration`, in each of which `room` nodes may be out."""

    room: int
    free: list[int]
    most_gpus: int | None
    stopped: Counter[int] = field(default_factory=Counter)  # GPUs, by wave
    idle: dict[int, list[list[Urgency]]] = field(default_factory=dict)

    def place(self, cost: int, gpus: int, *, alone: bool, sharing: bool) -> int | None:
        if cost == 0 and sharing and self.idle:  # it is out already, so it need not start a batch of its own
            return min(self.idle)
        for index, free in enumerate(self.free):
            stopped = self.stopped[index]
            crowded = self.most_gpus and gpus and stopped and stopped + gpus > self.most_gpus
            if (free == self.room if alone else cost <= free) and not crowded:
                self.stopped[index] += gpus
                self.free[index] = -1 if alone else free - cost
                return index
        return 0 if cost == 0 and self.free and not alone else None

    def share(self, index: int, urgency: Urgency) -> list[Urgency] | None:
        """Put a lone idle node in with others. Returns the batch if it had to start a new one."""
        batches = self.idle.setdefault(index, [])
        if batches and len(batches[-1]) < MAX_IDLE_BATCH:
            batches[-1].append(urgency)
            return None
        batches.append([urgency])
        return batches[-1]


@dataclass
class Filling:
    taken: list[list[Urgency]] = field(default_factory=list)  # each a batch
    overflow: list[Urgency] = field(default_factory=list)  # taken with no room, as it is their last window
    over_budget: list[Urgency] = field(default_factory=list)
    no_room: list[Urgency] = field(default_factory=list)


def fill(
    wanted: Iterable[Urgency],
    policy: Policy,
    window: Window,
    at: datetime,
    limit: int,
    down: frozenset[str],
    *,
    one_wave: bool = False,
) -> Filling:
    """Those that are due go first. `down` names the nodes that count against the budget already."""
    room = max(0, limit - len(down))
    length = window.end - max(window.start, at - _PLANNING_DELAY)
    most = 0 if window.end - at < policy.expected_duration else 1 if one_wave else MAX_BATCHES
    waves = _Waves(room, [room] * min(most, waves_in(length, policy)), policy.max_stopped_gpus)
    filling = Filling()
    for urgency in sorted(wanted, key=lambda each: not each.due):
        group = urgency.group
        cost = len(group.nodes) - len(down.intersection(group.nodes))
        oversized, sharing = len(group.nodes) > limit, group.idle and not group.by_sub_block
        if cost > room and not oversized:
            filling.over_budget.append(urgency)
            continue
        full = len(filling.taken) >= MAX_BATCHES
        index = (
            None if full else waves.place(cost, ceil(group.stopped_gpus), alone=oversized, sharing=sharing)
        )
        if index is None and (full or urgency.why is not Why.LAST_WINDOW):
            filling.no_room.append(urgency)
        elif index is not None and sharing:
            filling.taken += filter(None, [waves.share(index, urgency)])
        else:
            filling.taken.append([urgency])
            filling.overflow += [urgency] * (index is None)
    return filling
