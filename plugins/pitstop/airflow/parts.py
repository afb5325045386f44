"""Pieces that several DAGs share: defaults, form fields, the schedule, and starting other runs."""

from collections import defaultdict
from datetime import timedelta
from itertools import product
from pathlib import Path
from typing import Any

import pendulum
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import BaseOperator, MultipleCronTriggerTimetable, Param, TriggerRule

from pitstop.airflow import priority
from pitstop.airflow.approval import Approval
from pitstop.airflow.record import MARKERS, Record
from pitstop.airflow.waiting import Wait
from pitstop.batch import request
from pitstop.batch.admit import claim_budget, may_claim
from pitstop.batch.drain import drain_can_move, drain_nodes
from pitstop.batch.jobs import hand_back
from pitstop.batch.jobs.hand_back import jobs_have_news
from pitstop.config.files import Catalogue, ClusterFile
from pitstop.config.settings import Settings
from pitstop.faults import job_first, recover
from pitstop.model.runs import MAX_FORM_NODES, RECOVER_DAG
from pitstop.status.endings import Ending

__all__ = [
    "DAG_DEFAULTS",
    "ON_DEMAND",
    "approve_and_claim",
    "cluster_field",
    "drain",
    "dry_run_field",
    "hand_back_nodes",
    "nightly_schedule",
    "node_field",
    "optional_text",
    "override_field",
    "reason_field",
    "restart_jobs",
    "run_fields",
    "runbook",
    "show_outcome",
    "start_runs",
    "switch",
]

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
_REASON: dict[str, Any] = {"title": "Reason", "description": "Why, for the audit record.", "maxLength": 1000}


def cluster_field(files: Catalogue) -> Param:
    names = sorted(files.clusters)
    schema: dict[str, Any] = {"enum": names} if names else {}
    if len(names) == 1:  # with several, a person has to choose
        schema["default"] = names[0]
    return Param(type="string", title="Cluster", description="One for each valid cluster file.", **schema)


def dry_run_field() -> Param:
    return Param(
        True,
        type="boolean",
        title="Dry run",
        description="Change nothing, and show what would happen. The cluster's mode holds either way.",
    )


def override_field() -> Param:
    return switch(
        "Override the window",
        "Start now, whatever the window or blackout. Needs a reason, and goes on record.",
    )


def switch(title: str, description: str, *, on: bool = False) -> Param:
    return Param(on, type="boolean", title=title, description=description)


def optional_text(title: str, description: str, **schema: Any) -> Param:
    return Param(
        None, type=["null", "string"], title=title, description=description, maxLength=1000, **schema
    )


def node_field() -> Param:
    return Param(
        type="string", title="Node", description="Its name, as kubectl shows it.", minLength=1, maxLength=300
    )


def reason_field() -> Param:
    return Param(type="string", minLength=1, **_REASON)


def run_fields(*, nodes_required: bool) -> dict[str, Param]:
    """The form of a run that a person starts."""
    nodes: dict[str, Any] = {
        "title": "Nodes",
        "items": {"type": "string", "maxLength": 10_000},
        "maxItems": MAX_FORM_NODES,
    }
    if nodes_required:
        fields = {
            "nodes": Param(type="array", minItems=1, description="One name on each line.", **nodes),
            "reason": reason_field(),
        }
    else:
        only = "One name on each line, to take only these. Leave it empty for the whole plan."
        fields = {
            "nodes": Param(None, type=["null", "array"], description=only, **nodes),
            "reason": Param(None, type=["null", "string"], **_REASON),
        }
    return fields | {"dry_run": dry_run_field(), "override_window": override_field()}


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


def approve_and_claim(opening: BaseOperator, task_id: str) -> BaseOperator:
    """What follows the first task of a run. Approval comes before the claim, and holds nothing."""
    recovers = opening.dag_id == RECOVER_DAG  # whose approval may also be for a reset of the breaker
    approval = Approval(
        task_id="request_approval",
        question=recover.recovery_question if recovers else request.claim_question,
        record=recover.record_recovery_decision if recovers else request.record_claim_decision,
    )
    claim = Wait(
        task_id=task_id,
        step=recover.claim_node if recovers else claim_budget,
        wake_on=may_claim,
        trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
    )
    for task in (opening, approval, claim):
        task.priority_weight = priority.NEW_WORK
    opening >> [approval, claim]
    approval >> claim
    return claim


def drain(task_id: str) -> Wait:
    return Wait(task_id=task_id, step=drain_nodes, wake_on=drain_can_move, interval=_briskly)


def restart_jobs() -> Wait:
    return Wait(
        task_id="restart_jobs",
        step=job_first.restart_jobs,
        wake_on=job_first.jobs_can_move,
        interval=_briskly,
        trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
        priority_weight=priority.CLEAN_UP,
    )


def hand_back_nodes() -> Wait:
    return Wait(
        task_id="hand_back",
        step=hand_back.hand_back_nodes,
        wake_on=jobs_have_news,
        interval=_briskly,
        priority_weight=priority.CLEAN_UP,
    )


def _briskly(settings: Settings) -> timedelta:
    """For waits during which GPUs stand idle."""
    return min(settings.polling.interval, settings.polling.drain_interval)


def start_runs(task_id: str, planner: BaseOperator) -> Any:
    """One run for each launch that `planner` returns. It does not wait, as a retry could not reattach."""
    return TriggerDagRunOperator.partial(
        task_id=task_id,
        logical_date=None,
        skip_when_already_exists=True,
        map_index_template="{{ task.trigger_run_id }}",
        doc_md="Starts each run that was queued. Follow *Triggered DAG* to open it.",
    ).expand_kwargs(planner.output)


def show_outcome(record: Record) -> None:
    """Empty tasks, which take no worker. After a failure they are `upstream_failed`, so the run is red."""
    for ending, task_id in MARKERS.items():
        record >> EmptyOperator(
            task_id=task_id,
            task_display_name=ending.value,
            trigger_rule=TriggerRule.ALL_FAILED if ending is Ending.REFUSED else TriggerRule.ALL_SUCCESS,
            doc_md="This is green if the run ended so. The run's note says more.",
        )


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
