"""The fault demo: what is broken, and what should come of it. Its fleet is scenarios/faults.yaml."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from rich.console import Console
from rich.table import Table

from pitstop_sandbox.cluster.kube import NODES
from pitstop_sandbox.demo.progress import Progress
from pitstop_sandbox.demo.readback import cordoned, differences, running_pods, show_verdict, violations
from pitstop_sandbox.demo.stack import BATCH_DAG, FAULT_DAGS, Stack

_FAULTS: dict[str, tuple[str, dict[str, Any]]] = {
    "a4-0": (
        "Xid 79 under pretrain; Google books its repair later",
        {"xid": 79, "booked_after": 120, "cured_by": "maintenance"},
    ),
    "a4-4": ("a host error under finetune; its VM restarts later", {"down": "host_error", "back_after": 120}),
    "dev": ("Xid 48, which a reboot will not cure", {"xid": 48, "cured_by": "report"}),
    "rack-0": ("a condition for corrupted data", {"condition": "GpuSdc", "cured_by": "report"}),
    "a4-6": ("Xid 13, an application's own error", {"xid": 13}),
}
_JOB_ON = {"a4-0": "pretrain", "a4-4": "finetune"}
RUNS = {
    "a4-0": ["triage", "repair"],
    "a4-4": ["triage", "return"],
    "dev": ["triage", "reboot (red)", "triage", "report by await_spare_host"],
    "rack-0": ["triage", "report by await_same_host"],
    "a4-6": [],
}
_MOVED = {"dev"}
MOST_STOPS = {"pretrain": 1, "finetune": 1, "buggy": 0}  # none, where a JobSet has restarted by itself first
PODS = {"pretrain": 4, "finetune": 2, "buggy": 1}


@dataclass(frozen=True)
class Summary:
    runs: dict[str, list[str]]
    moved: set[str]
    cordoned: set[str]
    interruptions: dict[str, int]
    running: dict[str, int]
    violations: list[str]
    moved_first: dict[str, bool]  # whether each job ran again while its old node was still broken

    def problems(self) -> list[str]:
        comparisons = [
            ("Runs", self.runs, RUNS),
            ("On another host", self.moved, _MOVED),
            ("Cordoned", sorted(self.cordoned), []),
            (
                "Stopped too often",
                [job for job, stops in self.interruptions.items() if stops > MOST_STOPS[job]],
                [],
            ),
            ("Running pods", self.running, PODS),
            ("Restarted before the repair", self.moved_first, dict.fromkeys(_JOB_ON.values(), True)),
        ]
        return differences(comparisons) + self.violations


def play(stack: Stack, progress: Progress, console: Console) -> Summary:
    """The nodes under jobs break one after the other, and then the rest together."""
    progress.until(partial(_has_standbys, stack))
    console.print("The patrol has set two standbys aside.")
    moved_first = {}
    for node, (story, fault) in _FAULTS.items():
        stack.box.inject_fault(node, **fault)
        console.print(f"{node}: {story}.", style="yellow")
        if job := _JOB_ON.get(node):
            began = time.monotonic()
            progress.until(partial(_has_left, stack, job, node))
            moved_first[job] = stack.box.cloud.vm(node).fault is not None
            console.print(
                f"{job} runs without {node}, {time.monotonic() - began:.0f} s after the fault.", style="green"
            )
    progress.until(partial(_is_over, stack))
    return _read(stack, moved_first)


def _has_standbys(stack: Stack) -> bool:
    taints = [each["key"] for node in stack.box.kube.list(NODES) for each in node["spec"].get("taints", ())]
    return taints.count("pitstop/standby") == 2


def _has_left(stack: Stack, job: str, node: str) -> bool:
    return running_pods(stack.box, [job], but_on=node)[job] == PODS[job]


def _is_over(stack: Stack) -> bool:
    ended = sum(len(stack.rest.ended(dag_id)) for dag_id in (BATCH_DAG, *FAULT_DAGS))
    return ended >= sum(map(len, RUNS.values()))


def _read(stack: Stack, moved_first: dict[str, bool]) -> Summary:
    box, rest = stack.box, stack.rest
    runs: dict[str, list[str]] = {node: [] for node in _FAULTS}
    found = [run for dag_id in (BATCH_DAG, *FAULT_DAGS) for run in rest.runs(dag_id)]
    for run in sorted(found, key=lambda each: each["run_after"]):
        kind, node = f"{run['dag_run_id']}__".split("__")[1:3]
        taken = [task["task_id"] for task in rest.tasks(run) if task["state"] == "success"]
        branches = [f" by {task}" for task in taken if task in {"await_same_host", "await_spare_host"}]
        runs.setdefault(node, []).append(
            "".join([kind, *branches, "" if run["state"] == "success" else " (red)"])
        )
    return Summary(
        runs=runs,
        moved={vm.name for vm in box.cloud.vms.values() if vm.moves},
        cordoned=cordoned(box),
        interruptions={name: box.referee.interruptions[name] for name in PODS},
        running=running_pods(box, PODS),
        violations=violations(box),
        moved_first=moved_first,
    )


def show(summary: Summary, console: Console) -> None:
    nodes = Table("Node", "Fault", "Runs", "Now", show_lines=True)
    for node, (story, _) in _FAULTS.items():
        host = "another host" if node in summary.moved else "the same host"
        now = "cordoned" if node in summary.cordoned else f"in service, on {host}"
        nodes.add_row(node, story, "\n".join(summary.runs[node]) or "none", now)
    console.print()
    console.print(nodes)
    for name, interruptions in summary.interruptions.items():
        console.print(
            f"Job {name}: {summary.running[name]} of {PODS[name]} pods run; stops by Pitstop: {interruptions}"
        )
    show_verdict(summary.violations, summary.problems(), console)
