"""Audit records in Airflow's object storage, where they outlast its purges. None is ever overwritten."""

import os
import re
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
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
    path.fs.pipe_file(path.path, record.model_dump_json().encode())  # one request, where a stream takes two
    return str(path)


class Archive:
    """Some clusters' records of some days. There is no index: a search passes over the files as they are."""

    def __init__(
        self, base: Any, clusters: list[str] | None = None, since: date = date.min, until: date = date.max
    ) -> None:
        self._fs = base.fs
        self._days: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[str] = []  # damaged, or from a newer Pitstop. None of them hides another.
        self._fs.invalidate_cache()  # a bucket's listings would be kept for as long as the process lives
        for cluster, place in _folders(self._fs, base.path).items():
            for day, folder in (
                _folders(self._fs, place).items() if clusters is None or cluster in clusters else ()
            ):
                if f"{since}" <= day <= f"{until}":
                    self._days[day].append(folder)

    def by_day(self, having: Collection[bytes] = ()) -> Iterator[list[AuditRecord]]:
        """The newest day first.

        Only the records whose text, in lower case, has all of `having` are parsed.
        """
        for day in sorted(self._days, reverse=True):
            listed = (path for folder in self._days[day] for path in self._listed(folder))
            paths, found = [path for path in listed if path.endswith(".json")], []
            for path, text in zip(paths, self._fs.cat_ranges(paths, None, None), strict=True):
                with suppress(ValidationError):
                    if isinstance(text, bytes) and text.rstrip().endswith(b"}"):
                        if all(map(text.lower().__contains__, having)):
                            found.append(AuditRecord.model_validate_json(text))
                        continue
                self._note_unreadable(path)
            yield found

    def _listed(self, folder: str) -> list[str]:
        try:
            return list(self._fs.ls(folder, detail=False))
        except Exception:  # each kind of storage has errors of its own
            self._note_unreadable(folder)
            return []

    def _note_unreadable(self, path: str) -> None:
        self.unreadable += {self._fs.unstrip_protocol(path)}.difference(self.unreadable)


def clusters(base: Any) -> list[str]:
    """Those that have records, whether or not they still have a file."""
    return list(_folders(base.fs, base.path))


def _folders(fs: Any, path: str) -> dict[str, str]:
    listed = fs.ls(path, detail=True) if fs.isdir(path) else ()
    found = (each["name"].rstrip("/") for each in listed if each["type"] == "directory" or each.get("islink"))
    return {each.rpartition("/")[2]: each for each in found if each != path.rstrip("/")}


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)[:120] or "-"
