"""The commands of the person on call."""

import getpass
import json
import sys
from datetime import UTC, date, timedelta
from enum import StrEnum
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from pitstop.cli.common import TIME_HELP, AsJson, Config, live, plain_errors, read_time, using_airflow
from pitstop.model.errors import InputError
from pitstop.model.text import parse_duration, show_duration, show_list
from pitstop.runtime.context import ClusterContext, utc_now
from pitstop.runtime.events import announce_action
from pitstop.state.audit import AuditRecord
from pitstop.state.claims import Phase
from pitstop.state.ledger import GlobalPause
from pitstop.status import audit_search, overview
from pitstop.status.doctor import examine

ReasonOption = Annotated[str, typer.Option(help="Why, for the record.")]
NameOption = Annotated[str | None, typer.Option(help="Who you are, for the record. Default: your login.")]


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def status(config: Config) -> None:
    """Show the Fleet page in a terminal. Changes nothing."""
    with live(config, "status") as ctx:
        found = overview.read(ctx)
    console = _console()
    console.print(
        f"{ctx.settings.name}, in {ctx.settings.modes_in_words}: {overview.headline(found)}", style="bold"
    )
    for alarm in filter(
        None, [found.standstill, found.trip and f"The breaker has tripped: {found.trip.reason}"]
    ):
        console.print(str(alarm), style="red")
    for pool in found.racks:
        console.print(
            f"Pool {pool}: " + ", ".join(f"{number} {state}" for state, number in found.tally(pool).items())
        )
    for claim in found.claims:
        phase = (
            "waiting for approval" if claim.phase is Phase.QUEUED and claim.awaits_approval else claim.phase
        )
        age = show_duration(found.read_at - claim.times[Phase.QUEUED])
        console.print(
            f"Under way for {age}: {claim.traits.phrase} {claim.upgrade or show_list(claim.nodes)} "
            f"({phase}), in {claim.holder}"
        )
    for tile in found.quarantined:
        console.print(f"Quarantined: {tile.name}: {tile.note}", style="red")
    table = Table("Day", "Window", "Batches", "Nodes", "Deadlines", "Exclusions")
    for day in found.days:
        if day.batches or day.deadlines or day is found.days[0]:
            table.add_row(
                f"{day.start:%a %d %b}",
                day.window,
                str(day.batches),
                str(day.nodes),
                str(day.deadlines),
                "\n".join(day.exclusions),
            )
    console.print(table)
    for line in found.at_risk:
        console.print(f"At risk: {line}", style="yellow")


def pause(
    config: Config,
    reason: ReasonOption,
    until: Annotated[
        str | None,
        typer.Option(metavar="TIME", help=f"When it ends by itself: a duration such as 4h, or {TIME_HELP}"),
    ] = None,
    by: NameOption = None,
) -> None:
    """Disrupt nothing new, last calls included. Work under way is undone, or finished once triggered."""
    with live(config, "pause", by or getpass.getuser(), salvage=True) as ctx:
        if not 0 < len(reason.strip()) <= 1000:
            raise InputError("--reason: should be from 1 to 1,000 characters")
        now = ctx.now()
        try:
            end = now + parse_duration(until) if until else None
        except ValueError:
            end = read_time("--until", str(until), ctx.policy.calendar.zone)
        if end and end <= now:
            raise InputError(f"--until: {ctx.policy.local(end)} is not in the future")
        switch = GlobalPause(by=str(ctx.run.user), reason=reason.strip(), at=now, until=end)
        ctx.ledger.update(lambda ledger: ledger.replace(standstill=switch))
        _put_on_record(ctx, "Paused", reason, str(switch))
    print(f"{ctx.settings.name}: {switch}")


def resume(config: Config, reason: ReasonOption = "", by: NameOption = None) -> None:
    """End a pause."""
    with live(config, "resume", by or getpass.getuser(), salvage=True) as ctx:
        if was_paused := ctx.paused():
            ctx.ledger.update(lambda ledger: ledger.replace(standstill=None))
            _put_on_record(ctx, "Resumed", reason[:1000], f"{ctx.run.user} has resumed Pitstop")
    print(f"{ctx.settings.name}: {'resumed' if was_paused else 'it was not paused'}")


def doctor(config: Config, as_json: AsJson = False) -> None:
    """Check connections, permissions and features, and say how to mend each failure. Changes nothing."""
    with live(config, "doctor") as ctx:
        found = examine(ctx)
    if as_json:
        print(json.dumps([each._asdict() for each in found], indent=2))
    for each in () if as_json else found:
        style = {"ok": "green", "note": "yellow", "failed": "red"}[each.level]
        _console().print(
            f"{each.level:<7}{each.check}: {each.detail}" + f"\n       Fix: {each.fix}" * bool(each.fix),
            style=style,
            soft_wrap=True,
        )
    raise typer.Exit(any(each.level == "failed" for each in found))


def audit(
    node: Annotated[str, typer.Option(help="A node's name.")] = "",
    host: Annotated[str, typer.Option(help="A physical host's ID.")] = "",
    job: Annotated[
        str, typer.Option(help="A workload, as NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME.")
    ] = "",
    user: Annotated[str, typer.Option(help="Who started, approved or rejected it.")] = "",
    cluster: Annotated[str, typer.Option(help="A cluster's name.")] = "",
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first day, in UTC. Default: 90 days ago.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day.")] = None,
    path: Annotated[
        str | None, typer.Option(help="Where the records are. Default: Airflow's pitstop.audit_path.")
    ] = None,
    output: Annotated[Format, typer.Option("--format", help="How to print the rows.")] = Format.TABLE,
) -> None:
    """Say what happened to a node, host or job, and who allowed it."""
    unreadable: list[str] = []
    with plain_errors(), using_airflow():
        first = read_time("--since", since, UTC) if since else utc_now() - timedelta(days=90)
        last = read_time("--until", until, UTC).date() if until else date.max
        from pitstop.airflow import archive

        try:
            if not (base := archive.root(path)).is_dir():
                raise FileNotFoundError("there is no such folder")
            records = list(archive.read(base, [cluster] if cluster else None, first.date(), last, unreadable))
        except Exception as error:  # each kind of storage has errors of its own
            raise InputError(
                f"{path or 'The audit path'} holds no audit records that can be read: {error}. "
                "Pass --path, or set AIRFLOW__PITSTOP__AUDIT_PATH."
            ) from None
        rows = audit_search.rows(records, audit_search.Query(node, host, job, user))
    if unreadable:
        print(f"These records could not be read: {show_list(unreadable)}", file=sys.stderr)
    if output is not Format.TABLE:
        print(
            audit_search.as_csv(rows)
            if output is Format.CSV
            else json.dumps([row.exported() for row in rows], indent=2) + "\n",
            end="",
        )
        return
    table = Table("Time", "Action", "Node", "Result", "Who", "Why", show_lines=True)
    for row in rows:
        table.add_row(
            row.time,
            row.action,
            row.node,
            row.result,
            f"{row.started_by}\n{row.approval}".strip(),
            row.reason or row.summary,
        )
    _console().print(table if rows else "Nothing matches.")


def _put_on_record(ctx: ClusterContext, event: str, reason: str, summary: str) -> None:
    from pitstop.airflow import archive

    announce_action(ctx, [None], event, summary)
    record = AuditRecord(
        summary=summary,
        result="succeeded",
        run=ctx.run.model_copy(update={"action": ctx.run.ref.run_id, "reason": reason}),
        cluster=ctx.settings.name,
        cluster_file_sha256=ctx.pinned_config.sha256,
        mode=None,
        ended_at=ctx.now(),
        tasks=[],
    )
    try:
        print(f"The audit record is {archive.store(record)}", file=sys.stderr)
    except Exception as error:  # the switch has been thrown, which matters more
        print(f"The audit record could not be stored: {error}", file=sys.stderr)
