"""How each workload is stopped, and what forbids stopping it."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import Enum, auto

from pitstop.core.fleet import Fleet, Workload
from pitstop.core.marks import DO_NOT_DISTURB
from pitstop.core.policy import Policy
from pitstop.core.text import count, parse_time, show_time
from pitstop.core.workloads import DisruptionBudget, Pod

_EVICTABLE_KINDS = frozenset({"Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"})

# Labels that betray a parent which the chain of owners may not show. Kueue undoes a direct suspension,
# and evicting one pod of a LeaderWorkerSet restarts its whole group.
_FOREIGN_MANAGERS = {
    "kueue.x-k8s.io/queue-name": "Kueue",
    "leaderworkerset.sigs.k8s.io/name": "a LeaderWorkerSet",
    "jobset.sigs.k8s.io/jobset-name": "a JobSet",
}


class Stop(Enum):
    PAUSE = auto()  # as a whole
    EVICT = auto()  # pod by pod


def how_to_stop(workload: Workload, policy: Policy) -> Stop | str:
    """The way to stop a workload, or why there is none."""
    ref = workload.ref
    if ref.kind == "Pod":
        if policy.evict_bare_pods:
            return Stop.EVICT
        return f"pod {workload.pods[0]} has no controller to recreate it (see maintenance.bare_pods)"
    if ref.kind != "Job" and ref.kind not in _EVICTABLE_KINDS:
        return f"Pitstop does not know how to stop {ref} safely"
    for labels in (workload.pods[0].labels, *(each.labels for each in workload.controllers)):
        for label in _FOREIGN_MANAGERS.keys() & labels.keys():
            return f"{ref} is managed by {_FOREIGN_MANAGERS[label]}, which Pitstop cannot pause"
    for controller in workload.controllers:
        if controller.defect:
            return f"{controller.ref}: {controller.defect}"
    return Stop.PAUSE if ref.kind == "Job" else Stop.EVICT


def protection(workload: Workload, pods: Iterable[Pod], at: datetime) -> str | None:
    """Why `pitstop/do-not-disturb`, on the workload or on one of `pods`, forbids stopping them."""
    marks = [(str(each.ref), each.do_not_disturb) for each in workload.controllers]
    marks += [(f"pod {pod}", pod.do_not_disturb) for pod in pods]
    for bearer, value in marks:
        if value is None or value.strip().lower() == "false":
            continue
        protected = f"{bearer} is protected by {DO_NOT_DISTURB}"
        if value.strip().lower() == "true":
            return protected
        try:
            until = parse_time(value, default_zone=UTC)
        except ValueError:
            return f"{protected}: {value[:60]!r} is neither true, false nor a time, so it counts as true"
        if at < until:
            return f"{protected} until {show_time(until)}"
    return None


def pause_refusal(fleet: Fleet, workloads: Iterable[Workload]) -> str | None:
    """The PodDisruptionBudget that forbids pausing these workloads together.

    Suspension deletes pods without asking any budget, so this check is all that honours them.
    """
    going: Counter[DisruptionBudget] = Counter()
    first: dict[DisruptionBudget, tuple[Workload, Pod]] = {}
    for workload in workloads:
        for pod in _staying(workload):
            for budget in fleet.budgets_of(pod):
                going[budget] += 1
                first.setdefault(budget, (workload, pod))
    for budget, number in going.items():
        # The budget's status lags behind a suspension, so count the pods that are staying as well.
        healthy = sum(budget.covers(pod) for each in fleet.workloads.values() for pod in _staying(each))
        allowed = max(0, min(budget.allowed, healthy - budget.desired_healthy))
        if number > allowed:
            workload, pod = first[budget]
            return (
                f"pausing {workload.ref} would stop {count(number, 'pod')}, {pod} among them, "
                f"and {budget} allows {allowed}"
            )
    return None


def _staying(workload: Workload) -> list[Pod]:
    if workload.controller and workload.controller.suspended:
        return []
    return [pod for pod in workload.pods if pod.ready and not pod.ends_by]


def eviction_refusal(fleet: Fleet, pod: Pod, *, for_good: bool = False) -> str | None:
    """The PodDisruptionBudget that forbids evicting `pod` now; with `for_good`, even at full health."""
    budgets = fleet.budgets_of(pod)
    if len(budgets) > 1:
        return f"pod {pod} is under both {budgets[0]} and {budgets[1]}, so Kubernetes refuses to evict it"
    for budget in budgets:
        if budget.allowed < 1 and (budget.at_full_health or not for_good):
            return f"{budget} does not allow pod {pod} to be evicted"
    return None


def blocker(fleet: Fleet, node: str, policy: Policy, at: datetime) -> str | None:
    """Why this node cannot be drained for voluntary work."""
    if not fleet.nodes[node].ready:
        return None  # whatever ran there is lost already
    for workload in fleet.workloads_on([node]):
        here = [pod for pod in workload.pods if pod.node == node and not pod.ends_by]
        if not here:
            continue
        stop = how_to_stop(workload, policy)
        reason = protection(workload, workload.pods if stop is Stop.PAUSE else here, at)
        if isinstance(stop, str):
            reason = reason or stop
        elif stop is Stop.PAUSE:
            reason = reason or pause_refusal(fleet, [workload])
        if reason:
            return reason
    return None


def lasting_eviction_refusal(fleet: Fleet, node: str, policy: Policy) -> str | None:
    """A PodDisruptionBudget that is sure to outlast a drain of this node."""
    for workload in fleet.workloads_on([node]):
        if how_to_stop(workload, policy) is Stop.EVICT:
            for pod in workload.pods:
                if pod.node != node or pod.ends_by or not pod.ready:
                    continue
                if reason := eviction_refusal(fleet, pod, for_good=True):
                    return reason
    return None
