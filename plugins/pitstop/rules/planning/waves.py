"""Fitting groups into one window, within the budgets."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from math import ceil
from typing import NamedTuple

from pitstop.model.reasons import Code
from pitstop.model.windows import Window
from pitstop.rules.planning.urgency import Urgency, Why, waves_in
from pitstop.rules.policy import Policy
from pitstop.rules.pools import Capacity, PoolBudget

MAX_IDLE_BATCH = 32  # one straggler holds up its whole batch
MAX_BATCHES = 1000  # each is a DAG run, started by one mapped task, of which Airflow allows 1,024
FULL = Code.WINDOW_FULL.because(f"the limit of {MAX_BATCHES} batches in one plan is reached")
# A run plans a moment after its window opens, and that moment should not cost it a whole wave.
_PLANNING_DELAY = timedelta(minutes=10)


class _Need(NamedTuple):
    """What one group takes of the waves."""

    costs: dict[PoolBudget | None, int]  # in nodes, of each pool's budget; and under None, of the cluster's
    gpus: int
    alone: bool  # it exceeds a budget
    before: int  # the wave at which its own window has closed
    waves: int


@dataclass
class _Waves:
    """The window as waves of `expected_duration`. In each, every budget has its room."""

    rooms: dict[PoolBudget | None, int]
    used: list[Counter[PoolBudget | None]]
    most_gpus: int | None
    stopped: Counter[int] = field(default_factory=Counter)  # GPUs, by wave
    idle: dict[Hashable, dict[int, list[Urgency]]] = field(default_factory=lambda: defaultdict(dict))

    def place(self, need: _Need) -> int | None:
        for index in range(min(need.before, len(self.used))):
            stopped, held = self.stopped[index], self.used[index : index + need.waves]
            crowded = self.most_gpus and need.gpus and stopped and stopped + need.gpus > self.most_gpus
            if not crowded and all(self._has_room(each, need) for each in held):
                self.stopped[index] += need.gpus
                for each in held:
                    each.update({None: self.rooms[None] + 1} if need.alone else need.costs)
                return index
        return 0 if need.costs[None] == 0 and need.before and self.used and not need.alone else None

    def share(self, index: int, alike: Hashable, urgency: Urgency) -> list[Urgency] | None:
        """Put a lone idle node in with others like it. Returns the batch if it had to start a new one."""
        batch = self.idle[alike].get(index)
        if batch and len(batch) < MAX_IDLE_BATCH:
            batch.append(urgency)
            return None
        self.idle[alike][index] = [urgency]
        return self.idle[alike][index]

    def _has_room(self, used: Counter[PoolBudget | None], need: _Need) -> bool:
        if need.alone:
            return not used[None]
        return all(used[budget] + cost <= self.rooms[budget] for budget, cost in need.costs.items())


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
    capacity: Capacity,
    *,
    one_wave: bool = False,
) -> Filling:
    """Those that are due go first."""
    most = 1 if one_wave else MAX_BATCHES

    @cache
    def waves_until(end: datetime) -> int:
        length = end - max(window.start, at - _PLANNING_DELAY)
        return 0 if end - at < policy.expected_duration else min(most, waves_in(length, policy))

    rooms: dict[PoolBudget | None, int] = {each: each.room(capacity.down) for each in capacity.pools}
    rooms[None] = capacity.room
    waves = _Waves(rooms, [Counter() for _ in range(waves_until(window.end))], policy.max_stopped_gpus)
    filling = Filling()
    for urgency in sorted(wanted, key=lambda each: not each.due):
        group = urgency.group
        taken = [name for name in group.nodes if name not in capacity.down]
        costs: dict[PoolBudget | None, int] = {None: len(taken)}
        costs |= {each: cost for each in capacity.pools if (cost := len(each.nodes.intersection(taken)))}
        oversized = capacity.exceeded_by(group.nodes) is not None
        sharing = group.idle and group.method == "label" and not group.destroys
        if not oversized and any(cost > rooms[budget] for budget, cost in costs.items()):
            filling.over_budget.append(urgency)
            continue
        # Nodes share a batch only if they share a policy.
        alike = frozenset((*policy.entries_for(pool), kind) for pool, kind in group.pools.items())
        full = len(filling.taken) >= MAX_BATCHES
        if full:
            index = None
        elif sharing and not taken and waves.idle[alike]:  # it is out already, and needs no batch of its own
            index = min(waves.idle[alike])
        else:
            lasts = group.waves(at, policy) or MAX_BATCHES
            index = waves.place(
                _Need(costs, ceil(group.stopped_gpus), oversized, waves_until(urgency.closes), lasts)
            )
        if index is None and (full or urgency.why is not Why.LAST_WINDOW):
            filling.no_room.append(urgency)
        elif index is not None and sharing:
            filling.taken += filter(None, [waves.share(index, alike, urgency)])
        else:
            filling.taken.append([urgency])
            if index is None:
                filling.overflow.append(urgency)
    return filling
