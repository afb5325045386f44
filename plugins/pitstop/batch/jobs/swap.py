"""Swapping a job onto spares: gathering them before the drain, and resuming the job on them after it.

The triggerer runs the same code: where that would write, the task wakes on a worker.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from pitstop.batch import cordon
from pitstop.batch.jobs import hand_back, resume
from pitstop.batch.ownership import amend, end, owning, why_too_late
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.model.text import count, show_list
from pitstop.model.workloads import Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import draining, gathering, spares
from pitstop.rules.drain.gathering import Gathering
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, LostClaim, Progress
from pitstop.runtime.events import announce_action
from pitstop.state.claims import STEP_ALLOWANCE, Claim, Phase, Status
from pitstop.state.ledger import Ledger


def gather_spares(ctx: ClusterContext) -> Progress:
    """Keeps a node free for each that a job is about to lose, so that the job can start again at once.

    If too few are free it waits for other jobs to end, while this one runs on. It stops nothing.
    """
    with owning(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED) or not (claim.traits.nightly and claim.batch.workloads):
            return Progress("No spare is gathered")
        if reason := why_too_late(ctx, claim):
            end(ctx, Status.STOOD_DOWN, reason)
        claim, fleet, found = _gather(ctx, gathering.before_drain)
        if found.until:
            deadline = found.until + STEP_ALLOWANCE
            amend(ctx, lambda each: each.replace(deadline=max(each.deadline, deadline)))
            return _awaiting(found)
        if job := gathering.another_night(fleet, claim, found.ready, ctx.policy):
            note = f"{job.controller.ref} has no spares, so it is left for a later window"
            end(ctx, Status.STOOD_DOWN, Code.NO_SPARE.because(note))
        return Progress(f"Spares: {show_list(found.nodes, 20)}" if found.nodes else "There are no spares")


def _awaiting(found: Gathering) -> Progress:
    note = (
        f"Waiting for spares. No new work goes to {count(len(found.nodes), 'node')}: {show_list(found.nodes)}"
    )
    return Progress(Code.AWAITING_SPARES.because(note), found.until)


def resume_jobs_that_fit(ctx: ClusterContext) -> str:
    """Resumes each job on its spares. One that has none gets them later, or its own nodes back at the end."""
    with owning(ctx, Phase.TRIGGERED) as claim:
        if claim.traits.takes_days:
            return resume.resume_jobs(ctx)
        jobs = [str(job.ref) for job in resume.still_suspended(ctx, claim)]
        move_jobs(ctx, late=False)
        said = {True: "has room elsewhere, and is resumed", False: "waits for its nodes"}
        suspensions = ctx.claim().suspensions
        return "; ".join(f"{job} {said[suspensions[job].moved]}" for job in jobs) or "No job is suspended"


def move_jobs(ctx: ClusterContext, *, late: bool = True) -> None:
    claim = ctx.claim()
    if claim.traits.takes_days:
        return
    jobs = _waiting(ctx, claim)
    if jobs or claim.spares:
        kept = [job for job in jobs if job.nodes]
        claim, fleet, found = _gather(ctx, partial(gathering.after_drain, jobs=kept))
        stopped = [job.controller for job in jobs if job.controller.ref not in fleet.workloads]
        fitting = draining.fits_elsewhere(fleet, stopped, claim, ctx.ledger.read(), ctx.policy, ctx.now())
        moves = {str(job.ref): list[str]() for job in fitting} | {
            str(job.controller.ref): [found.ready[home] for home in job.homes(claim.nodes)]
            for job in kept
            if job.can_move(claim.nodes, found.ready)
        }
        if moves:
            waited = ctx.now() - claim.times[Phase.TRIGGERED] if late else timedelta()
            claim = amend(
                ctx,
                lambda each: hand_back.with_excluded(_moving(moves, waited, each), moves, fleet, ctx.policy),
            )
    if any(
        each.moved and (each.nodes or each.switch in claim.suspended) for each in claim.suspensions.values()
    ):
        hand_back.with_short_polls(ctx, _land)


def _waiting(ctx: ClusterContext, claim: Claim) -> list[spares.Job]:
    """The jobs that wait for this claim alone. One that restarted by itself meanwhile may lack nodes too."""
    found = []
    for name, suspension in claim.suspensions.items():
        job = Ref.parse(name)
        switch = None if suspension.moved else ctx.kube.controller(Ref.parse(suspension.switch))
        controller = switch if switch is None or switch.ref == job else ctx.kube.controller(job)
        if not (switch and controller) or controller.ended:
            continue
        if switch.suspended:
            holders = switch.suspended_by.holders if switch.suspended_by else None
            waits = holders == (claim.id,) or (
                not holders and switch.uid == claim.suspended.get(str(switch.ref))
            )
        else:
            pods = resume.as_it_is(ctx, job, ctx.settings.polling.interval / 2) if suspension.nodes else None
            waits = bool(pods and resume.why_not_running(ctx, job, suspension.pods, pods))
        if waits:
            found.append(spares.Job(controller, frozenset(suspension.nodes)))
    return found


def _gather(ctx: ClusterContext, choose: Callable[..., Gathering]) -> tuple[Claim, Fleet, Gathering]:
    """A node is on record before it is tainted, and stays so until it has been untainted."""
    fleet = inventory.recent(ctx)
    chosen: list[Gathering] = []

    def record(ledger: Ledger) -> Ledger:  # inside the compare-and-swap, so that no two jobs get one spare
        if (own := ledger.owned_by(ctx.run.ref)) is None:
            raise LostClaim
        chosen[:] = [choose(fleet, own, ledger=ledger, policy=ctx.policy, now=ctx.now())]
        return ledger.putting([own.replace(spares=tuple(sorted({*own.spares, *chosen[0].nodes})))])

    claim = ctx.ledger.update(record).owned_by(ctx.run.ref)
    assert claim is not None
    (found,) = chosen
    new = [name for name in found.nodes if fleet.nodes[name].reserved_for is None]
    cordon.patch_nodes(ctx.kube, new, partial(node_patches.reserving, claim))
    unneeded = sorted(set(claim.spares).difference(found.nodes))
    cordon.patch_nodes(ctx.kube, unneeded, partial(node_patches.unreserving, claim))
    claim = amend(ctx, lambda each: each.replace(spares=found.nodes))
    if new and not ctx.polling:
        announce_action(ctx, new, "Tainted", "Takes no new work, as it may be needed as a spare")
        if any(not pod.system for pods in ctx.kube.pods_on(found.ready.values()).values() for pod in pods):
            return _gather(ctx, choose)  # a pod got there before the taint
    return claim, fleet, found


def _moving(moves: dict[str, list[str]], waited: timedelta, claim: Claim) -> Claim:
    """A job's own nodes stay on record, so that it gets them back if the spares prove useless to it."""
    for job, nodes in moves.items():
        claim = claim.suspending(
            job, waited=waited, nodes=tuple(sorted({*claim.suspensions[job].nodes, *nodes}))
        )
    taken = {name for nodes in moves.values() for name in nodes}
    return claim.replace(spares=tuple(name for name in claim.spares if name not in taken))


def _land(ctx: ClusterContext) -> list[str]:
    """Returns what the jobs that have moved are waiting for."""
    claim, notes = ctx.claim(), []
    for job, suspension in claim.suspensions.items():
        if not suspension.moved:
            continue
        if suspension.switch in claim.suspended and resume.resume_suspended(ctx, claim, [job]):
            continue  # it was refused, which has raised an alert
        if note := hand_back.await_scheduling(ctx, claim, job):
            notes.append(note)
        elif suspension.nodes:
            resume.stop_keeping(ctx, claim, [job])
            amend(ctx, partial(_landed, job))
            announce_action(ctx, [None], "JobMoved", f"{job} no longer waits for its old nodes", once=True)
    return notes


def _landed(job: str, claim: Claim) -> Claim:
    return claim.replace(suspensions=claim.suspensions | {job: claim.suspensions[job].freed()})
