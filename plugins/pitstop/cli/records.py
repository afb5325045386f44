"""The commands that read the audit records."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, timedelta
from enum import StrEnum
from typing import Annotated

import typer
from pydantic_core import to_json
from rich.table import Table

from pitstop.cli.common import AsJson, console, plain_errors, read_time, using_airflow
from pitstop.model.errors import InputError
from pitstop.model.text import count, show_list
from pitstop.runtime.context import utc_now
from pitstop.status import audit_search, operations
from pitstop.status.costs import Costs
from pitstop.status.costs import costs as add_up

Cluster = Annotated[str, typer.Option(help="A cluster's name.")]
Since = Annotated[
    str | None, typer.Option(metavar="DATE", help="The first day, in UTC. Default: 90 days ago.")
]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="The last day.")]
Place = Annotated[
    str | None, typer.Option(help="Where the records are. Default: Airflow's pitstop.audit_path.")
]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def audit(
    node: Annotated[str, typer.Option(help="A node's name, or a part of it.")] = "",
    host: Annotated[str, typer.Option(help="A physical host's ID, or a part of it.")] = "",
    job: Annotated[
        str, typer.Option(help="A workload, as NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME.")
    ] = "",
    user: Annotated[str, typer.Option(help="Who started, approved or rejected it.")] = "",
    cluster: Cluster = "",
    since: Since = None,
    until: Until = None,
    path: Place = None,
    output: Annotated[
        Format,
        typer.Option("--format", help="A table has a row for each operation; JSON and CSV, for each node."),
    ] = Format.TABLE,
) -> None:
    """Say what happened to a node, host or job, and who allowed it."""
    with _reading(cluster, since, until, path) as records:
        _show(records, audit_search.Query(node, host, job, user), output)


def _show(records: audit_search.Records, query: audit_search.Query, output: Format) -> None:
    if output is Format.CSV:
        print(audit_search.as_csv(audit_search.rows(records, query)), end="")
    elif output is Format.JSON:
        print(json.dumps([row.exported() for row in audit_search.rows(records, query)], indent=2))
    else:
        table = Table("Time (UTC)", "What", "Outcome", "Who and why", show_lines=True)
        for each in operations.search(records, query):
            stops = (
                f"{job.name} stopped at {job.stopped_at:%T}"
                + (f", resumed at {job.resumed_at:%T}" if job.resumed_at else "")
                for job in each.stopped[:5]
            )
            outcome = "\n".join([each.heading + (f": {each.detail}" if each.detail else ""), *stops])
            who = "\n".join(filter(None, [each.started_by, each.reason, each.approval]))
            table.add_row(f"{each.at:%F %R}", each.title, outcome, who)
        console().print(table if table.rows else "Nothing matches.")
        if records.unreadable:
            print(f"This is incomplete, as it lacks: {show_list(records.unreadable)}")


def costs(
    since: Since = None,
    until: Until = None,
    cluster: Cluster = "",
    path: Place = None,
    as_json: AsJson = False,
) -> None:
    """Add up the accelerator-hours that jobs lost to Pitstop's stops, by cause and by namespace."""
    with _reading(cluster, since, until, path) as records:
        found = add_up(records)
        if as_json:
            print(to_json(found, indent=2).decode())
        else:
            _show_costs(found)


def _show_costs(found: Costs) -> None:
    print(f"{found.total:,.1f} accelerator-hours lost in {count(found.stops, 'stop')}")
    if found.by_cause:
        table = Table("Namespace", *map(str.capitalize, found.by_cause), "All")
        for name, hours in [*found.by_namespace.items(), ("All", found.by_cause)]:
            table.add_row(
                name,
                *(
                    f"{each:,.1f}"
                    for each in (*(hours.get(key, 0) for key in found.by_cause), sum(hours.values()))
                ),
            )
        console().print(table)
    if found.unmeasured_stops:
        print(f"This leaves out {count(found.unmeasured_stops, 'stop')} whose records give no GPU count.")
    if found.unreadable:
        print(f"This is incomplete, as it lacks: {show_list(found.unreadable)}")


@contextmanager
def _reading(
    cluster: str, since: str | None, until: str | None, path: str | None
) -> Iterator[audit_search.Records]:
    with plain_errors(), using_airflow():
        first = read_time("--since", since, UTC) if since else utc_now() - timedelta(days=90)
        last = read_time("--until", until, UTC).date() if until else date.max
        from pitstop.airflow import archive

        try:
            base = archive.root(path)
            records = archive.Archive(base, [cluster] if cluster else None, first.date(), last)
            if not base.is_dir():
                raise FileNotFoundError("there is no such folder")
        except Exception as error:  # each kind of storage has errors of its own
            raise InputError(
                f"{path or 'The audit path'} holds no audit records that can be read: {error}. "
                "Pass --path, or set AIRFLOW__PITSTOP__AUDIT_PATH."
            ) from None
    yield records
    if records.unreadable:
        print(f"These records could not be read: {show_list(records.unreadable)}", file=sys.stderr)
        raise typer.Exit(1)
