"""The latest overview of each cluster, read in the background: the API server also takes heartbeats."""

import threading
import time
from dataclasses import dataclass

from pitstop.airflow.contexts import context_outside_runs
from pitstop.config.files import ClusterFile
from pitstop.status import overview
from pitstop.status.overview import Overview

_LASTS = 20  # seconds, or four times what the read took


@dataclass
class Reading:
    found: Overview | None = None  # the last that succeeded
    error: str | None = None
    expires: float = 0
    reader: threading.Thread | None = None


_readings: dict[str, Reading] = {}
_lock = threading.Lock()


def latest(files: list[ClusterFile], patience: float) -> list[Reading]:
    """Starts a read of each that has expired, and waits `patience` seconds in all for them."""
    with _lock:
        found = [_readings.setdefault(file.settings.resource_name, Reading()) for file in files]
        for file, reading in zip(files, found, strict=True):
            if time.monotonic() >= reading.expires and not (reading.reader and reading.reader.is_alive()):
                reading.reader = threading.Thread(target=_read, args=(file, reading), daemon=True)
                reading.reader.start()
    deadline = time.monotonic() + patience
    for reading in found:
        if reading.reader:
            reading.reader.join(max(0, deadline - time.monotonic()))
    return found


def _read(file: ClusterFile, reading: Reading) -> None:
    began = time.monotonic()
    try:
        reading.found, reading.error = overview.read(context_outside_runs(file, "the Fleet page")), None
    except Exception as error:
        reading.error = str(error)
    now = time.monotonic()
    reading.expires = now + (_LASTS if reading.error else max(_LASTS, 4 * (now - began)))
