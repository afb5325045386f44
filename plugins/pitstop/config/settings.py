"""Every key of a cluster file, with its default. docs/cluster-files.md explains them."""

from datetime import timedelta
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pitstop.config import fields
from pitstop.config.faults import Faults, HealthCheck, Reports
from pitstop.config.fields import Duration, OneOrMore, PositiveDuration
from pitstop.config.section import Dates, Labels, Section, selector
from pitstop.config.upgrades import Upgrades
from pitstop.config.workloads import Activity, Workloads
from pitstop.core.faults import Action
from pitstop.core.kinds import Kind
from pitstop.core.policy import Budget, Policy
from pitstop.core.text import show_duration
from pitstop.core.windows import DAY, Calendar, WeeklyWindow


class Mode(StrEnum):
    DRY_RUN = "dry_run"
    APPROVE = "approve"
    AUTO = "auto"


class WindowSettings(Section):
    days: Annotated[tuple[fields.Day, ...], OneOrMore, Field(min_length=1)]
    start: fields.Clock
    end: fields.Clock

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.start == DAY:
            raise ValueError('a window cannot start at "24:00"; start it at "00:00" on the next day')
        if self.start == self.end:
            raise ValueError('start and end are the same; for a whole day use "00:00" to "24:00"')
        return self

    @property
    def weekly(self) -> WeeklyWindow:
        end = self.end if self.end > self.start else self.end + DAY
        return WeeklyWindow(frozenset(self.days), self.start, end)

    def __str__(self) -> str:
        start, end = (
            "{:02}:{:02}".format(*divmod(int(at.total_seconds()) // 60, 60)) for at in (self.start, self.end)
        )
        return f"{', '.join(fields.DAYS[day][:3] for day in sorted(set(self.days)))} from {start} to {end}"


class Maintenance(Section):
    timezone: fields.Zone
    windows: Annotated[tuple[WindowSettings, ...], Field(min_length=1, max_length=50)]
    blackouts: Annotated[tuple[Dates, ...], OneOrMore, Field(max_length=500)] = ()
    horizon: Duration = timedelta(days=3)
    idle_nodes: Literal["in_window", "any_time"] = "in_window"
    fence_lead: PositiveDuration | None = None
    cordoned_nodes: Literal["maintain", "skip"] = "maintain"
    bare_pods: Literal["block", "evict"] = "block"
    sub_block_machine_types: Annotated[tuple[str, ...], OneOrMore] = ()
    expected_duration: PositiveDuration = timedelta(hours=4)
    approval_lead: Annotated[Duration, Field(le=timedelta(days=3))] = timedelta(hours=6)
    last_call_lead: PositiveDuration = timedelta(minutes=30)
    drain_timeout: PositiveDuration = timedelta(hours=1)
    straggler_timeout: PositiveDuration = timedelta(hours=5)
    restart_timeout: PositiveDuration = timedelta(hours=8)
    verify_timeout: PositiveDuration = timedelta(minutes=30)
    wait_for_ongoing: bool = True
    retry_after: PositiveDuration = timedelta(hours=1)
    max_failures: Annotated[int, Field(ge=1)] = 2
    failure_memory: PositiveDuration = timedelta(hours=12)


class Modes(Section):
    maintenance: Mode | None = None
    last_calls: Mode | None = None
    quarantine: Mode | None = None
    reports: Mode | None = None
    upgrades: Mode | None = None


class Connections(Section):
    google: str | None = None
    impersonation_chain: Annotated[tuple[str, ...], OneOrMore] = ()
    endpoint: Literal["public", "private", "dns"] = "public"
    kubernetes: str | None = None
    prometheus: str | None = None

    @model_validator(mode="after")
    def _one_route(self) -> Self:
        if self.kubernetes and "endpoint" in self.model_fields_set:
            raise ValueError(
                "`endpoint` has no effect beside `kubernetes`, whose connection has its own address"
            )
        return self


class Nodes(Section):
    include: Labels = {}
    exclude: Labels = {}


class Polling(Section):
    interval: PositiveDuration = timedelta(seconds=60)
    drain_interval: PositiveDuration = timedelta(seconds=5)
    patrol_interval: PositiveDuration = timedelta(seconds=15)
    pod_interval: PositiveDuration = timedelta(minutes=2)
    patrol_round: PositiveDuration = timedelta(minutes=30)


class Settings(Section):
    name: fields.ClusterName
    project: fields.Project
    location: fields.Location
    gke_name: fields.ClusterName | None = None
    mode: Mode = Mode.DRY_RUN
    modes: Modes = Modes()
    max_unavailable: fields.NodeBudget = Budget(10, percent=True)
    max_oversized_batch: Annotated[int, Field(ge=0)] = 0
    connections: Connections = Connections()
    nodes: Nodes = Nodes()
    maintenance: Maintenance
    workloads: Workloads = Workloads()
    activity: Activity = Activity()
    faults: Faults = Faults()
    reports: Reports = Reports()
    health_check: HealthCheck = HealthCheck()
    upgrades: Upgrades = Upgrades()
    polling: Polling = Polling()

    def mode_for(self, kind: Kind) -> Mode:
        return getattr(self.modes, kind.mode_key) or self.mode

    @property
    def time_to_verify(self) -> timedelta:
        check = self.health_check
        return self.maintenance.verify_timeout + (check.timeout if check.cron_job else timedelta())

    @property
    def read_only(self) -> bool:
        return all(self.mode_for(kind) is Mode.DRY_RUN for kind in Kind)

    @property
    def planning_lead(self) -> timedelta:
        """How long before its window a nightly run starts."""
        asks = self.mode_for(Kind.MAINTENANCE) is Mode.APPROVE
        return self.maintenance.approval_lead if asks else timedelta()

    @property
    def resource_name(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/clusters/{self.gke_name or self.name}"

    @cached_property
    def policy(self) -> Policy:
        rules = self.maintenance
        blackouts = frozenset(
            span.first + offset * DAY
            for span in rules.blackouts
            for offset in range((span.last - span.first).days + 1)
        )
        return Policy(
            calendar=Calendar(rules.timezone, tuple(window.weekly for window in rules.windows), blackouts),
            budget=self.max_unavailable,
            max_oversized_batch=self.max_oversized_batch,
            include=selector(self.nodes.include),
            exclude=tuple(selector({key: values}) for key, values in self.nodes.exclude.items()),
            horizon=rules.horizon,
            expected_duration=rules.expected_duration,
            drain_timeout=rules.drain_timeout,
            last_call_lead=rules.last_call_lead,
            idle_any_time=rules.idle_nodes == "any_time",
            maintain_cordoned=rules.cordoned_nodes == "maintain",
            evict_bare_pods=rules.bare_pods == "evict",
            wait_for_ongoing=rules.wait_for_ongoing,
            sub_block_machine_types=frozenset(rules.sub_block_machine_types),
            conditions={name: Action(action) for name, action in self.faults.conditions.items()},
            gpu_grace=self.faults.gpu_grace,
            unready_wait=min(self.reports.unready_wait, rules.drain_timeout),
            status_timeout=self.reports.status_timeout,
            control_plane_duration=self.upgrades.control_plane_duration,
            node_duration=self.upgrades.node_duration,
            kinds=self.workloads.all_kinds,
            reserve=self.workloads.reserve,
            checkpoint_wait=self.workloads.checkpoint_wait,
            finish_wait=self.workloads.finish_wait,
            restart_cost=self.workloads.restart_cost,
            fence_lead=rules.fence_lead,
        )

    def advice(self) -> list[str]:
        """What is valid, but probably not what its author wants."""
        notes = []
        if not self.connections.google:
            notes.append("connections.google is not set, so this cluster's DAGs will refuse to run")
        expected = self.maintenance.expected_duration
        if all(rule.end - rule.start <= expected for rule in self.policy.calendar.weekly):
            notes.append(
                f"no window is longer than expected_duration ({show_duration(expected)}), "
                "so nodes are maintained only in their last window"
            )
        return notes
