"""The keys of a cluster file that concern faulty hosts."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from pitstop.config.fields import Duration, NodeBudget, ObjectName, OneOrMore, PositiveDuration
from pitstop.config.section import Section
from pitstop.core import gke
from pitstop.core.breaker import Breaker
from pitstop.core.policy import Budget

Count = Annotated[int, Field(ge=0)]


class BreakerSettings(Section):
    max_new: NodeBudget = Budget(2, percent=True)
    window: PositiveDuration = timedelta(hours=1)
    max_out: NodeBudget = Budget(10, percent=True)

    @property
    def rule(self) -> Breaker:
        return Breaker(self.max_new, self.window, self.max_out)


class Faults(Section):
    logs: bool = True
    log_lookback: PositiveDuration = timedelta(hours=1)
    conditions: dict[str, Literal["reboot", "maintenance", "report", "review"]] = {}
    gpu_grace: Duration = timedelta(minutes=15)
    booking_wait: Duration = timedelta(hours=6)
    memory: PositiveDuration = timedelta(days=30)
    approval_timeout: PositiveDuration = timedelta(hours=12)
    breaker: BreakerSettings = BreakerSettings()


class Reports(Section):
    machine_types: Annotated[tuple[str, ...], OneOrMore] = gke.REPORTABLE_MACHINE_TYPES
    monthly_allowance: Count = 10
    allowances: dict[str, Count] = {}
    unready_wait: Duration = timedelta(minutes=5)
    status_timeout: PositiveDuration = timedelta(hours=1)
    overdue_after: PositiveDuration = timedelta(days=14)
    retries: Annotated[Count, Field(le=10)] = 2
    retry_after: Duration = timedelta(minutes=30)
    start_vm: Literal["approve", "auto"] = "approve"
    start_after: Duration = timedelta(minutes=10)
    start_retry: PositiveDuration = timedelta(hours=1)

    def allowance(self, reservation: str) -> int:
        return self.allowances.get(reservation.rsplit("/", 1)[-1], self.monthly_allowance)


class HealthCheck(Section):
    cron_job: ObjectName | None = None
    timeout: PositiveDuration = timedelta(minutes=30)
