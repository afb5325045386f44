"""What the console asks of Airflow's database: open approvals and the state of runs; and starting a run."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow.api.common.trigger_dag import trigger_dag
from airflow.exceptions import DagNotFound, DagRunAlreadyExists, ParamValidationError
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.hitl import HITLDetail
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import and_, select

from pitstop.airflow.approval import STOPS
from pitstop.model.errors import InputError
from pitstop.model.runs import OUTCOME, RunRef, RunState, cluster_of
from pitstop.rules.planning import describe
from pitstop.state.claims import Interruption

_ENDED = {"success": RunState.SUCCEEDED, "failed": RunState.FAILED}


@dataclass(frozen=True)
class OpenApproval:
    subject: str
    damage: str
    stops: dict[str, Interruption]
    asked_by: str | None
    expires: datetime | None
    run: RunRef


def xcom_value(stored: Any) -> Any:
    """A task stores JSON, and `dag.test()` stores its text."""
    return json.loads(stored) if isinstance(stored, str) else stored


def open_approvals(only_cluster: str | None) -> dict[str, list[OpenApproval]]:
    """By cluster. A form need not name the only one."""
    found, task = defaultdict(list), TaskInstance
    of_task = and_(
        XComModel.dag_run_id == DagRun.id, XComModel.task_id == task.task_id, XComModel.key == STOPS
    )
    asking = (
        select(
            task.dag_id,
            task.run_id,
            task.trigger_timeout,
            DagRun.conf,
            DagRun.triggering_user_name,
            HITLDetail.subject,
            XComModel.value,
        )
        .select_from(task)
        .join(HITLDetail, HITLDetail.ti_id == task.id)
        .join(task.dag_run)
        .outerjoin(XComModel, of_task)
        .where(task.state == "awaiting_input", task.dag_id.startswith("gke_"))
        .order_by(task.trigger_timeout)
    )
    with create_session() as session:
        for dag_id, run_id, expires, form, user, subject, stored in session.execute(asking).all():
            if cluster := cluster_of(dag_id, {"cluster": only_cluster} | (form or {})):
                stops = {job: Interruption(**each) for job, each in (xcom_value(stored) or {}).items()}
                run = RunRef(dag_id=dag_id, run_id=run_id)
                subject = subject.removeprefix(f"{cluster}: ")
                found[cluster].append(
                    OpenApproval(subject, describe.damage(stops), stops, user, expires, run)
                )
    return found


def run_state(run: RunRef) -> RunState:
    with create_session() as session:
        state = session.scalar(select(DagRun.state).filter_by(**run.model_dump()))
    return RunState.GONE if state is None else _ENDED.get(state, RunState.ALIVE)


def is_dag_paused(dag_id: str) -> bool:
    with create_session() as session:
        return bool(session.scalar(select(DagModel.is_paused).filter_by(dag_id=dag_id)))


def outcome(run: RunRef) -> str | None:
    """In a word, for a run that a person has just started. None if there is no such run."""
    with create_session() as session:
        found = session.execute(select(DagRun.state, DagRun.conf).filter_by(**run.model_dump())).first()
    if found is None:
        return None
    return (
        str((found.conf or {}).get(OUTCOME, found.state.capitalize()))
        if found.state in _ENDED
        else "Under way"
    )


def start_run(run: RunRef, conf: dict[str, Any], user: str) -> None:
    """A form that is sent twice names the same run, and so starts one."""
    try:
        with suppress(DagRunAlreadyExists):
            trigger_dag(
                run.dag_id,
                run_id=run.run_id,
                conf=conf,
                triggered_by=DagRunTriggeredByType.UI,
                triggering_user_name=user,
            )
    except DagNotFound:
        raise InputError(f"Airflow has no DAG {run.dag_id}. `pitstop init` writes its file.") from None
    except (ParamValidationError, ValueError) as error:
        raise InputError(f"Airflow refused the run: {error}") from None
