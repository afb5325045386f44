"""What every DAG is made with, and a cluster's schedule and page."""

from collections import defaultdict
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any

import pendulum
from airflow.sdk import MultipleCronTriggerTimetable

from pitstop.airflow import priority
from pitstop.config.files import ClusterFile
from pitstop.config.settings import Settings

# Every step is safe to repeat. No `dagrun_timeout` anywhere: it would skip the clean-up.
DAG_DEFAULTS: dict[str, Any] = {
    "start_date": pendulum.datetime(2026, 1, 1),
    "catchup": False,
    "default_args": {
        "owner": "pitstop",
        "weight_rule": priority.RULE,
        "priority_weight": priority.UNDER_WAY,
        "retries": 5,
        "retry_delay": timedelta(seconds=10),
        "retry_exponential_backoff": 2,
        "max_retry_delay": timedelta(minutes=5),
    },
}


# For the DAGs that others start. The ledger bounds what is out; a queued run would only hold up its queue.
ON_DEMAND: dict[str, Any] = {
    **DAG_DEFAULTS,
    "schedule": None,
    "is_paused_upon_creation": False,
    "max_active_runs": 1024,
}


def nightly_schedule(settings: Settings) -> MultipleCronTriggerTimetable:
    """When each window opens; in `approve`, `approval_lead` before that."""
    days_at: dict[tuple[int, int], set[int]] = defaultdict(set)
    for window, lead in product(settings.every_window, settings.planning_leads.values()):
        moment = window.start - lead
        hour, minute = divmod(moment.seconds // 60, 60)
        days_at[hour, minute] |= {(day + 1 + moment.days) % 7 for day in window.days}  # cron's Sunday is 0
    crons = [
        f"{minute} {hour} * * {','.join(map(str, sorted(days)))}"
        for (hour, minute), days in sorted(days_at.items())
    ]
    return MultipleCronTriggerTimetable(*crons, timezone=settings.maintenance.timezone.key)


def runbook(text: str | None, file: ClusterFile) -> str:
    """A DAG's page, followed by the settings of its cluster."""
    settings = file.settings
    windows = "; ".join(map(str, settings.maintenance.windows))
    return (
        f"{text}\n#### This cluster\n\n"
        f"- GKE: `{settings.resource_name}`\n"
        f"- Mode: {settings.modes_in_words}\n"
        f"- Budget: {settings.max_unavailable} of its nodes\n"
        f"- Windows ({settings.maintenance.timezone.key}): {windows}\n"
        + "".join(f"- Pool `{pattern}`: {entry}\n" for pattern, entry in settings.pools.items())
        + f"- File: `{Path(file.path).name}`\n"
    )
