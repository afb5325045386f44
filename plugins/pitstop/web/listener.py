"""In the scheduler, as a run ends: writes its outcome where Airflow shows runs.

Nothing reads that back, as a scheduler may have no plugins. Airflow logs an error here, and goes on.
"""

from typing import Any

from airflow.listeners import hookimpl


@hookimpl
def on_dag_run_success(dag_run: Any, msg: str) -> None:
    _ended(dag_run)


@hookimpl
def on_dag_run_failed(dag_run: Any, msg: str) -> None:
    _ended(dag_run)


def _ended(dag_run: Any) -> None:
    if dag_run.dag_id.startswith("gke_"):
        from pitstop.web import ended_runs  # every task loads this module

        ended_runs.annotate(dag_run)
