"""Audit records in Airflow's object storage, where they outlast its purges. None is ever overwritten."""

import os
import re
import uuid
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

from airflow.sdk import ObjectStoragePath
from airflow.sdk.configuration import conf
from pydantic import ValidationError

from pitstop.state.audit import AuditRecord

_QUIET = "quiet"  # a folder of each day, which a search need not read


def root(path: str | None = None) -> Any:
    default = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "pitstop-audit")
    place = path or conf.get("pitstop", "audit_path", fallback=None) or str(default)
    if "://" not in place:
        return ObjectStoragePath(f"file://{Path(place).expanduser().resolve()}")
    return ObjectStoragePath(place, conn_id=conf.get("pitstop", "audit_conn_id", fallback=None))


def store(record: AuditRecord) -> str:
    run = record.run.ref
    folder = root() / _safe(record.cluster) / f"{record.ended_at:%F}"
    folder = folder / _QUIET if record.quiet else folder
    path = (
        folder / f"{record.ended_at:%H%M%S}__{run.dag_id}__{_safe(run.run_id)}__{uuid.uuid4().hex[:8]}.json"
    )
    if folder.protocol == "file":  # in a bucket, mkdir would try to make the bucket
        folder.mkdir(parents=True, exist_ok=True)
    path.write_text(record.model_dump_json())
    return str(path)


def read(
    base: Any, clusters: list[str] | None, since: date, until: date, unreadable: list[str]
) -> Iterator[AuditRecord]:
    """A damaged file, or one from a newer Pitstop, is named in `unreadable` and hides no other."""
    base.fs.invalidate_cache()  # a bucket's listings would be kept for as long as the process lives
    for cluster in _folders(base):
        days = _folders(cluster) if clusters is None or cluster.name in clusters else ()
        for day in (each for each in days if f"{since}" <= each.name <= f"{until}"):
            for path in (each for each in day.iterdir() if each.name.endswith(".json")):
                try:
                    yield AuditRecord.model_validate_json(path.read_bytes())
                except (ValidationError, OSError):
                    unreadable.append(str(path))


def clusters(base: Any) -> list[str]:
    """Those that have records, whether or not they still have a file."""
    return [each.name for each in _folders(base)]


def _folders(path: Any) -> list[Any]:
    return [each for each in path.iterdir() if each.is_dir()] if path.is_dir() else []


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)[:120] or "-"
