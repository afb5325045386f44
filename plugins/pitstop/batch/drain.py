"""Emptying cordoned nodes: pods are evicted, whole jobs are suspended, and nothing is forced."""

from contextlib import suppress
from dataclasses import replace

from pitstop.batch import superseded
from pitstop.batch.cordon import drop, revalidate_claim
from pitstop.batch.jobs import restart, suspend
from pitstop.batch.ownership import amend, end, enter, owning, why_too_late
from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count, show_list
from pitstop.model.workload_kinds import Stop
from pitstop.model.workloads import Ref
from pitstop.rules.drain import draining, self_draining, stopping, timing
from pitstop.rules.drain.draining import Drain
from pitstop.runtime import inventory, owners
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.claims import Claim, Phase, Status, Suspension

_PASSES = 5  # evict, suspend, look again; and two to spare, for a dropped node or a change of plan


def drain_nodes(ctx: ClusterContext) -> Progress:
    """Evicts the nodes' pods and suspends their jobs whole, and waits until they have gone.

    Pods get their whole grace period, and PodDisruptionBudgets are obeyed. If that takes too long, all is
    undone.
    """
    with owning(ctx, Phase.CORDONED) as claim:
        if claim.reached(Phase.DRAINED):
            return Progress("Drained already")
        if claim.external:
            if not (progress := restart.restart_jobs(ctx, claim)).done:
                return progress
            enter(ctx, Phase.DRAINED)
            return Progress(f"GKE drains the node itself, as it has been reported already. {progress.note}")
        if reason := why_too_late(ctx, claim):
            end(ctx, Status.STOOD_DOWN, reason)
        if not claim.reached(Phase.DRAINING):
            claim = _begin(ctx, claim)

        for _ in range(_PASSES):
            claim, drain, moved = _one_pass(ctx, claim)
            if not moved:
                break
        if claim.traits.forced and drain.remaining:
            _note_blocked(ctx, claim, drain)
        if drain.done:
            enter(ctx, Phase.DRAINED)
            return Progress(_summary(ctx, claim))

        deadline = drain.deadline(claim.deadline)
        if ctx.now() < deadline:
            return Progress(drain.note.within("Waiting: "), deadline)
        if not claim.traits.forced:
            end(
                ctx,
                Status.FAILED,
                Code.OUT_OF_TIME.because(f"the drain did not finish in time: {drain.note}"),
            )
        enter(ctx, Phase.DRAINED, trouble=f"the last call could not finish: {drain.note}")
        return Progress(f"Out of time, and the nodes stay cordoned: {drain.note}")


def _summary(ctx: ClusterContext, claim: Claim) -> str:
    if claim.staying:
        pods = count(len(claim.staying), "pod")
        return f"Only {pods} left, for GKE to evict in turns; the upgrade stops {show_list(claim.stopped)}"
    stopped = [_what_became_of(ctx, claim, workload) for workload in claim.stopped]
    stuck = [pod for name in claim.nodes for pod in ctx.kube.pods(node=name)] if claim.report else []
    left = f"The node is not Ready, and cannot end {show_list(stuck)}" if stuck else "No workload pod is left"
    return f"{left}; {show_list(stopped) or 'the nodes were idle'}"


def _what_became_of(ctx: ClusterContext, claim: Claim, workload: str) -> str:
    suspension = claim.suspensions.get(workload)
    switch = (
        ctx.kube.controller(Ref.parse(suspension.switch)) if suspension and suspension.waits_for else None
    )
    if suspension and suspension.waits_for and not (switch and switch.suspended_by):
        return f"{workload} ended by itself"
    return f"{claim.stopped[workload]} {workload}"


def _begin(ctx: ClusterContext, claim: Claim) -> Claim:
    """Judge again, now that nothing more can land, and put what is about to be stopped on record."""
    claim, fleet = revalidate_claim(ctx, claim)
    stopped = {}
    suspensions = {}
    downtimes = {}
    now = ctx.now()
    for workload in fleet.workloads_on(claim.nodes):
        stop = stopping.how_to_stop(workload, ctx.policy)
        if isinstance(stop, Stop):
            stopped[str(workload.ref)] = "paused" if stop is Stop.SUSPEND else "evicted"
        if isinstance(stop, Stop) and stop is not Stop.DRAIN:
            downtimes[str(workload.ref)] = timing.downtime(fleet, workload, claim.nodes, ctx.policy, now)
        if stop is Stop.SUSPEND:
            suspensions[str(workload.ref)] = timing.plan_suspension(fleet, workload, claim, ctx.policy, now)
    waited = max([now, *(each.until for each in suspensions.values() if each.until)])
    deadline = claim.trigger_by if claim.traits.forced else waited + ctx.policy.drain_timeout
    busy = self_draining.busy_pods(fleet.workloads_on(claim.nodes), claim.nodes, ctx.policy)
    if outlasts := bool(busy) and not claim.traits.forced:
        deadline = max(deadline, self_draining.time_limit(busy, claim, ctx.policy, now))
    staying = tuple(pod.uid for pod in stopping.in_turns(fleet, claim.nodes, ctx.policy) if claim.upgrade)
    evicted = [
        (workload, [pod for pod in workload.pods if pod.node in claim.nodes and pod.uid not in staying])
        for workload in fleet.workloads_on(claim.nodes, system=True)
        if stopping.how_to_stop(workload, ctx.policy) in {Stop.EVICT, Stop.GROUP, Stop.DRAIN}
    ]
    replicas = {
        str(workload.ref): sum(not pod.ends_by for pod in workload.pods)
        for workload, pods in evicted
        if any(
            pod.tolerates_cordon and pod.owner and not pod.ends_by and fleet.nodes[pod.node].ready
            for pod in pods
        )
    }
    return enter(
        ctx,
        Phase.DRAINING,
        deadline,
        batch=claim.batch.model_copy(update={"drains_itself": outlasts}),
        trigger_by=max(claim.trigger_by, deadline) if outlasts else claim.trigger_by,
        stopped=stopped,
        suspensions=suspensions,
        downtimes=downtimes,
        staying=staying,
        pods_before=tuple(pod.uid for _, pods in evicted for pod in pods),
        replicas=replicas,
    )


def _one_pass(ctx: ClusterContext, claim: Claim) -> tuple[Claim, Drain, bool]:
    fleet, drain = _look_at_drain(ctx, claim)
    if drain.lost:
        taken_back = {
            name: reason for name, reason in drain.lost.items() if reason.code is not Code.NODE_GONE
        }
        if taken_back and not claim.traits.forced:
            end(ctx, Status.FAILED, Reason.by_node(taken_back))
        return drop(ctx, claim, drain.lost), drain, True
    if drain.busy:
        return drop(ctx, claim, drain.busy), drain, True
    if drain.sooner:
        claim = amend(
            ctx,
            lambda each: each.replace(
                suspensions=each.suspensions
                | {name: _brought_forward(each.suspensions[name], new) for name, new in drain.sooner.items()}
            ),
        )
    _ask_for_checkpoints(ctx, claim, fleet, drain)
    evicted = [
        each for each in fleet.workloads_on(claim.nodes) if any(pod in drain.evict for pod in each.pods)
    ]
    for workload in (
        each for each in (*drain.suspend, *evicted) if not self_draining.applies(each, ctx.policy)
    ):
        owners.tell_of_stop(ctx, claim, workload)
    for job in drain.suspend:
        suspend.suspend_job(ctx, claim, job.ref)
    refusals = [reason for pod in drain.evict if (reason := suspend.evict(ctx, fleet, pod))]
    drain.blocked += refusals
    if drain.must_give_way(ctx.now()):
        return superseded.give_way(ctx, claim, fleet, drain.note), drain, True
    if drain.returned and not claim.traits.forced:
        end(
            ctx,
            Status.FAILED,
            Code.NOT_DRAINED.because(f"the nodes cannot be drained: {Reason.joined(drain.returned[:3])}"),
        )
    return claim, drain, bool(drain.suspend or drain.evict) and not refusals


def _brought_forward(old: Suspension, new: Suspension) -> Suspension:
    """A checkpoint that was asked for stays on record, as the request has to be withdrawn."""
    return old.replace(waits_for=new.waits_for or old.waits_for, until=new.until)


def _ask_for_checkpoints(ctx: ClusterContext, claim: Claim, fleet: Fleet, drain: Drain) -> None:
    for workload in fleet.workloads_on(claim.nodes):
        suspension = claim.suspensions.get(str(workload.ref))
        if (
            suspension
            and suspension.waits_for == "checkpoint"
            and workload not in drain.suspend
            and not (workload.switch and workload.switch.suspended)
        ):
            suspend.announce(ctx, workload, suspension.until)


def _note_blocked(ctx: ClusterContext, claim: Claim, drain: Drain) -> None:
    trouble = f"the last call was blocked: {drain.note}" if drain.blocked else None
    amend(ctx, lambda each: each.replace(trouble=trouble))
    if drain.blocked:
        superseded.alert_blocked(ctx, claim, drain.note)


def _look_at_drain(ctx: ClusterContext, claim: Claim) -> tuple[Fleet, Drain]:
    """Compute Engine is asked only about a wait that its events could cut short, and need not answer."""
    fleet = inventory.around(ctx, claim)
    drain = draining.assess(fleet, claim, ctx.policy, ctx.now())
    if (
        drain.blocked
        or drain.waiting
        or drain.may_return
        or drain.sooner
        or any(stopping.eviction_refusal(fleet, pod) for pod in drain.evict)
    ):
        with suppress(Refused, NotFound, Unavailable):
            fleet = replace(fleet, nodes=inventory.joined(ctx, fleet.nodes.values()))
            drain = draining.assess(fleet, claim, ctx.policy, ctx.now())
    return fleet, drain
