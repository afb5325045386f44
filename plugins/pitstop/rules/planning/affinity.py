"""The pod affinity that keeps new work away from pending maintenance."""

from datetime import datetime
from typing import Any

from pitstop.model.gke import SCHEDULED_TIME


def avoid_maintenance(after: datetime | None = None) -> dict[str, Any]:
    """Prefer nodes with no maintenance and, given `after`, those whose maintenance starts later than that.

    It cannot be required. The label lingers after maintenance, so a job could not return to its own nodes.
    """
    # `Gt` alone would miss every node without the label. The API server takes its bound only as a string.
    expressions: list[dict[str, Any]] = [{"key": SCHEDULED_TIME, "operator": "DoesNotExist"}]
    if after is not None:
        expressions.append({"key": SCHEDULED_TIME, "operator": "Gt", "values": [str(int(after.timestamp()))]})
    terms = [{"weight": 100, "preference": {"matchExpressions": [each]}} for each in expressions]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}
