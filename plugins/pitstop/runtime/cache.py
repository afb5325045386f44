"""Costly reads, shared between the waits in one triggerer. A worker reads afresh before it acts."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar

from pitstop.clients.errors import Unavailable

_REST = 4  # a read is repeated only after this many times its own duration
_FORGOTTEN_AFTER = 600  # seconds past its expiry

T = TypeVar("T")


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    error: Exception | None = None
    expires: float | None = None


_entries: dict[Hashable, _Entry] = {}


def shared(key: Hashable, lasts: timedelta, read: Callable[[], T]) -> T:
    """Nobody waits for another's read, so that one slow cluster holds one thread and no more."""
    entry = _entries.setdefault(key, _Entry())
    if (entry.expires is None or time.monotonic() >= entry.expires) and entry.lock.acquire(blocking=False):
        began = time.monotonic()
        try:
            entry.value, entry.error = read(), None
        except Exception as error:
            entry.value, entry.error = None, error
        finally:
            now = time.monotonic()
            entry.expires = now + max(0 if entry.error else lasts.total_seconds(), _REST * (now - began))
            entry.lock.release()
        forget(before=now - _FORGOTTEN_AFTER)
    if entry.expires is None or entry.error:
        raise entry.error or Unavailable("another wait is making the same read")
    value: T = entry.value
    return value


def forget(before: float = float("inf")) -> None:
    for key, entry in list(_entries.items()):
        if entry.expires is not None and entry.expires < before:
            _entries.pop(key, None)
