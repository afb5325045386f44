"""The taints that outlast a run: for standbys, probation, incomplete slices, and nodes that are down."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pitstop.batch import cordon
from pitstop.config.modes import Mode
from pitstop.model.annotations import OUT_OF_SERVICE, PROBATION_TAINT, SLICE_TAINT, STANDBY_TAINT
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.model.workloads import Pod
from pitstop.patrol.scan import PatrolScan
from pitstop.rules.batch import slices
from pitstop.rules.batch.node_patches import tainting, untainting
from pitstop.rules.faults import set_aside
from pitstop.runtime import inventory
from pitstop.runtime.events import announce_action
from pitstop.state.operation_types import OperationType

_WORDS = {
    (STANDBY_TAINT, True): "is kept free, for a job that loses a node",
    (STANDBY_TAINT, False): "is no longer a standby",
    (SLICE_TAINT, True): "takes no work while a host of its slice is out",
    (SLICE_TAINT, False): "takes work again, as its slice is whole",
    (PROBATION_TAINT, False): "has served its probation",
    (OUT_OF_SERVICE["key"], False): "is no longer out of service, as its VM has started",
}


class TaintChange(NamedTuple):
    node: str
    key: str
    on: bool = False


def changes(scan: PatrolScan) -> list[TaintChange]:
    """The cluster file asks for standbys, so nobody is asked again. The stop switch holds only new ones."""
    nodes, policy = scan.nodes.nodes.values(), scan.policy
    found = [
        TaintChange(node.name, OUT_OF_SERVICE["key"])
        for node in nodes
        if node.tainted_out_of_service and (node.ready or (node.vm and not node.vm.down))
    ]
    found += [
        TaintChange(name, SLICE_TAINT, on)
        for name, on in slices.taint_changes(scan.nodes).items()
        if not on or scan.ctx.mode(OperationType.TRIAGE, scan.nodes.nodes[name]) is not Mode.DRY_RUN
    ]
    over = (node for node in nodes if set_aside.probation_is_over(node, policy, scan.now))
    found += [TaintChange(node.name, PROBATION_TAINT) for node in over]
    held = scan.ledger.unavailable(scan.now)
    wanted = set_aside.standby_changes(
        nodes, held, partial(_idle, scan), partial(_missed, scan), policy, scan.now
    )
    return found + [TaintChange(name, STANDBY_TAINT, on) for name, on in sorted(wanted.items())]


def pods_to_let_on(scan: PatrolScan) -> list[Pod]:
    """The waiting pods of small jobs, while a node is on probation."""
    ctx = scan.ctx
    if not any(PROBATION_TAINT in node.taints and not node.out for node in scan.nodes.nodes.values()):
        return []

    def read() -> list[Pod]:
        waiting = {pod.uid: pod for pod in ctx.kube.waiting_pods() if PROBATION_TAINT not in pod.annotations}
        return [
            pod
            for namespace in sorted({pod.namespace for pod in waiting.values() if pod.gpus or pod.claims})
            for workload in inventory.in_namespace(ctx.kube, namespace, waiting=True).workloads.values()
            if set_aside.is_small(workload, ctx.settings.faults.probation.max_pods, scan.policy)
            for pod in workload.pods
            if pod.uid in waiting and (pod.gpus or pod.claims)
        ]

    return ctx.shared("small jobs", ctx.settings.polling.patrol_interval, read)


def apply(scan: PatrolScan) -> None:
    ctx = scan.ctx
    for node, key, on in changes(scan):
        cordon.patch_node(ctx.kube, node, _TAINTING[key] if on else partial(untainting, key))
        announce_action(ctx, [node], "Tainted" if on else "Untainted", f"{node} {_WORDS[key, on]}")
    for pod in pods_to_let_on(scan) if ctx.mode(OperationType.TRIAGE) is not Mode.DRY_RUN else ():
        ctx.kube.tolerate(pod, set_aside.PROBATION_TOLERATION)


def _idle(scan: PatrolScan) -> set[str]:
    """None while a pod waits for GPUs, since it may be about to get the node that looks idle."""
    ctx = scan.ctx
    if ctx.mode(OperationType.RESTART) is Mode.DRY_RUN or not scan.can_tell_idle:
        return set()
    return set() if _a_pod_waits(scan) else set_aside.idle_nodes(scan.fleet)


def _missed(scan: PatrolScan, faulty: list[str]) -> int:
    """A node whose pods are still on it does not count: its triage takes a standby for them."""
    if not _a_pod_waits(scan):
        return 0
    pods = (scan.ctx.kube.pods(node=name) for name in faulty)
    return sum(not any((pod.gpus or pod.claims) and not pod.ends_by for pod in some) for some in pods)


def _a_pod_waits(scan: PatrolScan) -> bool:
    ctx = scan.ctx
    waiting = ctx.shared("waiting pods", ctx.settings.polling.patrol_interval / 2, ctx.kube.waiting_pods)
    return any(pod.gpus or pod.claims for pod in waiting)


def _standing_by(node: Node) -> Json | None:
    return None if node.cordoned or node.reserved_for is not None else tainting(set_aside.STANDBY, node)


_TAINTING: dict[str, Callable[[Node], Json | None]] = {
    STANDBY_TAINT: _standing_by,
    SLICE_TAINT: partial(tainting, slices.INCOMPLETE),
}
