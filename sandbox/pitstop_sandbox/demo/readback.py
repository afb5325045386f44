"""What both demos read back from the cluster, and how they pass judgement on it."""

from collections.abc import Iterable

from rich.console import Console

from pitstop_sandbox.cluster.kube import NODES
from pitstop_sandbox.cluster.objects import is_cordoned, is_terminating, name_of
from pitstop_sandbox.sandbox import Sandbox


def cordoned(box: Sandbox) -> set[str]:
    return {name_of(node) for node in box.kube.list(NODES) if is_cordoned(node)}


def running_pods(box: Sandbox, workloads: Iterable[str], but_on: str | None = None) -> dict[str, int]:
    pods = [
        name_of(pod)
        for pod in box.kube.pods()
        if pod["status"].get("phase") == "Running"
        and not is_terminating(pod)
        and pod["spec"]["nodeName"] != but_on
    ]
    return {name: sum(pod.startswith(f"{name}-") for pod in pods) for name in workloads}


def violations(box: Sandbox) -> list[str]:
    return [f"Promise {each.promise} is broken: {each.text}" for each in box.referee.verdict()]


def differences(comparisons: Iterable[tuple[str, object, object]]) -> list[str]:
    return [f"{what}: {found}, and should be {right}" for what, found, right in comparisons if found != right]


def show_verdict(broken: list[str], problems: list[str], console: Console) -> None:
    if not broken:
        console.print("Referee: no promise was broken.", style="green")
    for problem in problems:
        console.print(problem, style="red")
