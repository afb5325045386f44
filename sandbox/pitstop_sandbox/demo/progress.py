"""Live progress: a line for each task that has something to say."""

import time
from collections.abc import Callable
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.demo.rest import ENDED
from pitstop_sandbox.demo.stack import BATCH_DAG, FAULT_DAGS, GATE_DAG, NIGHTLY_DAG, UPGRADE_DAG, Stack
from pitstop_sandbox.errors import SandboxError

T = TypeVar("T")
_TIMEOUT = 600
_SUBJECTS = {NIGHTLY_DAG: "night", GATE_DAG: "gate"}
_STYLES = {"success": "green", "failed": "red", "skipped": "dim"}


class Progress:
    def __init__(self, stack: Stack, console: Console, began: float) -> None:
        self._stack = stack
        self._console = console
        self._began = began
        self._told: set[tuple[str, str]] = set()
        self._closed: set[str] = set()

    def until(self, found: Callable[[], T | None]) -> T:
        """Print progress until `found` returns something."""
        while not (value := found()):
            if time.monotonic() - self._began > _TIMEOUT:
                raise SandboxError(
                    f"It did not end in {_TIMEOUT} s; the logs are in {self._stack.airflow.home}"
                )
            self.update()
            time.sleep(2)
        self.update()
        return value

    def update(self) -> None:
        """Print what is new."""
        self._stack.check()
        rest = self._stack.rest
        dags = (NIGHTLY_DAG, GATE_DAG, BATCH_DAG, UPGRADE_DAG, *FAULT_DAGS)
        news = [line for dag_id in dags for run in rest.runs(dag_id) for line in self._news(run)]
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        for _, line in sorted(news, key=lambda each: each[0]):
            self._console.print(Text(f"{minutes}:{seconds:02} ", style="dim") + line, soft_wrap=True)

    def _news(self, run: Json) -> list[tuple[str, Text]]:
        run_id = f"{run['dag_id']}/{run['dag_run_id']}"
        if run_id in self._closed:
            return []
        if run["state"] in ENDED:
            self._closed.add(run_id)
        parts = run["dag_run_id"].split("__")
        subject = _SUBJECTS.get(run["dag_id"], parts[2] if len(parts) > 2 else "by hand")
        lines = []
        for task in self._stack.rest.tasks(run):
            task_id = task["task_id"]
            if task["state"] in _STYLES and task["map_index"] < 0 and (run_id, task_id) not in self._told:
                self._told.add((run_id, task_id))
                if note := self._stack.rest.xcom(run, task_id, "note"):
                    line = Text.assemble(
                        (f"{subject:<14}", "bold"), (f"{task_id:<24}", _STYLES[task["state"]]), note
                    )
                    lines.append((task["end_date"] or "", line))
        return lines
