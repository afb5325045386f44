"""The Fleet and Audit pages. A user sees a cluster if Airflow lets them see its patrol's runs."""

import json
import time
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from airflow.configuration import conf
from airflow.models.dagrun import DagRun
from airflow.models.hitl import HITLDetail
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, Query, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import select

from pitstop.airflow import archive
from pitstop.airflow.contexts import context_outside_runs
from pitstop.airflow.notify import run_path
from pitstop.config.files import Catalogue, ClusterFile, load_folder
from pitstop.model.runs import PATROL_PREFIX, RunRef, cluster_of
from pitstop.model.text import show_duration, show_list
from pitstop.runtime import cache
from pitstop.runtime.context import utc_now
from pitstop.status import audit_search, overview

MAX_ROWS = 500  # on the page; an export has them all
_PATIENCE = 3  # seconds

_OVERVIEW_LASTS = timedelta(seconds=20)

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)
templates = Environment(
    loader=PackageLoader("pitstop.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
# The pages are one level below Airflow's root, wherever a proxy puts that.
templates.globals.update(
    STATES=overview.STATES,
    headline=overview.headline,
    run_url=lambda run: f"../{run_path(run)}",
    RunRef=RunRef,
)
templates.filters.update(duration=show_duration, listed=show_list)


@app.get("/")
def fleet(user: GetUserDep) -> HTMLResponse:
    files, waiting = _clusters(user), _approvals(user)
    clusters = [
        {"settings": file.settings, "reading": reading, "approvals": waiting.get(file.settings.name, [])}
        for file, reading in zip(files, _overviews(files), strict=True)
    ]
    return HTMLResponse(templates.get_template("fleet.html").render(clusters=clusters, now=utc_now()))


@app.get("/audit")
def audit(
    viewer: GetUserDep,
    query: Annotated[audit_search.Query, Depends()],
    cluster: str = "",
    days: Annotated[int, Query(ge=1, le=3660)] = 30,
    export: Literal["", "json", "csv"] = "",
) -> Response:
    names, today = [file.settings.name for file in _clusters(viewer)], utc_now().date()
    unreadable: list[str] = []
    records = archive.read(
        archive.root(),
        [name for name in names if cluster in {"", name}],
        today - timedelta(days),
        date.max,
        unreadable,
    )
    rows = audit_search.rows(records, query)
    if export:
        text = (
            audit_search.as_csv(rows)
            if export == "csv"
            else json.dumps([row.exported() for row in rows], indent=2)
        )
        headers = {"Content-Disposition": f"attachment; filename=pitstop-audit.{export}"}
        return Response(
            text, headers=headers, media_type="text/csv" if export == "csv" else "application/json"
        )
    values = {"names": names, "cluster": cluster, "days": days, "query": query}
    return HTMLResponse(
        templates.get_template("audit.html").render(
            rows=rows[:MAX_ROWS], total=len(rows), unreadable=unreadable, **values
        )
    )


def _overviews(files: list[ClusterFile]) -> list[cache.SharedRead[overview.Overview]]:
    """Read in the background, as the API server also takes heartbeats."""
    found = [
        cache.in_background(file.settings.resource_name, _OVERVIEW_LASTS, partial(_read, file))
        for file in files
    ]
    deadline = time.monotonic() + _PATIENCE
    for each in found:
        each.wait(deadline - time.monotonic())
    return found


def _read(file: ClusterFile) -> overview.Overview:
    return overview.read(context_outside_runs(file, "the Fleet page"))


def _catalogue() -> Catalogue:
    return load_folder(Path(conf.get("core", "dags_folder")).resolve().parent / "include" / "clusters")


def _may_see(user: Any, dag_id: str) -> bool:
    return get_auth_manager().is_authorized_dag(
        method="GET", access_entity=DagAccessEntity.RUN, details=DagDetails(id=dag_id), user=user
    )


def _clusters(user: Any) -> list[ClusterFile]:
    return [file for name, file in _catalogue().clusters.items() if _may_see(user, f"{PATROL_PREFIX}{name}")]


def _approvals(user: Any) -> dict[str, list[tuple[str, RunRef]]]:
    """By cluster: each open request's subject, and its run."""
    found: dict[str, list[tuple[str, RunRef]]] = {}
    names = list(_catalogue().clusters)
    default = {"cluster": names[0]} if len(names) == 1 else {}  # as on the forms
    with create_session() as session:
        asking = (
            select(TaskInstance.dag_id, TaskInstance.run_id, DagRun.conf, HITLDetail.subject)
            .join(HITLDetail, HITLDetail.ti_id == TaskInstance.id)
            .join(TaskInstance.dag_run)
            .where(TaskInstance.state == "awaiting_input", TaskInstance.dag_id.startswith("gke_"))
        )
        for dag_id, run_id, form, subject in session.execute(asking).all():
            if (cluster := cluster_of(dag_id, default | (form or {}))) and _may_see(user, dag_id):
                run = RunRef(dag_id=dag_id, run_id=run_id)
                found.setdefault(cluster, []).append((subject.removeprefix(f"{cluster}: "), run))
    return found
