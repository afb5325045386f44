"""The keys of a cluster file that concern faulty hosts."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from pitstop.config.fields import Duration, NodeBudget, ObjectName, OneOrMore, PositiveDuration
from pitstop.config.section import Section
from pitstop.model.machine_families import REPORTABLE_MACHINE_TYPES
from pitstop.rules.faults.breaker import Breaker
from pitstop.rules.policy import Budget

Count = Annotated[int, Field(ge=0)]


class BreakerSettings(Section):
    max_new: NodeBudget = Budget(2, percent=True)
    """The breaker trips if more nodes than this show faults within `window`: a count, or a share rounded down
    to at least 3."""
    window: PositiveDuration = timedelta(hours=1)
    """The period over which `max_new` is counted."""
    max_out: NodeBudget = Budget(10, percent=True)
    """The breaker trips if more nodes than this would be quarantined or in repair at once: a count, or a
    share rounded down to at least 3."""

    @property
    def rule(self) -> Breaker:
        return Breaker(self.max_new, self.window, self.max_out)


class Faults(Section):
    logs: bool = True
    """Whether Pitstop looks for Xid lines in Cloud Logging."""
    log_lookback: PositiveDuration = timedelta(hours=1)
    """How far back it searches. After a tripped breaker or an undone batch, it also searches the time in
    which faults went unheeded."""
    conditions: dict[str, Literal["reboot", "maintenance", "report", "review"]] = {}
    """Node conditions that count as faults, each with `reboot`, `maintenance`, `report` or `review`:
    `{GpuMemWatch: reboot}`."""
    gpu_grace: Duration = timedelta(minutes=15)
    """How long some GPUs may be missing after a node turns Ready, or all of them at any time, before that
    counts as a fault."""
    booking_wait: Duration = timedelta(hours=6)
    """How long Pitstop waits for Google to book a repair, before it reports the host."""
    memory: PositiveDuration = timedelta(days=30)
    """How long Pitstop remembers a host's remedy. Another fault within this time leads to a report."""
    approval_timeout: PositiveDuration = timedelta(hours=12)
    """How long a request for approval about a fault stays open."""
    breaker: BreakerSettings = BreakerSettings()


class Reports(Section):
    machine_types: Annotated[tuple[str, ...], OneOrMore] = REPORTABLE_MACHINE_TYPES
    """The machine types whose hosts can be reported. By default, those of the [machine
    families](faults.md#machine-families)."""
    monthly_allowance: Count = 10
    """The most reports in any 30 days, for each reservation that is not `ALL_CAPACITY`."""
    allowances: dict[str, Count] = {}
    """Other allowances for single reservations, by name."""
    unready_wait: Duration = timedelta(minutes=5)
    """How long the pods of a node that is not Ready get to end, before it is reported anyway."""
    status_timeout: PositiveDuration = timedelta(hours=1)
    """How long a report may have no result. It then raises an alert, or fails if its label has gone."""
    overdue_after: PositiveDuration = timedelta(days=14)
    """How long a repair may take before it raises an alert. The wait goes on."""
    retries: Annotated[Count, Field(le=10)] = 2
    """How many times Pitstop retries a report after a transient failure. At most 10."""
    retry_after: Duration = timedelta(minutes=30)
    """How long it waits before each retry."""
    start_vm: Literal["approve", "auto"] = "approve"
    """Whether starting a `TERMINATED` VM needs approval, or is `auto`."""
    start_after: Duration = timedelta(minutes=10)
    """How long a VM must have been `TERMINATED` before Pitstop starts it."""
    start_retry: PositiveDuration = timedelta(hours=1)
    """How long Pitstop waits after a failed start, before it tries again."""

    def allowance(self, reservation: str) -> int:
        return self.allowances.get(reservation.rsplit("/", 1)[-1], self.monthly_allowance)


class HealthCheck(Section):
    cron_job: ObjectName | None = None
    """A suspended CronJob in namespace `pitstop`, whose Job must pass on a node before its release."""
    timeout: PositiveDuration = timedelta(minutes=30)
    """That Job's time limit, which is added to `verify_timeout`."""
