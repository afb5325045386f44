"""The upgrade demo: the part that a person plays, and what should come of it. Its fleet is upgrade.yaml."""

from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

from pitstop_sandbox.cluster.kube import collection
from pitstop_sandbox.demo.progress import Progress
from pitstop_sandbox.demo.readback import cordoned, differences, running_pods, show_verdict, violations
from pitstop_sandbox.demo.stack import GATE_DAG, UPGRADE_DAG, Stack
from pitstop_sandbox.simulator.policy_rules import exclusions_of

_RIGHT: dict[str, object] = {
    "Exclusions while final-eval ran": ["pitstop-hold-no-minor-or-node-upgrades", "pitstop-standing"],
    "Upgrades while final-eval ran": 0,
    "Exclusions afterwards": ["pitstop-standing"],
    "Runs": ["failed", "success", "success", "success"],
    "Upgraded, in order": ["the control plane", "evaluation", "training"],
    "Versions": ["1.36.4-gke.1100000"],
    "Cordoned": [],
    "Interruptions of pretrain": 1,
    "Pods of pretrain running": 4,
}


@dataclass(frozen=True)
class Summary:
    found: dict[str, object]
    violations: list[str]

    def problems(self) -> list[str]:
        return (
            differences((what, self.found[what], right) for what, right in _RIGHT.items()) + self.violations
        )


def play(stack: Stack, progress: Progress, console: Console) -> Summary:
    box, rest = stack.box, stack.rest
    form = {"cluster": "sandbox", "reason": "the demo", "dry_run": False}
    progress.until(lambda: rest.ended(GATE_DAG))
    console.print("\nA person asks for an upgrade, while the protected job final-eval runs.", style="bold")
    rest.trigger(UPGRADE_DAG, **form)
    progress.until(lambda: rest.ended(UPGRADE_DAG))
    held = [sorted(exclusions_of(box.cloud.policy)), sum(box.referee.triggers.values())]

    console.print("\nfinal-eval ends. The person asks again, and approves.", style="bold")
    box.kube.delete(f"{collection('Job', 'ml')}/final-eval")
    progress.until(lambda: not box.kube.pods("canary"))
    rest.trigger(GATE_DAG, dry_run=False)
    progress.until(lambda: len(rest.ended(GATE_DAG)) > 1)
    run = rest.trigger(UPGRADE_DAG, **form)
    progress.until(lambda: stack.airflow.times_asked(run))
    progress.until(lambda: rest.answer(run, "Approve"))
    progress.until(lambda: len(rest.ended(UPGRADE_DAG)) == len(rest.runs(UPGRADE_DAG)))

    found = [
        *held,
        sorted(exclusions_of(box.cloud.policy)),
        [each["state"] for each in rest.runs(UPGRADE_DAG)],
        list(box.referee.triggers),
        sorted({box.cloud.scenario.version, *(str(vm.spec.version) for vm in box.cloud.vms.values())}),
        sorted(cordoned(box)),
        box.referee.interruptions["pretrain"],
        running_pods(box, ["pretrain"])["pretrain"],
    ]
    return Summary(dict(zip(_RIGHT, found, strict=True)), violations(box))


def show(summary: Summary, console: Console) -> None:
    table = Table(show_header=False)
    for what, found in summary.found.items():
        table.add_row(what, (", ".join(found) or "none") if isinstance(found, list) else str(found))
    console.print()
    console.print(table)
    show_verdict(summary.violations, summary.problems(), console)
