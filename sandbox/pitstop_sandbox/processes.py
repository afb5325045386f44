"""Child processes that cannot outlive their parent, ports for them, and waiting."""

import contextlib
import functools
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pitstop_sandbox.errors import SandboxError

T = TypeVar("T")

LOOPBACK = "127.0.0.1"

# Leads each process group and kills it once the lifeline closes, which even SIGKILL causes.
# Unlike PR_SET_PDEATHSIG this reaches grandchildren, and does not fire when a mere thread ends.
_GUARD = ("/bin/sh", "-c", "trap '' TERM HUP INT; read _; kill -s KILL 0")

_port_claims: list[socket.socket] = []


@functools.cache
def _lifeline() -> tuple[int, int]:
    """A pipe that nobody writes to, and whose writing end only this process holds."""
    return os.pipe()


def _drop_lifeline() -> None:
    if _lifeline.cache_info().currsize:
        for descriptor in _lifeline():
            os.close(descriptor)
        _lifeline.cache_clear()


os.register_at_fork(after_in_child=_drop_lifeline)


@dataclass(frozen=True)
class _Child:
    name: str
    process: subprocess.Popen[bytes]
    guard: subprocess.Popen[bytes]
    start_again: Callable[[], subprocess.Popen[bytes]]

    def signal_group(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.guard.pid, number)

    def kill(self) -> None:
        self.signal_group(signal.SIGKILL)
        self.process.kill()  # It may have left the group.
        self.process.wait()
        self.guard.wait()


class Processes:
    """Runs programs, each in a process group of its own and logging to `<directory>/<name>.log`."""

    def __init__(self, directory: Path, grace: float = 5) -> None:
        self.directory = Path(directory)
        self._grace = grace
        self._children: list[_Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(
        self,
        name: str,
        argv: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
    ) -> subprocess.Popen[bytes]:
        """Start a program. As in `subprocess`, `env` replaces the whole environment."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with self._log(name).open("wb") as log:
            guard = subprocess.Popen(_GUARD, stdin=_lifeline()[0], stdout=log, stderr=log, process_group=0)
            try:
                process = subprocess.Popen(
                    argv,
                    env=env,
                    cwd=cwd,
                    user=user,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=guard.pid,
                )
            except OSError as error:
                guard.kill()
                guard.wait()
                raise SandboxError(f"Cannot start {name}: {error}") from error
        self._children.append(_Child(name, process, guard, lambda: self.start(name, argv, env, cwd, user)))
        return process

    def pid(self, name: str) -> int:
        return self._named(name).process.pid

    def restart(self, name: str) -> None:
        """SIGKILL one program with its children, and start it again."""
        self._children.remove(child := self._named(name))
        child.kill()
        child.start_again()

    def check(self) -> None:
        """Raise, quoting the end of its log, if a program has exited."""
        for child in self._children:
            if (status := child.process.poll()) is not None:
                log = self._log(child.name)
                tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
                raise SandboxError(f"{child.name} exited with status {status}. The end of {log}:\n{tail}")

    def stop(self) -> None:
        """Ask every group to end, then kill what is left after the grace period."""
        children, self._children = self._children, []
        for child in children:
            child.signal_group(signal.SIGTERM)
        deadline = time.monotonic() + self._grace
        try:
            for child in children:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0, deadline - time.monotonic()))
        finally:
            for child in children:
                child.kill()

    def _named(self, name: str) -> _Child:
        return next(child for child in self._children if child.name == name)

    def _log(self, name: str) -> Path:
        return self.directory / f"{name}.log"


def free_port() -> int:
    """A loopback TCP port that neither the kernel nor another caller, in any process, will hand out.

    It lies below the ephemeral range, and is claimed by holding the UDP port of the same number.
    """
    for port in random.SystemRandom().sample(range(20000, 32000), 500):
        claim = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port
    raise SandboxError("No free loopback port between 20000 and 32000")


def wait_for(predicate: Callable[[], T | None], timeout: float = 30, what: str = "a condition") -> T:
    """Poll until `predicate` returns something truthy, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := predicate()):
        if time.monotonic() >= deadline:
            raise SandboxError(f"Timed out after {timeout:g} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.2, 0.25)
    return value
