"""What a task asks or tells Airflow about DAG runs. Only this module uses the task runner's internals."""

import logging

from airflow.sdk import Context
from airflow.sdk.bases.skipmixin import XCOM_SKIPMIXIN_KEY, XCOM_SKIPMIXIN_SKIPPED
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from pitstop.model.runs import Run, RunRef, RunState

log = logging.getLogger(__name__)

_ENDED = {"success": RunState.SUCCEEDED, "failed": RunState.FAILED}
_TASK_ENDED = {"success", "failed", "skipped", "upstream_failed", "removed"}


def run_state(run: RunRef) -> RunState:
    """A deleted run and an outage raise the same error; only the status code tells them apart."""
    try:
        state = RuntimeTaskInstance.get_dagrun_state(run.dag_id, run.run_id)
    except Exception as error:
        if isinstance(error, AirflowRuntimeError) and _is_not_found(error):
            return RunState.GONE
        log.warning("Airflow did not say what became of %s: %s", run, error)
        return RunState.UNKNOWN
    return _ENDED.get(getattr(state, "value", state), RunState.ALIVE)


def is_starting_runs(run: RunRef) -> bool:
    """Whether one of its `start_` tasks has yet to end. If Airflow does not say, it may."""
    try:
        states = RuntimeTaskInstance.get_task_states(dag_id=run.dag_id, run_ids=[run.run_id]).get(
            run.run_id, {}
        )
    except Exception as error:
        log.warning("Airflow did not say how the tasks of %s stand: %s", run, error)
        return True
    return any(task.startswith("start_") and str(state) not in _TASK_ENDED for task, state in states.items())


def is_dag_paused(dag_id: str) -> bool:
    """Only a forecast depends on it, so no answer counts as no."""
    try:
        return bool(RuntimeTaskInstance.get_dag(dag_id).is_paused)
    except Exception as error:
        log.warning("Airflow did not say whether %s is paused: %s", dag_id, error)
        return False


def _is_not_found(error: AirflowRuntimeError) -> bool:
    # A proxy in front of a stopped API server can answer 404 too, but not with Airflow's reason in it.
    detail = error.error.detail or {}
    return detail.get("status_code") == 404 and "not_found" in str(detail.get("detail"))


def skip_downstream(context: Context, task_ids: list[str]) -> None:
    """Unlike `SkipMixin.skip`, it does not end the task, which may still fail.

    The scheduler heeds it only from an operator that sets `inherits_from_skipmixin`.
    """
    context["ti"].xcom_push(XCOM_SKIPMIXIN_KEY, {XCOM_SKIPMIXIN_SKIPPED: task_ids})


def this_run(context: Context) -> Run:
    dag_run = context["dag_run"]
    scheduled = dag_run.run_type == "scheduled"
    form = {} if scheduled else context["params"]  # the form's defaults are for people, not the schedule
    return Run.from_form(
        form,
        ref=RunRef(dag_id=dag_run.dag_id, run_id=dag_run.run_id),
        due_at=dag_run.run_after,
        scheduled=scheduled,
        cleared=bool(dag_run.clear_number),
        user=dag_run.triggering_user_name,
    )
