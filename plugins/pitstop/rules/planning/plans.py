"""What planning produces."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from pitstop.model.reasons import Reason
from pitstop.model.text import json_time
from pitstop.model.windows import Window
from pitstop.state.claims import Batch


@dataclass(frozen=True)
class LastCalls:
    """What one workload loses to the deadlines that Pitstop cannot meet."""

    workload: str
    nodes: tuple[str, ...]
    stops: int
    gpu_hours_lost: float
    gpu_hours_if_stopped_once: float  # for all of those nodes together, before the first deadline


@dataclass(frozen=True)
class Forecast:
    """This window and the later ones, supposing that every job runs on until its expected end."""

    nights: tuple[tuple[Window, tuple[Batch, ...]], ...]
    at_risk: Mapping[str, tuple[datetime, Reason]]  # the deadlines that will not be met, each with the cause
    last_calls: tuple[LastCalls, ...] = ()  # the costliest first

    @property
    def gpu_hours_lost(self) -> float:
        planned = sum(batch.gpu_hours_lost for _, batches in self.nights for batch in batches)
        return round(planned + sum(each.gpu_hours_lost for each in self.last_calls), 1)

    def to_json(self) -> dict[str, Any]:
        keys = {"nodes", "workloads", "gpu_hours_lost"}
        return {
            "nights": [
                {
                    "start": json_time(window.start),
                    "batches": [batch.model_dump(mode="json", include=keys) for batch in batches],
                }
                for window, batches in self.nights
            ],
            "gpu_hours_lost": self.gpu_hours_lost,
            "last_calls": [asdict(each) for each in self.last_calls],
            "at_risk": [
                {"node": node, "deadline": json_time(at), **_with_code(why)}
                for node, (at, why) in sorted(self.at_risk.items())
            ],
        }


@dataclass(frozen=True)
class Plan:
    window: Window
    at: datetime
    limit: int
    out: frozenset[str]
    batches: tuple[Batch, ...]
    skipped: Mapping[str, Reason]
    warnings: tuple[str, ...] = ()
    forecast: Forecast | None = None

    @property
    def to_start(self) -> tuple[Batch, ...]:
        return tuple(batch for batch in self.batches if not batch.dry_run)

    def to_json(self) -> dict[str, Any]:
        return {
            "window": {
                "start": json_time(self.window.start),
                "end": json_time(self.window.end),
                "open": self.window.is_open(self.at),
            },
            "budget": {"limit": self.limit, "out": sorted(self.out)},
            "batches": [batch.model_dump(mode="json") for batch in self.batches],
            "skipped": [
                {"node": node, **_with_code(reason)} for node, reason in sorted(self.skipped.items())
            ],
            "warnings": list(self.warnings),
            "forecast": self.forecast and self.forecast.to_json(),
        }


def _with_code(reason: Reason) -> dict[str, str | None]:
    return {"reason": reason.text, "code": reason.code and reason.code.value}
