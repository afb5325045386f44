"""Audit records in Airflow's object storage, where they outlast its purges. None is ever overwritten."""

import os
import re
import secrets
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any

from airflow.sdk import ObjectStoragePath
from airflow.sdk.configuration import conf

from pitstop.model.reasons import Code, Reason
from pitstop.runtime.context import utc_now
from pitstop.state.audit import AuditRecord

_QUIET = "quiet"  # a folder of each day, which a search need not read


def root(path: str | None = None) -> Any:
    default = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "pitstop-audit")
    place = path or conf.get("pitstop", "audit_path", fallback=None) or str(default)
    if "://" not in place:
        return ObjectStoragePath(f"file://{Path(place).expanduser().resolve()}")
    return ObjectStoragePath(place, conn_id=conf.get("pitstop", "audit_conn_id", fallback=None))


def why_not_shared() -> Reason | None:
    """As far as Airflow's settings tell: the default folder is each machine's own."""
    executors = re.split(r"[,;]", conf.get("core", "executor", fallback=""))
    remote = [each.strip() for each in executors if not each.strip().endswith("LocalExecutor")]
    if not remote or conf.get("pitstop", "audit_path", fallback=None):
        return None
    return Code.NO_AUDIT_STORE.because(
        f"audit records go to each worker's own disk, as the executor is {remote[0]} and [pitstop] "
        "audit_path is not set. Set it to a bucket or a shared folder; until then no planned work starts"
    )


def probe(cluster: str) -> Reason | None:
    """Why a record could not be read back, if it could not. It writes a small file, lists it and reads it."""
    if cause := why_not_shared():
        return cause
    now, text = utc_now(), secrets.token_hex(8)
    try:
        path = root() / _safe(cluster) / f"{now:%F}" / _QUIET / f"{now:%H%M%S}__{text}.probe"
        _write(path, text.encode())
        path.fs.invalidate_cache()
        listed = path.fs.ls(path.parent.path, detail=False)
        if not any(each.endswith(path.name) for each in listed) or path.read_bytes() != text.encode():
            raise OSError(f"{path} is not as it was written")
    except Exception as error:  # each kind of storage has errors of its own
        return Code.NO_AUDIT_STORE.because(
            f"an audit record could not be written and read back ({error}). See to [pitstop] audit_path and "
            "audit_conn_id; until then no planned work starts"
        )
    return None


def store(record: AuditRecord) -> str:
    path, text = _file_of(record)
    _write(path, text)
    return str(path)


def store_if_missing(record: AuditRecord) -> None:
    path, text = _file_of(record)
    if not path.exists():
        _write(path, text)


def _file_of(record: AuditRecord) -> tuple[Any, bytes]:
    run, text = record.run.ref, record.model_dump_json().encode()
    folder = root() / _safe(record.cluster) / f"{record.ended_at:%F}"
    folder = folder / _QUIET if record.quiet else folder
    return folder / f"{record.ended_at:%H%M%S}__{run.dag_id}__{_safe(run.run_id)}{_ending(text)}", text


def _write(path: Any, text: bytes) -> None:
    if path.protocol == "file":  # in a bucket, mkdir would try to make the bucket
        path.parent.mkdir(parents=True, exist_ok=True)
    path.fs.pipe_file(path.path, text)  # one request, where a stream takes two


def _ending(text: bytes) -> str:
    """Of a record's name: a checksum, by which a search knows that it is whole without parsing it."""
    return f"__{zlib.crc32(text):08x}.json"


class Archive:
    """Some clusters' records of some days. There is no index: a search passes over the files as they are.

    It raises if the store refuses outright. Anything less is noted in `unreadable`, and hides nothing else.
    """

    def __init__(
        self, base: Any, clusters: list[str] | None = None, since: date = date.min, until: date = date.max
    ) -> None:
        self._fs = base.fs
        self._days: dict[str, list[str]] = defaultdict(list)
        self.unreadable: list[str] = []  # damaged, refused, or from a newer Pitstop
        if why_not_shared() and str(base) == str(root()):
            self.unreadable.append("those on the workers' own disks, as [pitstop] audit_path is not set")
        if not (places := _cluster_folders(base)) and not base.is_dir():
            self.unreadable.append(f"any at all, as there is no folder {base}")
        for cluster, place in places.items():
            if clusters is None or cluster in clusters:
                with self._reading(place):
                    for day, folder in _folders(self._fs, place).items():
                        if f"{since}" <= day <= f"{until}":
                            self._days[day].append(folder)

    def by_day(self, having: Collection[bytes] = ()) -> Iterator[list[AuditRecord]]:
        """The newest day first.

        A record that is whole is parsed only if its text, in lower case, has all of `having`.
        """
        for day in sorted(self._days, reverse=True):
            found: list[AuditRecord] = []
            for folder in self._days[day]:
                with self._reading(folder):
                    found += self._records(folder, having)
            yield found

    def _records(self, folder: str, having: Collection[bytes]) -> Iterator[AuditRecord]:
        paths = [path for path in self._fs.ls(folder, detail=False) if path.endswith(".json")]
        for path, text in zip(paths, self._fs.cat_ranges(paths, None, None), strict=True):
            with self._reading(path):
                if isinstance(text, Exception):
                    raise text
                if not path.endswith(_ending(text)) or all(map(text.lower().__contains__, having)):
                    yield AuditRecord.model_validate_json(text)

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        try:
            yield
        except Exception:  # each kind of storage has errors of its own
            if (name := self._fs.unstrip_protocol(path)) not in self.unreadable:
                self.unreadable.append(name)


def clusters(base: Any) -> list[str]:
    """Those that have records, whether or not they still have a file."""
    return list(_cluster_folders(base))


def _cluster_folders(base: Any) -> dict[str, str]:
    base.fs.invalidate_cache()  # a bucket's listings would be kept for as long as the process lives
    try:
        return _folders(base.fs, base.path)
    except FileNotFoundError:
        return {}


def _folders(fs: Any, path: str) -> dict[str, str]:
    listed = fs.ls(path, detail=True)
    found = (each["name"].rstrip("/") for each in listed if each["type"] == "directory" or each.get("islink"))
    return {each.rpartition("/")[2]: each for each in found if each != path.rstrip("/")}


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "-", name)[:120] or "-"
