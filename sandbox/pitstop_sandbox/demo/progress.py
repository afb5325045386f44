"""Live progress: a line for each task that has something to say."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.demo.stack import BATCH_DAG, FAULT_DAGS, GATE_DAG, NIGHTLY_DAG, UPGRADE_DAG, Stack
from pitstop_sandbox.errors import SandboxError

T = TypeVar("T")
_TIMEOUT = 600
_UPDATE_EVERY = 2
_REPORTED_WITHIN = timedelta(seconds=15)  # a task's end is stored a little later than it is dated
_SHOWN = {NIGHTLY_DAG, GATE_DAG, BATCH_DAG, UPGRADE_DAG, *FAULT_DAGS}
_SUBJECTS = {NIGHTLY_DAG: "night", GATE_DAG: "gate"}
_STYLES = {"success": "green", "failed": "red", "skipped": "dim"}


class Progress:
    def __init__(self, stack: Stack, console: Console, began: float) -> None:
        self._stack = stack
        self._console = console
        self._began = began
        self._told: set[tuple[str, str, str]] = set()
        self._latest = datetime.now(UTC) - timedelta(seconds=time.monotonic() - began)

    def until(self, found: Callable[[], T | None], every: float = _UPDATE_EVERY) -> T:
        """Print progress until `found` returns something."""
        updated = 0.0
        while not (value := found()):
            if time.monotonic() - self._began > _TIMEOUT:
                raise SandboxError(
                    f"It did not end in {_TIMEOUT} s; the logs are in {self._stack.airflow.home}"
                )
            if time.monotonic() >= updated + _UPDATE_EVERY:
                updated = time.monotonic()
                self.update()
            time.sleep(every)
        self.update()
        return value

    def update(self) -> None:
        """Print what is new."""
        self._stack.check()
        since = self._latest - _REPORTED_WITHIN
        for task in self._stack.rest.ended_tasks(since, _STYLES):
            self._latest = max(self._latest, datetime.fromisoformat(task["end_date"]))
            key = task["dag_id"], task["dag_run_id"], task["task_id"]
            if task["dag_id"] in _SHOWN and task["map_index"] < 0 and key not in self._told:
                self._told.add(key)
                self._tell(task)

    def _tell(self, task: Json) -> None:
        if note := self._stack.rest.xcom(task, task["task_id"], "note"):
            minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
            parts = task["dag_run_id"].split("__")
            subject = _SUBJECTS.get(task["dag_id"], parts[2] if len(parts) > 2 else "by hand")
            line = Text.assemble(
                (f"{minutes}:{seconds:02} ", "dim"),
                (f"{subject:<14}", "bold"),
                (f"{task['task_id']:<24}", _STYLES[task["state"]]),
                note,
            )
            self._console.print(line, soft_wrap=True)
