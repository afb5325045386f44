"""The rule that is about results alone: a job that could run does run, or somebody has been told."""

from collections.abc import Callable, Iterator

from pitstop_sandbox.cluster.kube import NODES, Json, Kube, collection
from pitstop_sandbox.cluster.objects import (
    has_condition,
    is_cordoned,
    is_finished,
    is_ready,
    is_stopped,
    is_terminating,
    labels_of,
    name_of,
    uid_of,
    volcano_phase,
)
from pitstop_sandbox.referee.scorecard import Violation, set_by_person
from pitstop_sandbox.scenario import Workload
from pitstop_sandbox.simulator.cloud import Cloud
from pitstop_sandbox.simulator.manifests import GANGS, WORKLOAD_LABEL
from pitstop_sandbox.simulator.nodes import GPU, TPU

_ALERTS = "/api/v1/events?fieldSelector=source%3Dpitstop,type%3DWarning,metadata.namespace%3Ddefault"


def jobs_down(kube: Kube, cloud: Cloud, is_pitstops: Callable[[Json], bool]) -> Iterator[Violation]:
    for workload in cloud.workloads.values():
        if workload.kind in GANGS and not workload.waits and _is_down(kube, cloud, workload, is_pitstops):
            name = f"{workload.namespace}/{workload.name}"
            if not any(name in each["message"] for each in kube.list(_ALERTS)):
                yield Violation(
                    3, "job-down", f"{name} does not run although it could, and no alert names it"
                )


def trains(kube: Kube, cloud: Cloud, workload: Workload) -> bool:
    pods = [pod for pod in _live_pods(kube) if _is_of(pod, workload)]
    return len(pods) == len(workload.nodes) and all(
        is_ready(pod) and uid_of(pod) not in cloud.hung for pod in pods
    )


def _is_down(kube: Kube, cloud: Cloud, workload: Workload, is_pitstops: Callable[[Json], bool]) -> bool:
    if trains(kube, cloud, workload):
        return False
    job = kube.get(f"{collection(workload.kind, workload.namespace)}/{workload.name}")
    if job is None or has_condition(job, "Complete"):
        return False
    if is_stopped(job) and (set_by_person(job, "suspend") or (volcano_phase(job) and not is_pitstops(job))):
        return False
    return len(_room(kube, cloud, workload)) >= len(workload.nodes)


def _room(kube: Kube, cloud: Cloud, workload: Workload) -> list[str]:
    """The nodes like its own that are well, and that it could have to itself."""
    specs = [each for each in cloud.scenario.each_node() if each.name in workload.nodes]
    kinds = {(each.pool, each.sub_block) for each in specs}
    taken = {pod["spec"].get("nodeName") for pod in _live_pods(kube) if not _is_of(pod, workload)}
    return [
        vm.name
        for node in kube.list(NODES)
        if (vm := cloud.vms.get(name_of(node))) and (vm.spec.pool, vm.spec.sub_block) in kinds
        if is_ready(node) and not (is_cordoned(node) or vm.fault or vm.name in taken or _is_tainted(node))
        if vm.name in workload.nodes or not workload.pinned
    ]


def _is_tainted(node: Json) -> bool:
    """Pitstop's own taints are no excuse."""
    keys = (each["key"] for each in node["spec"].get("taints", ()))
    return any(key not in (GPU, TPU) and not key.startswith("pitstop/") for key in keys)


def _live_pods(kube: Kube) -> list[Json]:
    return [pod for pod in kube.pods() if not (is_finished(pod) or is_terminating(pod))]


def _is_of(pod: Json, workload: Workload) -> bool:
    return (pod["metadata"]["namespace"], labels_of(pod).get(WORKLOAD_LABEL)) == (
        workload.namespace,
        workload.name,
    )
