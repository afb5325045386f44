"""The night's demo: the approval that a person gives, and what the night did and should have done."""

from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.cluster.objects import name_of
from pitstop_sandbox.demo.airflow import USER
from pitstop_sandbox.demo.neighbour import Neighbour
from pitstop_sandbox.demo.progress import Progress
from pitstop_sandbox.demo.readback import cordoned, differences, running_pods, show_verdict, violations
from pitstop_sandbox.demo.stack import BATCH_DAG, NIGHTLY_DAG, Stack

# For scenarios/night.yaml.
MAINTAINED = {
    *(f"train-{n}" for n in range(2)),
    *(f"idle-{n}" for n in range(3)),
    *(f"rack-{n}" for n in range(6)),
    "serve-0",
    "dra-0",
    "parked",
}
_SKIPPED = {
    "protected": "do-not-disturb",
    "busy": "may end first",
    "dra-1": "may end first",
}
ONLY_PLANNED = {"tpu-0", "tpu-1"}  # the cluster file names no mode for their pool
SWAPPED = {"spare-0", "spare-1", "train-2", "train-3"}  # where pretrain runs afterwards
_CORDONED = {"parked"}
_BATCHES = 5
_RACK = "rack-a"  # larger than the budget, so it needs approval
_INTERRUPTIONS = {"pretrain": 1, "inference": 1, "final-eval": 0, "fine-tune": 0, "distil": 0, "embed": 0}
_PODS = {"pretrain": 4, "inference": 2, "final-eval": 1, "fine-tune": 1, "distil": 1, "embed": 2}


@dataclass(frozen=True)
class Summary:
    night: str
    batches: list[str]  # the state of each run
    approver: str | None  # of the rack, as its record has it
    maintained: set[str]
    cordoned: set[str]
    skipped: dict[str, str]
    only_planned: set[str]
    interruptions: dict[str, int]
    running: dict[str, int]
    swapped: set[str]
    admitted: bool  # whether the second job of the queue ran while pretrain was stopped
    violations: list[str]

    def problems(self) -> list[str]:
        reasons = {
            node: _SKIPPED[node] if node in _SKIPPED and _SKIPPED[node] in reason else reason
            for node, reason in self.skipped.items()
        }
        comparisons = [
            ("The nightly run", self.night, "success"),
            ("Batch runs", self.batches, ["success"] * _BATCHES),
            ("The rack's approver", self.approver, USER),
            ("Maintained", sorted(self.maintained), sorted(MAINTAINED)),
            ("Cordoned", sorted(self.cordoned), sorted(_CORDONED)),
            ("Skipped", reasons, _SKIPPED),
            ("Planned in dry_run", sorted(self.only_planned), sorted(ONLY_PLANNED)),
            ("Interruptions", self.interruptions, _INTERRUPTIONS),
            ("Running pods", self.running, _PODS),
            ("The nodes of pretrain", sorted(self.swapped), sorted(SWAPPED)),
            ("A second job of its queue ran while it was stopped", self.admitted, True),
        ]
        return differences(comparisons) + self.violations


def play(stack: Stack, progress: Progress, console: Console) -> Summary:
    rest = stack.rest
    neighbour = Neighbour(stack.box, {"name": "ablation", "nodes": ["lab"], "queue": "research"})
    progress.until(lambda: rest.ended(BATCH_DAG) or rest.ended(NIGHTLY_DAG))
    rack = next((run for run in rest.runs(BATCH_DAG) if _RACK in run["dag_run_id"]), None)
    if rack:
        console.print(f"\n{_RACK} is larger than the budget. A person approves it.", style="bold")
        progress.until(lambda: stack.airflow.times_asked(rack) or rest.ended(NIGHTLY_DAG))
        progress.until(lambda: rest.answer(rack, "Approve") or rest.ended(NIGHTLY_DAG))
    return _read(stack, progress.until(lambda: rest.ended(NIGHTLY_DAG))[0], rack, neighbour)


def _approver(stack: Stack, run: Json | None) -> str | None:
    record = run and stack.rest.xcom(run, "record_outcome", "audit_record")
    decisions = [batch["claim"].get("decision") for batch in record["batches"]] if record else []
    return next((each["by"] for each in decisions if each and each["approved"]), None)


def _read(stack: Stack, night: Json, rack: Json | None, neighbour: Neighbour) -> Summary:
    box = stack.box
    plan = (stack.rest.xcom(night, "record_night", "audit_record") or {}).get("plan") or {}
    return Summary(
        night=night["state"],
        batches=[run["state"] for run in stack.rest.runs(BATCH_DAG)],
        approver=_approver(stack, rack),
        maintained=box.maintained(),
        cordoned=cordoned(box),
        skipped={each["node"]: each["reason"] for each in plan.get("skipped", ())},
        only_planned={
            node for each in plan.get("batches", ()) if each.get("dry_run") for node in each["nodes"]
        },
        interruptions={name: box.referee.interruptions[name] for name in _PODS},
        running=running_pods(box, _PODS),
        swapped={
            pod["spec"].get("nodeName", "") for pod in box.kube.pods() if name_of(pod).startswith("pretrain-")
        },
        admitted=neighbour.ran_during_the_stop,
        violations=violations(box),
    )


def show(summary: Summary, console: Console) -> None:
    nodes = Table("Nodes", "", show_lines=True)
    nodes.add_row(f"Maintained ({len(summary.maintained)})", ", ".join(sorted(summary.maintained)))
    for node, reason in summary.skipped.items():
        nodes.add_row(f"Skipped: {node}", reason)
    nodes.add_row("Planned only, in dry_run", ", ".join(sorted(summary.only_planned)))
    nodes.add_row("Still cordoned", ", ".join(sorted(summary.cordoned)) or "none")
    jobs = Table("Workload", "Interruptions", "Pods running")
    for name, interruptions in summary.interruptions.items():
        jobs.add_row(name, str(interruptions), f"{summary.running[name]} of {_PODS[name]}")
    console.print()
    console.print(nodes)
    console.print(jobs)
    console.print(f"pretrain now runs on {', '.join(sorted(summary.swapped))}.")
    if summary.admitted:
        console.print("While it was stopped, Kueue admitted a second job from its queue.")
    show_verdict(summary.violations, summary.problems(), console)
