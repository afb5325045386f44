"""What planning produces."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from pitstop.core.windows import Window


class Batch(BaseModel, frozen=True):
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


@dataclass(frozen=True)
class Plan:
    window: Window
    at: datetime
    limit: int
    out: frozenset[str]
    batches: tuple[Batch, ...]
    skipped: Mapping[str, str]
    warnings: tuple[str, ...] = ()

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
        }


def json_time(moment: datetime) -> str:
    return moment.isoformat().replace("+00:00", "Z")
