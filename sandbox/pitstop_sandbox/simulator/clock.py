"""Runs the simulation's steps one at a time, now or later."""

import heapq
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from pitstop_sandbox.errors import SandboxError


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.fromtimestamp(time.time() if seconds is None else seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Clock:
    """While a thread holds `lock`, the simulated world stands still."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._failures: list[str] = []
        self._running = True
        threading.Thread(target=self._run, name="sandbox clock", daemon=True).start()

    def after(self, seconds: float, step: Callable[[], object]) -> None:
        with self.lock:
            heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), step))
            self._changed.notify()

    @contextmanager
    def recording_failures(self) -> Iterator[None]:
        """For background threads, whose errors nobody would otherwise see: `check` raises them."""
        try:
            yield
        except Exception:
            self._failures.append(traceback.format_exc())

    def check(self) -> None:
        if self._failures:
            raise SandboxError(f"A step of the sandbox, or an intercept, failed:\n{self._failures[0]}")

    def reset(self) -> None:
        with self.lock:
            self._timers.clear()
            self._failures.clear()

    def stop(self) -> None:
        with self.lock:
            self._running = False
            self._changed.notify()

    def _run(self) -> None:
        with self.lock:
            while self._running:
                wait = self._timers[0][0] - time.monotonic() if self._timers else None
                if wait is None or wait > 0:
                    self._changed.wait(wait)
                    continue
                with self.recording_failures():
                    heapq.heappop(self._timers)[2]()
