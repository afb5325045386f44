"""Restarting a faulty node's jobs on healthy nodes, before anything is done about its host.

A job's other nodes and its spares are kept for it. It is then suspended, and resumed once its pods have gone.
The triggerer runs the same code: where that would write, the task wakes on a worker.
"""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import tenacity

from pitstop.batch import cordon, hand_back, resume, suspend
from pitstop.batch.holding import amend
from pitstop.config.settings import Mode
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code
from pitstop.model.text import count, show_list
from pitstop.model.workload_kinds import Switch
from pitstop.model.workloads import Controller, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import timing
from pitstop.rules.faults import restarts
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, LostClaim, Progress
from pitstop.runtime.events import alert_once, announce_action, tell_owner
from pitstop.state.claims import Claim, Phase
from pitstop.state.faults import Impact, Restart
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType

_JUST_BEFORE = timedelta(minutes=10)
_LOOKS = (
    20  # that a worker takes within two drain intervals, since deferring would cost the job more than that
)


def restart_jobs(ctx: ClusterContext, claim: Claim) -> Progress:
    """Done once no restart is under way. A job that cannot have one raises an alert, and holds nothing up."""
    _begin(ctx, claim)
    pause = min(2 * ctx.settings.polling.drain_interval / _LOOKS, timedelta(seconds=1))
    notes = tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_attempt(1 if ctx.polling else _LOOKS)
        | tenacity.stop_after_delay(pause * _LOOKS),
        wait=tenacity.wait_fixed(pause),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(_advance_all, ctx)
    claim = ctx.claim()
    if notes:
        return Progress(f"Waiting: {'; '.join(notes)}", max(claim.deadline, ctx.now() + pause * _LOOKS))
    said = [
        f"{job} was restarted" + f", with {show_list(each.spares)} kept free for it" * bool(each.spares)
        if each.done
        else f"{job} was not restarted: {each.obstacle}"
        for job, each in claim.restarts.items()
        if each.done or each.obstacle
    ]
    return Progress("; ".join(said) or "No job needs restarting")


def why_not_allowed(ctx: ClusterContext, claim: Claim, job: str) -> str | None:
    mode = ctx.mode(OperationType.RESTART)
    if mode is Mode.DRY_RUN or ctx.live_config is None:
        pause = ctx.paused()
        return pause.as_reason if pause else Code.DRY_RUN.because("the mode for restarts is dry_run")
    approved = claim.restarts.get(job, Restart()).approved or (
        claim.approved and job in claim.batch.workloads
    )
    return None if mode is Mode.AUTO or approved else Code.NOT_APPROVED.because("that has not been approved")


def jobs_to_restart(ctx: ClusterContext, claim: Claim) -> tuple[Fleet, list[Workload]]:
    """Those on the node whose restart has not begun, with the part of the cluster that is around them."""
    near, name = inventory.around(ctx, claim), claim.require_fault.node
    return near, restarts.not_begun(near, claim) if claim.same_node(name, near.nodes.get(name)) else []


def _begin(ctx: ClusterContext, claim: Claim) -> None:
    name, impact = claim.require_fault.node, claim.require_fault.impact
    near, jobs = jobs_to_restart(ctx, claim)
    for job in [] if ctx.polling else [*near.workloads_on([name]), *_crashed(ctx, claim)]:
        tell_owner(ctx, job, "NodeFault", f"Node {name} has a fault: {claim.batch.reason}", "Warning")
    if not jobs or impact is Impact.UNKNOWN or not near.nodes[name].cordoned:
        return
    fleet = inventory.recent(ctx, vms=False)

    def plan(ledger: Ledger) -> Ledger:  # inside the compare-and-swap, so that no two jobs get one spare
        if (own := ledger.held_by(ctx.run.ref)) is None:
            raise LostClaim
        allowed = partial(why_not_allowed, ctx, own)
        return ledger.putting([restarts.planned(own, fleet, ledger, allowed, ctx.policy, ctx.now())])

    if name in fleet.nodes:
        claim = ctx.ledger.update(plan).claims[claim.id]
    for job in jobs:
        stuck = claim.restarts.get(str(job.ref), Restart()).obstacle
        if stuck and impact is Impact.FATAL and fleet.gpus_of(job.pods):
            message = restarts.stuck_message(fleet, job, claim, ctx.policy)
            tell_owner(ctx, job, "JobNotRestarted", message, "Warning")
            alert_once(
                ctx, f"stuck:{claim.id}:{job.ref}", name, "JobNotRestarted", f"{message}. Run: {claim.holder}"
            )


def _crashed(ctx: ClusterContext, claim: Claim) -> Iterator[Workload]:
    """The jobs whose pod has just failed on the node. Their owners want to know why."""
    since = claim.times[Phase.QUEUED] - _JUST_BEFORE
    for ref in {pod.owner for pod in ctx.kube.failed_pods(claim.faulty) if pod.at >= since}:
        chain: list[Controller] = []
        while ref and ref not in [each.ref for each in chain] and (owner := _readable(ctx, ref)):
            chain.append(owner)
            ref = owner.owner
        yield from (Workload(top.ref, (), (top,)) for top in chain[-1:])


def _readable(ctx: ClusterContext, ref: Ref) -> Controller | None:
    """Pitstop may get only the kinds that it suspends."""
    return ctx.kube.controller(ref) if isinstance(ctx.kube.kinds.get(ref.kind), Switch) else None


def _advance_all(ctx: ClusterContext) -> list[str]:
    """Returns what the restarts that are under way wait for."""
    notes = []
    for job in [job for job, each in ctx.claim().restarts.items() if each.under_way]:
        claim = ctx.claim()
        notes.append((_hand_back if claim.restarts[job].resumed_at else _stop)(ctx, claim, job))
    return list(filter(None, notes))


def _stop(ctx: ClusterContext, claim: Claim, job: str) -> str | None:
    name, near = claim.require_fault.node, inventory.around(ctx, claim)
    workload, suspension = near.workloads.get(Ref.parse(job)), claim.pauses.get(job)
    switch = ctx.kube.controller(Ref.parse(suspension.switch)) if suspension else None
    if (
        switch
        and switch.uid == claim.suspended.get(str(switch.ref))
        and (switch.suspended or switch.suspended_by)
    ):
        return _resume_once_ended(ctx, claim, job, near, suspended=switch.suspended)
    if not (workload and name in near.nodes and workload in restarts.stricken(near, name)):
        _finish(ctx, claim, job, restarted=suspension is None)  # it has left by itself, or has been evicted
        return None
    if why_not_allowed(ctx, claim, job) or restarts.why_not_stop(near, workload, name, ctx.policy, ctx.now()):
        _finish(ctx, claim, job, restarted=False)
        _begin(ctx, ctx.claim())
        return f"{job} may no longer be stopped" if ctx.claim().restarts[job].under_way else None

    restart, keep = claim.restarts[job], bool(suspension and suspension.nodes)
    for spare in restart.spares:
        cordon.patch_node(ctx.kube, spare, partial(node_patches.taking_spare, claim, keep))
    since = restart.began if claim.require_fault.impact is not Impact.FATAL else None
    if suspension and since and (note := timing.why_not_yet(workload, suspension, since, ctx.now())):
        if suspension.waits_for == "checkpoint":
            suspend.announce(ctx, workload, suspension.until)
        return note
    tell_owner(ctx, workload, "JobRestarting", f"Pitstop is restarting it without node {name}", "Normal")
    if suspension:
        suspend.suspend_job(ctx, claim, workload.ref)
        return f"{job} is being suspended"
    refusals = [suspend.evict(ctx, near, pod) for pod in restarts.pods_to_stop(workload, name, ctx.policy)]
    return next(filter(None, refusals), f"{job} is being evicted")


def _resume_once_ended(
    ctx: ClusterContext, claim: Claim, job: str, near: Fleet, *, suspended: bool
) -> str | None:
    ending = restarts.still_ending(near, near.workloads.get(Ref.parse(job)), ctx.now())
    since = max(filter(None, [claim.restarts[job].began, claim.pauses[job].until]))
    if ending and suspended and ctx.now() < since + ctx.policy.drain_timeout:
        return f"{count(len(ending), 'pod')} of {job} still to end"
    return _hand_back(ctx, amend(ctx, lambda each: each.restarting(job, resumed_at=ctx.now())), job)


def _hand_back(ctx: ClusterContext, claim: Claim, job: str) -> str | None:
    """If the job does not run in time, its nodes are freed, and the patrol raises the alert."""
    if claim.pauses[job].switch in claim.suspended:
        resume.resume_suspended(ctx, claim, [job])
    notes, barred = hand_back.handing_back(ctx, claim.replace(pauses={job: claim.pauses[job]}))
    for pod in barred:
        ctx.kube.tolerate(pod, hand_back.toleration(claim))
    resumed_at = claim.restarts[job].resumed_at
    if notes and resumed_at and ctx.now() < resumed_at + ctx.settings.workloads.resume_timeout:
        return notes[0]
    _finish(ctx, claim, job, restarted=True)
    return None


def _finish(ctx: ClusterContext, claim: Claim, job: str, *, restarted: bool) -> None:
    if job in claim.pauses:
        if not restarted:  # a checkpoint may have been asked for
            resume.resume_suspended(ctx, claim, [job])
        resume.stop_keeping(ctx, claim, [job])
    if restarted:
        announce_action(ctx, claim.nodes, "JobRestarted", f"Restarted {job} without this node", once=True)

    def finished(now: Claim) -> Claim:
        pauses = {name: each for name, each in now.pauses.items() if name != job}
        if restarted:
            kept = {job: now.pauses[job].replace(nodes=(), queue=None)} if job in now.pauses else {}
            return now.restarting(job, done=True).replace(pauses=pauses | kept)
        stopped = {name: how for name, how in now.stopped.items() if name != job}
        return now.restarting(job, began=None, spares=()).replace(pauses=pauses, stopped=stopped)

    amend(ctx, finished)
