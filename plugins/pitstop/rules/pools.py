"""What a cluster file says of single node pools, and the budgets that follow from that."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, field
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count, show_list
from pitstop.model.windows import WeeklyWindow


@dataclass(frozen=True)
class Budget:
    amount: int
    percent: bool

    def of(self, nodes: int) -> int:
        return max(1, nodes * self.amount // 100) if self.percent else self.amount

    def rounded_up(self, whole: int) -> int:
        return -(-whole * self.amount // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


@dataclass(frozen=True, eq=False)
class PoolPolicy:
    """One entry under `pools`. Whatever it leaves out is the cluster's."""

    pattern: str = ""
    weekly: tuple[WeeklyWindow, ...] | None = None
    budget: Budget | None = None
    horizon: timedelta | None = None
    floor: Budget | None = None  # of each service's replicas
    acts: Mapping[str, bool] = field(default_factory=dict)  # by each key of `modes` for which it names a mode


NO_ENTRY = PoolPolicy()


class PoolBudget(NamedTuple):
    """The pools that one entry matches share its budget."""

    pattern: str
    limit: int
    nodes: frozenset[str]

    def room(self, out: Set[str]) -> int:
        return max(0, self.limit - len(self.nodes & out))

    def admits(self, nodes: Collection[str], out: Set[str]) -> bool:
        return not (cost := self._cost(nodes, out)) or cost <= self.room(out)

    def refusal(self, nodes: Collection[str], out: Set[str]) -> Reason | None:
        if self.admits(nodes, out):
            return None
        return no_budget(self._cost(nodes, out), self.limit, self.nodes & out, f" of pool {self.pattern}")

    def _cost(self, nodes: Collection[str], out: Set[str]) -> int:
        return sum(name not in out for name in self.nodes.intersection(nodes))


class Capacity(NamedTuple):
    """Every budget of a cluster, and the nodes that count against them already."""

    limit: int
    pools: tuple[PoolBudget, ...] = ()
    down: frozenset[str] = frozenset()

    @property
    def room(self) -> int:
        return max(0, self.limit - len(self.down))

    def tightest(self, nodes: Collection[str]) -> int:
        return min([self.limit, *(each.limit for each in self.pools if not each.nodes.isdisjoint(nodes))])

    def exceeded_by(self, nodes: Collection[str]) -> int | None:
        """The budget that these nodes are too many for, even with no other node out."""
        sizes = [
            (len(nodes), self.limit),
            *((len(each.nodes.intersection(nodes)), each.limit) for each in self.pools),
        ]
        return next((most for size, most in sizes if size > most), None)

    def refusal(self, nodes: Collection[str]) -> Reason:
        """For nodes that do not fit."""
        cost = len(set(nodes) - self.down)
        return over_pool_budget(self.pools, nodes, self.down) or no_budget(cost, self.limit, self.down)


def no_budget(cost: int, limit: int, out: Collection[str], whose: str = "") -> Reason:
    return Code.OVER_BUDGET.because(
        f"the budget{whose} is {count(limit, 'node')}, with {len(out)} out already "
        f"({show_list(sorted(out))}), "
        f"and this needs {cost} more"
    )


@lru_cache(maxsize=4096)
def entry_for(entries: tuple[PoolPolicy, ...], pool: str) -> PoolPolicy:
    return next((each for each in entries if fnmatchcase(pool, each.pattern)), NO_ENTRY)


def by_precedence(patterns: Iterable[str]) -> list[str]:
    """A whole name first, and then the longest pattern. The order in the file does not count."""
    return sorted(patterns, key=lambda each: ("*" in each, -len(each), each))


def over_pool_budget(budgets: Iterable[PoolBudget], nodes: Collection[str], out: Set[str]) -> Reason | None:
    return next(filter(None, (each.refusal(nodes, out) for each in budgets)), None)
