"""The fault demo: what is broken, and what should come of it. Its fleet is scenarios/faults.yaml."""

from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table

from pitstop_sandbox.demo.readback import cordoned, differences, running_pods, show_verdict, violations
from pitstop_sandbox.demo.stack import BATCH_DAG, FAULT_DAGS, Stack

_FAULTS: dict[str, tuple[str, dict[str, Any]]] = {
    "a4-0": ("Xid 48, which a reboot will not cure", {"xid": 48, "cured_by": "report"}),
    "rack-0": ("Xid 79, for which Google will book no repair", {"xid": 79, "cured_by": "report"}),
    "a4-2": ("Xid 13, an application's own error", {"xid": 13}),
}
RUNS = {
    "a4-0": ["triage", "reboot (red)", "triage", "report by await_spare_host"],
    "rack-0": ["triage", "report by await_same_host"],
    "a4-2": [],
}
_MOVED = {"a4-0"}
_INTERRUPTIONS = {"pretrain": 1, "buggy": 0}
_PODS = {"pretrain": 2, "buggy": 1}


@dataclass(frozen=True)
class Summary:
    runs: dict[str, list[str]]
    moved: set[str]
    cordoned: set[str]
    interruptions: dict[str, int]
    running: dict[str, int]
    violations: list[str]

    def problems(self) -> list[str]:
        comparisons = [
            ("Runs", self.runs, RUNS),
            ("On another host", self.moved, _MOVED),
            ("Cordoned", sorted(self.cordoned), []),
            ("Interruptions", self.interruptions, _INTERRUPTIONS),
            ("Running pods", self.running, _PODS),
        ]
        return differences(comparisons) + self.violations


def inject(stack: Stack, console: Console) -> None:
    for node, (story, fault) in _FAULTS.items():
        stack.box.inject_fault(node, **fault)
        console.print(f"{node} logs {story}.")


def is_over(stack: Stack) -> bool:
    return len(stack.rest.ended("gke_report_faulty_host")) >= sum(map(bool, RUNS.values()))


def read(stack: Stack) -> Summary:
    box, rest = stack.box, stack.rest
    runs: dict[str, list[str]] = {node: [] for node in _FAULTS}
    found = [run for dag_id in (BATCH_DAG, *FAULT_DAGS) for run in rest.runs(dag_id)]
    for run in sorted(found, key=lambda each: each["run_after"]):
        kind, node = f"{run['dag_run_id']}__".split("__")[1:3]
        taken = [task["task_id"] for task in rest.tasks(run) if task["state"] == "success"]
        branches = [f" by {task}" for task in taken if task in {"await_same_host", "await_spare_host"}]
        runs.setdefault(node, []).append("".join([kind, *branches, " (red)" * (run["state"] != "success")]))
    return Summary(
        runs=runs,
        moved={vm.name for vm in box.cloud.vms.values() if vm.moves},
        cordoned=cordoned(box),
        interruptions={name: box.referee.interruptions[name] for name in _PODS},
        running=running_pods(box, _PODS),
        violations=violations(box),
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
            f"Job {name}: {summary.running[name]} of {_PODS[name]} pods run; interruptions: {interruptions}"
        )
    show_verdict(summary.violations, summary.problems(), console)
