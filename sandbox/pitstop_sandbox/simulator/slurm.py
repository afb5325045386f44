"""Slinky's operator: one slurmd pod on each node, whose conditions show the state of its Slurm node."""

import time
from datetime import datetime

from pitstop_sandbox.cluster.kube import NODES, Json, Kube, collection, path_of
from pitstop_sandbox.cluster.objects import annotations_of, is_cordoned, is_terminating, labels_of
from pitstop_sandbox.simulator.clock import timestamp

STATE = "SlurmNodeState"
DEADLINE = "nodeset.slinky.slurm.net/pod-deadline"
_PROTECTED = "nodeset.slinky.slurm.net/pod-protect"
_BUDGET = "slurm-workers"
_MORE_THAN_ANY = 10_000


def runs_a_job(pod: Json) -> bool:
    ends = annotations_of(pod).get(DEADLINE)
    return ends is not None and datetime.fromisoformat(ends).timestamp() > time.time()


def protect_busy_pods(kube: Kube, namespace: str) -> None:
    budgets = collection("PodDisruptionBudget", namespace)
    if not kube.get(f"{budgets}/{_BUDGET}"):
        spec = {"selector": {"matchLabels": {_PROTECTED: "true"}}, "minAvailable": _MORE_THAN_ANY}
        kube.create(budgets, {"metadata": {"name": _BUDGET}, "spec": spec})


def run_job(kube: Kube, pod: Json, seconds: float) -> None:
    """With 0, the job that runs there ends."""
    ends = timestamp(time.time() + seconds) if seconds else None
    show_state(kube, kube.patch(path_of("Pod", pod), {"metadata": {"annotations": {DEADLINE: ends}}}))


def show_state(kube: Kube, pod: Json) -> None:
    """A cordon drains the Slurm node, which lets its job run to the end."""
    if pod["status"]["phase"] != "Running" or is_terminating(pod):
        return
    node, busy = kube.get(f"{NODES}/{pod['spec']['nodeName']}"), runs_a_job(pod)
    states = ["Allocated" if busy else "Idle", *(["Drain"] if node and is_cordoned(node) else [])]
    others = [each for each in pod["status"]["conditions"] if not each["type"].startswith(STATE)]
    conditions = [*others, *({"type": f"{STATE}{each}", "status": "True"} for each in states)]
    if [each["type"] for each in conditions] != [each["type"] for each in pod["status"]["conditions"]]:
        unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        kube.patch(
            f"{path_of('Pod', pod)}/status", {"metadata": unchanged, "status": {"conditions": conditions}}
        )
    if (_PROTECTED in labels_of(pod)) != busy:
        kube.patch(path_of("Pod", pod), {"metadata": {"labels": {_PROTECTED: "true" if busy else None}}})
