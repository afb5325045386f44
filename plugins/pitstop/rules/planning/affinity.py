"""The pod affinity that keeps new work away from pending maintenance."""

from datetime import datetime
from typing import Any

from pitstop.model.gke import SCHEDULED_TIME


def avoid_maintenance(after: datetime | None = None) -> dict[str, Any]:
    """Admit nodes with no maintenance and, given `after`, those whose maintenance starts later than that."""
    # Terms are alternatives. `Gt` alone would turn away every node without the label, and the API
    # server accepts its bound only as a string.
    expressions: list[dict[str, Any]] = [{"key": SCHEDULED_TIME, "operator": "DoesNotExist"}]
    if after is not None:
        expressions.append({"key": SCHEDULED_TIME, "operator": "Gt", "values": [str(int(after.timestamp()))]})
    terms = [{"matchExpressions": [expression]} for expression in expressions]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
