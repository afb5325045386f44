"""SIGTERM, put off for as long as the loop needs to save a checkpoint, and no longer.

A rank whose peer is dead hangs in a collective, where Python runs no handler. Left to that, it would sit out
its whole grace period, and hold up its job's restart. So a thread hears of the signal too, and ends it.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any

_STEPS_OF_PATIENCE = 3
_STATUS = 128 + signal.SIGTERM  # 0 would make Kubernetes count the rank as done


class Sigterm:
    def __init__(self) -> None:
        self.received = False
        self._earlier: Any = signal.SIG_DFL
        self._pid = 0  # of the process that catches it
        self._is_saving = self._has_given_up = False
        self._stepped_at: float | None = None
        self._patience = self._last_step = 0.0

    def catch(self, patience: float, *, alone: bool) -> None:
        """A handler that the program has set is still called, and then decides when the process ends."""
        if threading.current_thread() is not threading.main_thread():
            return
        self._patience = patience
        if (earlier := signal.signal(signal.SIGTERM, self._handle)) != self._handle:
            self._earlier = signal.SIG_DFL if alone else earlier
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._listen()

    def note_step(self) -> None:
        now = time.monotonic()
        self._last_step, self._stepped_at, self._is_saving = now - (self._stepped_at or now), now, False

    def note_saving(self) -> None:
        self._is_saving = True

    def give_up(self) -> None:
        """From here on the signal ends the process."""
        self._has_given_up = True
        if self.received and self._is_ours():
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            os._exit(_STATUS)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.received = True
        if callable(self._earlier):
            self._earlier(number, frame)
        elif self._has_given_up or self._stepped_at is None or os.getpid() != self._pid:
            self.give_up()

    def _is_ours(self) -> bool:
        """Whether the program has no handler of its own, from before this one or after."""
        return self._earlier is signal.SIG_DFL and signal.getsignal(signal.SIGTERM) == self._handle

    def _listen(self) -> None:
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        if (earlier := signal.set_wakeup_fd(writing, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(earlier)  # an event loop's
            return
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
        threading.Thread(target=self._outwait, args=[reading], name="pitstop-sigterm", daemon=True).start()

    def _outwait(self, signals: int) -> None:
        while signal.SIGTERM not in os.read(signals, 64):
            continue
        self.received = True
        while self._is_alive():
            time.sleep(0.1)
        if self._is_ours():
            os._exit(_STATUS)

    def _is_alive(self) -> bool:
        if self._stepped_at is None or self._has_given_up:
            return False
        patience = max(self._patience, _STEPS_OF_PATIENCE * self._last_step)
        return self._is_saving or time.monotonic() < self._stepped_at + patience


def worker_init_fn(worker: int) -> None:
    """For a DataLoader under torchrun, whose SIGTERM would end the workers before the checkpoint."""
    os.setpgrp()


sigterm = Sigterm()  # a process has one, however many jobs it makes
