"""Live progress: a line for each task that has something to say."""

import time

from rich.console import Console
from rich.text import Text

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.demo.stack import BATCH_DAG, FAULT_DAGS, NIGHTLY_DAG, Stack

ENDED = ("success", "failed")
_STYLES = {"success": "green", "failed": "red", "skipped": "dim"}


class Progress:
    def __init__(self, stack: Stack, console: Console, began: float) -> None:
        self._stack = stack
        self._console = console
        self._began = began
        self._told: set[tuple[str, str]] = set()
        self._closed: set[str] = set()

    def update(self) -> Json | None:
        """Print what is new. Returns the first nightly run once it has ended."""
        self._stack.check()
        rest = self._stack.rest
        nights = rest.runs(NIGHTLY_DAG)
        others = [run for dag_id in (BATCH_DAG, *FAULT_DAGS) for run in rest.runs(dag_id)]
        news = [line for run in (*nights, *others) for line in self._news(run)]
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        for _, line in sorted(news, key=lambda each: each[0]):
            self._console.print(Text(f"{minutes}:{seconds:02} ", style="dim") + line, soft_wrap=True)
        return nights[0] if nights and nights[0]["state"] in ENDED else None

    def _news(self, run: Json) -> list[tuple[str, Text]]:
        run_id = run["dag_run_id"]
        if run_id in self._closed:
            return []
        if run["state"] in ENDED:
            self._closed.add(run_id)
        parts = run_id.split("__")
        subject = "night" if run["dag_id"] == NIGHTLY_DAG else parts[2] if len(parts) > 2 else "by hand"
        lines = []
        for task in self._stack.rest.tasks(run):
            task_id = task["task_id"]
            if task["state"] in _STYLES and task["map_index"] < 0 and (run_id, task_id) not in self._told:
                self._told.add((run_id, task_id))
                if note := self._stack.rest.xcom(run, task_id, "note"):
                    line = Text.assemble(
                        (f"{subject:<13}", "bold"), (f"{task_id:<24}", _STYLES[task["state"]]), note
                    )
                    lines.append((task["end_date"] or "", line))
        return lines
