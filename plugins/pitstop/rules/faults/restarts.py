"""Restarting a faulty node's jobs on healthy nodes: which jobs, on which spares, and what forbids it."""

from collections.abc import Callable
from datetime import datetime

from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.workload_kinds import Stop
from pitstop.model.workloads import Pod
from pitstop.rules.drain import losses, self_draining, stopping, timing
from pitstop.rules.drain.draining import KUBELET_LAG
from pitstop.rules.drain.spares import to_exclude
from pitstop.rules.faults import signals
from pitstop.rules.faults.spares import FreeCapacity
from pitstop.rules.policy import Policy
from pitstop.state.claims import STEP_ALLOWANCE, Claim
from pitstop.state.faults import Restart
from pitstop.state.ledger import Ledger


def affected(fleet: Fleet, name: str, policy: Policy) -> list[Workload]:
    """The workloads that a fault of this node breaks. One that has left it already is not among them.

    Nor is one that drains itself: the cordon tells its scheduler, whose business its jobs are.
    """
    node = fleet.nodes[name]
    every_pod = not node.ready or node.reported
    return [
        workload
        for workload in fleet.workloads_on([name])
        if not (workload.switch and workload.switch.suspended)
        if not self_draining.applies(workload, policy)
        if any(every_pod or pod.gpus or pod.claims for pod in pods_on(workload, name))
    ]


def still_affected(fleet: Fleet, claim: Claim, policy: Policy) -> list[Workload]:
    """None once a node that was only out of touch is back in the same boot: its jobs never stopped."""
    fault = claim.require_fault
    if (node := claim.same_node(fault.node, fleet.nodes.get(fault.node))) is None:
        return []
    unharmed = node.ready and node.boot_id == claim.members[node.name].boot_id
    return [] if unharmed and signals.only_an_outage(fault.signals) else affected(fleet, node.name, policy)


def not_begun(fleet: Fleet, claim: Claim, policy: Policy) -> list[Workload]:
    found = still_affected(fleet, claim, policy)
    return [each for each in found if not claim.restarts.get(str(each.ref), Restart()).began]


def under_way(ledger: Ledger) -> set[str]:
    return {job for claim in ledger.live for job, each in claim.restarts.items() if each.under_way}


def yet_to_evict(workload: Workload | None, restart: Restart) -> list[Pod]:
    """Only those that it had at the start. A successor that tolerates the cordon would come back again."""
    return [pod for pod in (workload.pods if workload else ()) if pod.uid in restart.pods and not pod.ends_by]


def live_pods(workload: Workload | None) -> int:
    return sum(not pod.ends_by for pod in workload.pods) if workload else 0


def pods_on(workload: Workload, name: str) -> list[Pod]:
    return [pod for pod in workload.pods if pod.node == name and not pod.ends_by]


def pods_to_stop(workload: Workload, name: str, policy: Policy) -> list[Pod]:
    whole = stopping.how_to_stop(workload, policy) is not Stop.EVICT
    return [pod for pod in workload.pods if not pod.ends_by] if whole else pods_on(workload, name)


def why_not_stop(fleet: Fleet, workload: Workload, name: str, policy: Policy, now: datetime) -> Reason | None:
    stop, pods = stopping.how_to_stop(workload, policy), pods_to_stop(workload, name, policy)
    if isinstance(stop, Reason):
        return stop
    if reason := stopping.protection(workload, pods, policy, now, for_fault=True):
        return reason
    if loss := losses.of_workload(fleet, workload, policy):
        return Code.STOP_DESTROYS.because(f"that would lose {loss}")
    if stop is Stop.EVICT:
        return next(filter(None, (stopping.eviction_refusal(fleet, pod) for pod in pods)), None)
    return stopping.suspend_refusal(fleet, [workload])


def planned(
    claim: Claim,
    fleet: Fleet,
    ledger: Ledger,
    why_not_allowed: Callable[[str], Reason | None],
    policy: Policy,
    now: datetime,
) -> Claim:
    """The claim with a restart begun for each job that can have one, and with the obstacle for the others."""
    name = claim.require_fault.node
    others = Ledger().putting(each for each in ledger.live if each.id != claim.id)
    taken = {spare for each in claim.restarts.values() if each.under_way for spare in each.spares}
    room = FreeCapacity(fleet, {*others.unavailable(now), *taken}, policy, now)
    jobs = [each for each in not_begun(fleet, claim, policy) if str(each.ref) not in under_way(others)]
    moving = []
    for workload in sorted(jobs, key=lambda each: -fleet.gpus_of(each.pods)):
        job = str(workload.ref)
        obstacle = why_not_allowed(job) or why_not_stop(fleet, workload, name, policy, now)
        spares = None if obstacle else room.take(workload, name)
        # GKE evicts a reported node's pods in any case, and a job that is suspended first survives that.
        if spares is None and (obstacle or not fleet.nodes[name].reported):
            obstacle = obstacle or Code.NO_SPARE.because(
                "no whole slice of its shape is free for it"
                if fleet.nodes[name].slice
                else f"no healthy node of pool {fleet.nodes[name].pool} has room for it"
            )
            claim = claim.restarting(job, obstacle=str(obstacle))
        else:
            moving.append((workload, spares))
    for workload, spares in moving:  # only now, so that no job goes without a spare for this
        keeps = spares is not None and stopping.keeps_its_place(workload, policy)
        along = room.take_along(workload, name) if keeps else {}
        claim = _begun(claim, fleet, workload, (*(spares or ()), *along.values()), policy, now)
        if (job := str(workload.ref)) in claim.suspensions:
            left = [*along, *(host.name for host in fleet.slice_of(fleet.nodes[name]) if host.name != name)]
            kept = workload.nodes.union(claim.restarts[job].spares) - {name, *left} if keeps else set()
            excluded = (*left, *to_exclude(fleet, kept, policy))
            claim = claim.suspending(job, nodes=tuple(sorted(kept)), excluded=excluded)
    return claim


def _begun(
    claim: Claim,
    fleet: Fleet,
    workload: Workload,
    spares: tuple[str, ...],
    policy: Policy,
    now: datetime,
) -> Claim:
    job = str(workload.ref)
    claim = claim.restarting(job, obstacle=None, began=now, spares=spares)
    downtime = timing.downtime(fleet, workload, [claim.require_fault.node], policy, now)
    claim = claim.replace(downtimes=claim.downtimes | {job: downtime})
    if stopping.how_to_stop(workload, policy) is not Stop.SUSPEND:
        pods = tuple(pod.uid for pod in pods_to_stop(workload, claim.require_fault.node, policy))
        claim = claim.restarting(job, pods=pods, size=live_pods(workload))
        return claim.replace(stopped=claim.stopped | {job: "evicted"})
    suspension = timing.plan_suspension(fleet, workload, claim, policy, now)
    return claim.replace(
        stopped=claim.stopped | {job: "paused"},
        suspensions=claim.suspensions | {job: suspension},
        deadline=max(claim.deadline, (suspension.until or now) + policy.drain_timeout + STEP_ALLOWANCE),
    )


def still_ending(fleet: Fleet, workload: Workload | None, now: datetime) -> list[Pod]:
    """The pods of a suspended job that must go before it starts again.

    Those on a dead node never do, and one that hangs on a dead GPU is given only its grace period.
    """
    return [
        pod
        for pod in (workload.pods if workload else ())
        if not pod.ends_by
        or (pod.node in fleet.nodes and fleet.nodes[pod.node].ready and now < pod.ends_by + KUBELET_LAG)
    ]


def stuck_message(fleet: Fleet, workload: Workload, claim: Claim, policy: Policy) -> str:
    name, obstacle = claim.require_fault.node, claim.restarts[str(workload.ref)].obstacle
    gpus = fleet.gpus_of(pods_to_stop(workload, name, policy))
    return (
        f"{workload.ref} is still on {name} ({claim.batch.reason}), and its {gpus:g} GPUs stand idle. "
        f"It was not restarted elsewhere: {obstacle}"
    )
