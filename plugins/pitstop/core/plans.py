"""What planning produces."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from pitstop.core.windows import Window


class Batch(BaseModel, frozen=True, extra="allow"):
    """Nodes that are claimed, drained and released together."""

    nodes: tuple[str, ...]
    workloads: tuple[str, ...]
    method: Literal["label", "sub_block"]
    reason: str
    deadline: datetime
    due: bool = True  # false for idle nodes whose deadline is still far off
    urgent: bool = False  # may start although `expected_duration` no longer fits in the window
    oversized: bool = False  # indivisible, and bigger than the budget
    needs_approval: bool = False  # whatever the mode
    may_wait: bool = False  # for low activity, even if that costs it this window
    queues: tuple[str, ...] = ()  # Kueue's ClusterQueues that it holds
    gpu_hours_lost: float = 0  # an estimate


@dataclass(frozen=True)
class Forecast:
    """This window and the later ones, supposing that every job runs on until its expected end."""

    nights: tuple[tuple[Window, tuple[Batch, ...]], ...]
    at_risk: Mapping[str, tuple[datetime, str]]  # the deadlines that will not be met, each with the cause

    @property
    def gpu_hours_lost(self) -> float:
        return round(sum(batch.gpu_hours_lost for _, batches in self.nights for batch in batches), 1)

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
            "at_risk": [
                {"node": node, "deadline": json_time(at), "reason": why}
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
    skipped: Mapping[str, str]
    warnings: tuple[str, ...] = ()
    forecast: Forecast | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "window": {
                "start": json_time(self.window.start),
                "end": json_time(self.window.end),
                "open": self.window.is_open(self.at),
            },
            "budget": {"limit": self.limit, "out": sorted(self.out)},
            "batches": [batch.model_dump(mode="json") for batch in self.batches],
            "skipped": [{"node": node, "reason": reason} for node, reason in sorted(self.skipped.items())],
            "warnings": list(self.warnings),
            "forecast": self.forecast and self.forecast.to_json(),
        }


def json_time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
