"""The settings that decisions depend on. `pitstop.config` builds them from a cluster file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Self

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.selectors import Selector
from pitstop.model.text import show_time
from pitstop.model.windows import Calendar
from pitstop.model.workload_kinds import Kinds
from pitstop.state.faults import Action


@dataclass(frozen=True)
class Budget:
    amount: int
    percent: bool

    def of(self, nodes: int) -> int:
        return max(1, nodes * self.amount // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}%" if self.percent else str(self.amount)


@dataclass(frozen=True)
class Policy:
    calendar: Calendar
    budget: Budget
    max_oversized_batch: int
    include: Selector
    exclude: tuple[Selector, ...]
    horizon: timedelta
    expected_duration: timedelta
    drain_timeout: timedelta
    last_call_lead: timedelta
    idle_any_time: bool
    maintain_cordoned: bool
    evict_bare_pods: bool
    wait_for_ongoing: bool
    sub_block_machine_types: frozenset[str]
    conditions: Mapping[str, Action]
    conditions_that_can_wait: frozenset[str]
    not_ready_grace: timedelta
    may_reset: bool
    standbys: Mapping[str, int]  # by pool
    probation: timedelta | None
    gpu_grace: timedelta
    unready_wait: timedelta
    status_timeout: timedelta
    control_plane_duration: timedelta
    node_duration: timedelta
    kinds: Kinds
    reserve: bool
    spare_wait: timedelta
    max_stopped_gpus: int | None
    prefer_clean_nodes: bool
    checkpoint_wait: timedelta
    finish_wait: timedelta
    restart_cost: timedelta
    taint_lead: timedelta | None
    label_grouped: bool = False
    later_budget: Budget | None = None  # of the cluster file as it is now, for a run that began with another

    def selects(self, node: Node) -> bool:
        excluded = any(selector.matches(node.labels) for selector in self.exclude)
        return self.include.matches(node.labels) and not excluded

    def manages(self, node: Node) -> bool:
        return node.has_gpus and self.selects(node) and not node.unsupported

    def why_not_managed(self, node: Node) -> str | None:
        if self.manages(node):
            return None
        return node.unsupported or (
            Code.NOT_MANAGED.because("the node selectors leave it out")
            if node.has_gpus
            else Code.NOT_MANAGED.because("it has no GPUs")
        )

    def goes_down_together(self, node: Node) -> bool:
        """Whether this node's sub-block goes down as one, whoever starts its maintenance."""
        return node.family.sub_block or node.machine_type in self.sub_block_machine_types

    def by_sub_block(self, node: Node) -> bool:
        """Whether this node's maintenance is started for its whole sub-block, and never by label.

        The repair of one host is no part of a grouped reservation's schedule.
        """
        grouped = node.vm is not None and node.vm.grouped and not (node.event and node.event.repair)
        return (grouped and not self.label_grouped) or self.goes_down_together(node)

    def stricter(self, later: "Policy") -> Self:
        """Nothing that either forbids: for a run that outlasts a change of its cluster file."""
        return replace(
            self.blacking_out(later.calendar.blackouts),
            later_budget=later.budget,
            max_oversized_batch=min(self.max_oversized_batch, later.max_oversized_batch),
            max_stopped_gpus=min(filter(None, [self.max_stopped_gpus, later.max_stopped_gpus]), default=None),
            include=Selector(tuple(dict.fromkeys(self.include.requirements + later.include.requirements))),
            exclude=tuple(dict.fromkeys(self.exclude + later.exclude)),
            maintain_cordoned=self.maintain_cordoned and later.maintain_cordoned,
            evict_bare_pods=self.evict_bare_pods and later.evict_bare_pods,
            may_reset=self.may_reset and later.may_reset,
        )

    def limit(self, fleet: Fleet) -> int:
        """How many nodes may be out at once."""
        size = self.size(fleet)
        return min(self.budget.of(size), (self.later_budget or self.budget).of(size))

    def size(self, fleet: Fleet) -> int:
        return sum(map(self.manages, fleet.nodes.values()))

    def out(self, fleet: Fleet) -> frozenset[str]:
        return frozenset(node.name for node in fleet.nodes.values() if node.out and self.manages(node))

    def blacking_out(self, days: Iterable[date]) -> Self:
        return replace(self, calendar=replace(self.calendar, blackouts=self.calendar.blackouts.union(days)))

    def local(self, moment: datetime) -> str:
        return show_time(moment, self.calendar.zone)
