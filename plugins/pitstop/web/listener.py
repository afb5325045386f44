"""In the scheduler, as a run ends: writes its outcome where Airflow shows runs, and closes stale approvals.

A task can do neither, since it has no way to Airflow's database. Airflow logs an error here, and goes on.
"""

from typing import TYPE_CHECKING, Any

from airflow.listeners import hookimpl

if TYPE_CHECKING:
    from airflow.models.dagrun import DagRun


@hookimpl
def on_dag_run_success(dag_run: "DagRun", msg: str) -> None:
    _ended(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: "DagRun", msg: str) -> None:
    _ended(dag_run)


def _ended(dag_run: Any) -> None:
    if dag_run.dag_id.startswith("gke_"):
        from pitstop.web import ended_runs  # every task loads this module

        ended_runs.annotate(dag_run)
