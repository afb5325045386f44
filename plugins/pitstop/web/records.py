"""The pages that are drawn from the audit records. They need neither the cluster nor its file."""

import json
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from pitstop.airflow import archive
from pitstop.runtime.context import utc_now
from pitstop.status import audit_search, costs, operations
from pitstop.web import access
from pitstop.web.pages import Start
from pitstop.web.render import PAGE_SIZE, respond

router = APIRouter()
Days = Annotated[int, Query(ge=1, le=3660)]


@router.get("/audit")
def audit_page(
    request: Request,
    viewer: access.User,
    query: Annotated[audit_search.Query, Depends()],
    cluster: str = "",
    days: Days = 30,
    start: Start = 0,
    export: Literal["", "json", "csv"] = "",
) -> Response:
    records, values = _read(viewer, cluster, days)
    if not export:
        found = operations.search(records, query, (end := start + PAGE_SIZE) + 1)
        page = {"operations": found[start:end], "start": start, "more": len(found) > end}
        return respond(request, "audit", values | page)
    rows = audit_search.rows(records, query)
    text = (
        audit_search.as_csv(rows)
        if export == "csv"
        else json.dumps([row.exported() for row in rows], indent=2)
    )
    headers = {"Content-Disposition": f"attachment; filename=pitstop-audit.{export}"}
    return Response(text, headers=headers, media_type="text/csv" if export == "csv" else "application/json")


@router.get("/costs")
def costs_page(request: Request, viewer: access.User, cluster: str = "", days: Days = 30) -> Response:
    records, values = _read(viewer, cluster, days)
    return respond(request, "costs", values | {"costs": costs.costs(records), "causes": costs.CAUSES})


def _read(user: Any, cluster: str, days: int) -> tuple[archive.Archive, dict[str, Any]]:
    try:
        base = archive.root()
        known = {*access.catalogue().clusters, *archive.clusters(base)}
        names = sorted(name for name in known if access.may_see(user, name))
        chosen = [name for name in names if cluster in {"", name}]
        records = archive.Archive(base, chosen, utc_now().date() - timedelta(days))
    except Exception as error:  # each kind of storage has errors of its own
        advice = "See to [pitstop] audit_path and audit_conn_id."
        raise HTTPException(502, f"The audit records could not be read: {error}. {advice}") from None
    if cluster and not chosen:
        raise HTTPException(404, f"There is no cluster called {cluster!r} that you may see.")
    return records, {
        "cluster_names": names,
        "days": days,
        "unreadable": records.unreadable,  # which fills as they are read
        "file_errors": access.file_errors(user),
    }
