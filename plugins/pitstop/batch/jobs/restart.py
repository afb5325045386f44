"""Restarting a faulty node's jobs on healthy nodes, before anything is done about its host.

A job's other nodes and its spares are kept for it. It is then suspended, and resumed once its pods have gone.
The triggerer runs the same code: where that would write, the task wakes on a worker.
"""

from functools import partial

from pitstop.batch import cordon
from pitstop.batch.jobs import hand_back, resume, suspend
from pitstop.batch.ownership import amend, end
from pitstop.config.modes import Mode
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count, show_list
from pitstop.model.workloads import Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import timing
from pitstop.rules.faults import restarts
from pitstop.runtime import inventory, owners
from pitstop.runtime.context import ClusterContext, LostClaim, Progress
from pitstop.runtime.events import alert_once, announce_action
from pitstop.state.claims import Claim, Status
from pitstop.state.faults import Impact, Restart
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType


def restart_jobs(ctx: ClusterContext, claim: Claim) -> Progress:
    """Done once no restart is under way. A job that cannot have one raises an alert, and holds nothing up."""
    _begin(ctx, claim)
    notes = hand_back.with_short_polls(ctx, _advance_all)
    claim = ctx.claim()
    notes += _in_other_hands(ctx, claim)
    if notes:
        return Progress(
            f"Waiting: {'; '.join(notes)}", max(claim.deadline, ctx.now() + hand_back.short_polls_last(ctx))
        )
    said = [
        f"{job} was restarted" + (f", with {show_list(each.spares)} kept free for it" if each.spares else "")
        if not each.obstacle
        else f"{job} was not restarted: {each.obstacle}"
        for job, each in claim.restarts.items()
        if each.done or each.obstacle
    ]
    return Progress("; ".join(said) or "No job needs restarting")


def why_not_allowed(ctx: ClusterContext, claim: Claim, job: str) -> Reason | None:
    mode = ctx.mode(OperationType.RESTART, claim)
    if mode is Mode.DRY_RUN:
        pause = ctx.paused()
        return pause.as_reason if pause else Code.DRY_RUN.because("the mode for restarts is dry_run")
    approved = claim.restarts.get(job, Restart()).approved or (
        claim.approved and job in claim.batch.workloads
    )
    return None if mode is Mode.AUTO or approved else Code.NOT_APPROVED.because("that has not been approved")


def jobs_to_restart(ctx: ClusterContext, claim: Claim) -> tuple[Fleet, list[Workload]]:
    """Those on the node whose restart has not begun, with the part of the cluster that is around them."""
    near = inventory.around(ctx, claim)
    return near, restarts.not_begun(near, claim, ctx.policy)


def _begin(ctx: ClusterContext, claim: Claim) -> None:
    name, impact = claim.require_fault.node, claim.require_fault.impact
    near, jobs = jobs_to_restart(ctx, claim)
    owners.tell_of_fault(ctx, claim, near)
    if not jobs or impact is Impact.UNKNOWN or not near.nodes[name].cordoned:
        return
    fleet = inventory.recent(ctx, vms=False)

    def plan(ledger: Ledger) -> Ledger:  # inside the compare-and-swap, so that no two jobs get one spare
        if (own := ledger.owned_by(ctx.run.ref)) is None:
            raise LostClaim
        allowed = partial(why_not_allowed, ctx, own)
        return ledger.putting([restarts.planned(own, fleet, ledger, allowed, ctx.policy, ctx.now())])

    if name in fleet.nodes:
        claim = ctx.ledger.update(plan).claims[claim.id]
    for job in jobs:
        stuck = claim.restarts.get(str(job.ref), Restart()).obstacle
        if stuck and impact is Impact.FATAL and fleet.gpus_of(job.pods):
            message = restarts.stuck_message(fleet, job, claim, ctx.policy)
            owners.tell(ctx, job, "JobNotRestarted", message, "Warning")
            alert_once(
                ctx,
                f"stuck:{claim.id}:{job.ref}",
                name,
                "JobNotRestarted",
                f"{message}. Run: {claim.owner}",
                about=[job.ref],
            )


def _in_other_hands(ctx: ClusterContext, claim: Claim) -> list[str]:
    """A job under two faulty nodes is restarted once. The other run waits, or its remedy would hold it."""
    others = restarts.under_way(ctx.ledger.read().removing(claim.id))
    here = inventory.around(ctx, claim).workloads_on(claim.nodes) if others else []
    return [f"another run is restarting {each.ref}" for each in here if str(each.ref) in others]


def _advance_all(ctx: ClusterContext) -> list[str]:
    """Returns what the restarts that are under way wait for."""
    notes = []
    for job in [job for job, each in ctx.claim().restarts.items() if each.under_way]:
        claim = ctx.claim()
        notes.append((_hand_back if claim.restarts[job].resumed_at else _stop)(ctx, claim, job))
    return [str(note) for note in notes if note]


def _stop(ctx: ClusterContext, claim: Claim, job: str) -> str | Reason | None:
    name, near = claim.require_fault.node, inventory.around(ctx, claim)
    workload = near.workloads.get(Ref.parse(job))
    restart = claim.restarts[job]
    suspension = claim.suspensions.get(job)
    switch = ctx.kube.controller(Ref.parse(suspension.switch)) if suspension else None
    ours = switch and switch.uid == claim.suspended.get(str(switch.ref))
    if switch and ours and (switch.suspended or switch.suspended_by):
        return _resume_once_ended(ctx, claim, job, near, suspended=switch.suspended)
    if suspension is None and not restarts.yet_to_evict(workload, restart):
        return _await_successors(ctx, claim, job, near)
    if not (
        workload
        and workload in restarts.still_affected(near, claim, ctx.policy)
        and near.nodes[name].cordoned
    ):
        _finish(ctx, claim, job, restarted=False)  # it has left by itself, or the fault is over
        return None
    if why_not_allowed(ctx, claim, job) or restarts.why_not_stop(near, workload, name, ctx.policy, ctx.now()):
        _finish(ctx, claim, job, restarted=False)
        _begin(ctx, ctx.claim())
        return f"{job} may no longer be stopped" if ctx.claim().restarts[job].under_way else None

    keep = bool(suspension and suspension.nodes)
    for spare in restart.spares:
        cordon.patch_node(ctx.kube, spare, partial(node_patches.taking_spare, claim, keep))
    since = restart.began if claim.require_fault.impact is not Impact.FATAL else None
    if suspension and since and (note := timing.why_not_yet(workload, suspension, since, ctx.now())):
        if suspension.waits_for == "checkpoint":
            suspend.announce(ctx, workload, suspension.until)
        return note
    owners.tell(ctx, workload, "JobRestarting", f"Pitstop is restarting it without node {name}")
    if suspension:
        suspend.suspend_job(ctx, claim, workload.ref)
        return f"{job} is being suspended"
    refusals = [suspend.evict(ctx, near, pod) for pod in restarts.yet_to_evict(workload, restart)]
    refusal = next(filter(None, refusals), None)
    return _within_time(ctx, claim, job, refusal.text) if refusal else f"{job} is being evicted"


def _await_successors(ctx: ClusterContext, claim: Claim, job: str, near: Fleet) -> str | None:
    """Some controllers replace no pod of a dead node, since it never ends."""
    node, workload = near.nodes.get(claim.require_fault.node), near.workloads.get(Ref.parse(job))
    placed, size = restarts.live_pods(workload), claim.restarts[job].size
    if node and not node.ready and workload and node.name in workload.nodes and placed < size:
        note = f"{job} has {placed} of its {size} pods: a dead node's never end (see faults.out_of_service)"
        return _within_time(ctx, claim, job, note)
    _finish(ctx, claim, job, restarted=True)
    return None


def _within_time(ctx: ClusterContext, claim: Claim, job: str, note: str) -> str | None:
    """For an eviction. Past the time limit a person is told, and the host's turn comes."""
    began = claim.restarts[job].began
    if began and ctx.now() < began + ctx.settings.workloads.resume_timeout:
        return note
    message = f"{job} is not running again after the fault of {claim.faulty}: {note}. Run: {claim.owner}"
    alert_once(ctx, f"stuck:{claim.id}:{job}", claim.faulty, "JobNotRestarted", message, about=[job])
    amend(ctx, lambda each: each.restarting(job, done=True, obstacle=note))
    return None


def _resume_once_ended(
    ctx: ClusterContext, claim: Claim, job: str, near: Fleet, *, suspended: bool
) -> str | None:
    ending = restarts.still_ending(near, near.workloads.get(Ref.parse(job)), ctx.now())
    since = max(filter(None, [claim.restarts[job].began, claim.suspensions[job].until]))
    if ending and suspended and ctx.now() < since + ctx.policy.drain_timeout:
        return f"{count(len(ending), 'pod')} of {job} still to end"
    return _hand_back(ctx, amend(ctx, lambda each: each.restarting(job, resumed_at=ctx.now())), job)


def _hand_back(ctx: ClusterContext, claim: Claim, job: str) -> str | None:
    """If the job does not run in time, its nodes are freed, and the patrol raises the alert."""
    resumed_at = claim.restarts[job].resumed_at
    in_time = resumed_at is not None and ctx.now() < resumed_at + ctx.settings.workloads.resume_timeout
    held = claim.suspensions[job].switch in claim.suspended
    if held and (refusal := resume.resume_suspended(ctx, claim, [job]).get(job)):
        if not in_time:  # the patrol goes on trying only once the claim has ended
            end(ctx, Status.FAILED, Reason(refusal))
        return refusal
    if (note := hand_back.await_scheduling(ctx, claim, job)) and in_time:
        return note
    _finish(ctx, claim, job, restarted=True)
    return None


def _finish(ctx: ClusterContext, claim: Claim, job: str, *, restarted: bool) -> None:
    if job in claim.suspensions:
        if not restarted:  # a checkpoint may have been asked for
            resume.resume_suspended(ctx, claim, [job])
        resume.stop_keeping(ctx, claim, [job])
    if restarted:
        announce_action(ctx, claim.nodes, "JobRestarted", f"Restarted {job} without this node", once=True)

    def finished(now: Claim) -> Claim:
        suspensions = {name: each for name, each in now.suspensions.items() if name != job}
        if restarted:
            kept = {job: now.suspensions[job].freed()} if job in now.suspensions else {}
            return now.restarting(job, done=True).replace(suspensions=suspensions | kept)
        stopped = {name: how for name, how in now.stopped.items() if name != job}
        downtimes = {name: each for name, each in now.downtimes.items() if name != job}
        undone = now.restarting(job, began=None, spares=())
        return undone.replace(suspensions=suspensions, stopped=stopped, downtimes=downtimes)

    amend(ctx, finished)
