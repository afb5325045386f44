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
    """The most nodes that may have faults within the window: a count, or a share rounded down to at least
    3."""
    window: PositiveDuration = timedelta(hours=1)
    """That window."""
    max_out: NodeBudget = Budget(10, percent=True)
    """The most that may be quarantined or in repair at once, likewise."""

    @property
    def rule(self) -> Breaker:
        return Breaker(self.max_new, self.window, self.max_out)


class Faults(Section):
    logs: bool = True
    """Look for Xid lines in Cloud Logging."""
    log_lookback: PositiveDuration = timedelta(hours=1)
    """How far back. After a tripped breaker or an undone batch, it reaches back over that time too."""
    conditions: dict[str, Literal["reboot", "maintenance", "report", "review"]] = {}
    """Node conditions, each with `reboot`, `maintenance`, `report` or `review`: `{GpuMemWatch: reboot}`."""
    gpu_grace: Duration = timedelta(minutes=15)
    """How long GPUs may be missing after a node comes up, or all be missing at any time."""
    booking_wait: Duration = timedelta(hours=6)
    """How long to wait for Google to book a repair."""
    memory: PositiveDuration = timedelta(days=30)
    """How long a treatment counts against a host."""
    approval_timeout: PositiveDuration = timedelta(hours=12)
    """How long a request for approval about a fault stays open."""
    breaker: BreakerSettings = BreakerSettings()


class Reports(Section):
    machine_types: Annotated[tuple[str, ...], OneOrMore] = REPORTABLE_MACHINE_TYPES
    """Those that can be reported. By default, those of the [machine families](faults.md#machine-families)."""
    monthly_allowance: Count = 10
    """Reports in any 30 days for each reservation that is not `ALL_CAPACITY`."""
    allowances: dict[str, Count] = {}
    """The same for single reservations, by name."""
    unready_wait: Duration = timedelta(minutes=5)
    """How long the pods of a node that is not Ready get to end, before it is reported anyway."""
    status_timeout: PositiveDuration = timedelta(hours=1)
    """Then a report with no result raises an alert, or fails if its label has gone."""
    overdue_after: PositiveDuration = timedelta(days=14)
    """Then a repair raises an alert. The wait goes on."""
    retries: Annotated[Count, Field(le=10)] = 2
    """After a passing failure. At most 10."""
    retry_after: Duration = timedelta(minutes=30)
    """Before each of those."""
    start_vm: Literal["approve", "auto"] = "approve"
    """Whether starting a `TERMINATED` VM needs approval, or is `auto`."""
    start_after: Duration = timedelta(minutes=10)
    """How long a VM must have been `TERMINATED` first."""
    start_retry: PositiveDuration = timedelta(hours=1)
    """Between starts that fail."""

    def allowance(self, reservation: str) -> int:
        return self.allowances.get(reservation.rsplit("/", 1)[-1], self.monthly_allowance)


class HealthCheck(Section):
    cron_job: ObjectName | None = None
    """A suspended CronJob in namespace `pitstop`, whose Job must pass on a node before its release."""
    timeout: PositiveDuration = timedelta(minutes=30)
    """That Job's time limit, which is added to `verify_timeout`."""
