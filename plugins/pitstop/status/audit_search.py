"""Audit records as rows that answer: what happened to this node, host or job, and who allowed it?"""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from pitstop.model.text import json_time
from pitstop.state.audit import AuditRecord
from pitstop.state.history import Outcome


@dataclass(frozen=True)
class Row:
    time: str
    cluster: str
    action: str
    result: str
    node: str = ""
    host: str = ""
    host_after: str = ""
    boot_id: str = ""
    boot_id_after: str = ""
    workloads: str = ""
    started_by: str = ""
    approval: str = ""
    reason: str = ""
    operation: str = ""
    summary: str = ""
    dag_id: str = ""
    run_id: str = ""
    cluster_file_sha256: str = ""
    decided_by: tuple[str | None, ...] = ()  # for the search alone: `approval` says it in words

    def exported(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in _COLUMNS}


_COLUMNS = [field.name for field in fields(Row) if field.name != "decided_by"]


@dataclass(frozen=True)
class Query:
    """Each field that is given must match."""

    node: str = ""
    host: str = ""
    job: str = ""
    user: str = ""

    def matches(self, row: Row) -> bool:
        jobs = {
            name for ref in row.workloads.split() for name in (ref, *(ref.split("/", n)[-1] for n in (1, 2)))
        }
        known: dict[str, set[Any]] = {
            "node": {row.node},
            "host": {row.host, row.host_after},
            "job": jobs,
            "user": {row.started_by, *row.decided_by},
        }
        return all(
            not (wanted := getattr(self, key).strip()) or wanted in values for key, values in known.items()
        )


def rows(records: Iterable[AuditRecord], query: Query) -> list[Row]:
    """Newest first, and each once: the records of a night and of its batches say the same things."""
    found: dict[tuple[str, ...], Row] = {}
    for record in sorted(records, key=lambda each: each.ended_at):
        for key, row in _rows_of(record):
            found.setdefault((record.cluster, *key), row)
    return sorted(filter(query.matches, found.values()), key=lambda row: (row.time, row.node), reverse=True)


def as_csv(found: Iterable[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    # A spreadsheet would run a cell that begins with one of these as a formula.
    writer.writerows(
        ["'" * cell.lstrip().startswith(("=", "+", "-", "@")) + cell for cell in row.exported().values()]
        for row in found
    )
    return text.getvalue()


def _rows_of(record: AuditRecord) -> Iterator[tuple[tuple[str, ...], Row]]:
    run = record.run
    base = Row(
        time=json_time(record.ended_at.replace(microsecond=0)),
        cluster=record.cluster,
        action=" ".join(
            filter(
                None,
                [
                    run.ref.dag_id.partition("__")[0],
                    run.action,
                    "(dry run)" * (run.dry_run or record.mode == "dry_run"),
                ],
            )
        ),
        result=record.result,
        started_by=run.user or "the schedule",
        approval="; ".join(map(str, record.approvals)),
        decided_by=tuple(each.by for each in record.approvals),
        reason=run.reason,
        summary=" ".join([record.summary, *record.problems[:1]]).strip(),
        dag_id=run.ref.dag_id,
        run_id=run.ref.run_id,
        cluster_file_sha256=record.cluster_file_sha256 or "",
    )
    for outcome in record.batches:
        yield from (((outcome.claim.id, row.node), row) for row in _of_outcome(base, outcome))
    for each in record.unasked:
        row = replace(
            base,
            time=json_time(each.start),
            action="maintenance",
            result="begun",
            node=each.node,
            host=each.host or "",
        )
        yield (
            (each.node, row.time),
            replace(row, started_by="Compute Engine", summary="Pitstop did not start it"),
        )
    for number, action in enumerate(record.actions):
        if not any(action.node in outcome.nodes for outcome in record.batches):
            yield (run.ref.run_id, str(number)), replace(base, node=action.node or "", summary=action.what)
    if not (record.batches or record.unasked or record.actions) or record.plan:
        yield from (
            ((run.ref.run_id, str(record.ended_at), node), replace(base, node=node))
            for node in run.nodes or [""]
        )


def _of_outcome(base: Row, outcome: Outcome) -> Iterator[Row]:
    claim = outcome.claim
    report = claim.report
    calls = (*claim.calls.values(), report, report.start if report else None, claim.upgrade)
    start = f"; its VM's start: {report.start_decision}" if report and report.start_decision else ""
    operations = [each.operation for each in calls if each]
    description = claim.report.description if claim.report else ""
    whole = replace(
        base,
        time=json_time(outcome.ended_at.replace(microsecond=0)),
        action=f"{'external ' * claim.external}{claim.kind}",
        result=outcome.status,
        workloads=" ".join(claim.stopped or claim.batch.workloads),
        started_by="somebody, with kubectl" if claim.external else claim.origin.user or "the schedule",
        approval=f"{claim.decision or ''}{start}".removeprefix("; "),
        reason="; ".join(filter(None, [claim.origin.reason, claim.batch.reason, description])),
        decided_by=(
            claim.decision.by if claim.decision else None,
            report.start_decided_by if report else None,
        ),
        operation=" ".join(filter(None, operations)),
        summary=outcome.note,
        dag_id=claim.holder.dag_id,
        run_id=claim.holder.run_id,
    )
    if not outcome.nodes:
        yield whole
    for name, after in outcome.nodes.items():
        before = claim.members[name]
        host = claim.upgrade.hosts_before.get(name) if claim.upgrade else None
        yield replace(
            whole,
            node=name,
            result=f"{outcome.status}: {after.result}",
            host=host or before.host or "",
            host_after=after.host or "",
            boot_id=before.boot_id,
            boot_id_after=after.boot_id or "",
        )
