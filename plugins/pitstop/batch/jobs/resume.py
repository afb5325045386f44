"""Resuming the jobs that a claim suspended, and seeing whether they run again."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from pitstop.batch import cordon
from pitstop.batch.jobs import kueue
from pitstop.batch.jobs.suspend import announce
from pitstop.batch.ownership import owning
from pitstop.clients.errors import Refused, Unavailable
from pitstop.model.annotations import SUSPENDED_LABEL, SuspendedBy
from pitstop.model.fleet import Workload
from pitstop.model.text import show_list
from pitstop.model.workloads import Controller, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import job_patches
from pitstop.runtime import inventory, owners
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import alert_once, announce_action
from pitstop.state.claims import Claim, Phase, Suspension
from pitstop.state.ledger import Ledger

log = logging.getLogger(__name__)


def let_go(
    ctx: ClusterContext, ref: Ref, holder: str, claim: Claim | None = None, first: bool = False
) -> str | None:
    """Returns the refusal, if there is one. It holds nothing else up, and the patrol tries again."""
    advice = "Resume it by hand."  # without its annotation, the patrol may not find it
    try:
        if claim and str(ref) in claim.suspended:
            _restore_annotation(ctx, claim, ref)
        advice = "The patrol tries again; mend the cause, or resume it by hand."
        letting_go = partial(
            job_patches.letting_go, ctx.kube.switch(ref.kind), holder, ctx.now(), first=first
        )
        if ctx.kube.change_controller(ref, letting_go):
            log.info("Let go of %s, which resumes unless somebody else holds it", ref)
            announce_action(ctx, [None], "JobResumed", f"Let go of {ref}")
    except (Refused, Unavailable) as error:
        message = f"{ref} stays suspended: {error}. {advice}"
        alert_once(ctx, resume_key(ref, holder), None, "ResumeFailed", message, about=[ref])
        return f"{ref} could not be resumed: {error}"
    return None


def resume_suspended(ctx: ClusterContext, claim: Claim, jobs: list[str] | None = None) -> dict[str, str]:
    """These jobs, or all of the claim's. Returns the refusal for each that stays suspended."""
    refusals = {}
    for name in claim.suspensions if jobs is None else jobs:
        job, suspension = Ref.parse(name), claim.suspensions[name]
        if suspension.waits_for == "checkpoint":
            with suppress(Refused):  # whatever refuses this refuses the resume too, which is alerted
                found = inventory.in_namespace(ctx.kube, job.namespace).workloads.get(job)
                announce(ctx, found or Workload(job, (), ()), None)
        switch = Ref.parse(suspension.switch)
        if suspension.switch in claim.suspended:
            cordon.patch_nodes(ctx.kube, suspension.excluded, partial(node_patches.excluding, claim))
        resuming = partial(let_go, ctx, switch, claim.id, claim)
        if refusal := kueue.readmit(ctx, claim, suspension, resuming) if suspension.queue else resuming():
            refusals[name] = refusal
        elif suspension.switch in claim.suspended:
            owners.tell_of_resume(ctx, job, switch)
            ctx.ledger.update(partial(_forgetting, claim, name, ctx.now()))
    return refusals


def stop_keeping(ctx: ClusterContext, claim: Claim, jobs: list[str] | None = None) -> None:
    """Free the nodes that were kept for these jobs; or all that the claim keeps, with any spares."""
    going = [claim.suspensions[name] for name in (claim.suspensions if jobs is None else jobs)]
    staying = [each for each in claim.suspensions.values() if each not in going]
    nodes = _nodes(going) - _nodes(staying)
    nodes = nodes.union(claim.members) if nodes and not staying else nodes
    names = sorted(nodes.union(claim.spares if jobs is None else ()))
    cordon.patch_nodes(ctx.kube, names, partial(node_patches.unreserving, claim))


def resume_jobs(ctx: ClusterContext) -> str:
    """Resumes the suspended jobs at once, since a repair can take weeks. They run elsewhere, or wait for
    room.
    """
    with owning(ctx, Phase.DRAINED) as claim:
        refusals = resume_suspended(ctx, claim)
        resumed = [name for name in claim.suspensions if name not in refusals]
        notes = ([f"Resumed {show_list(resumed)}"] if resumed else []) + list(refusals.values())
        return "; ".join(notes) or "No job is suspended"


def _restore_annotation(ctx: ClusterContext, claim: Claim, ref: Ref) -> None:
    """For an object that is still suspended, but has lost the annotation that says by whom."""
    found = ctx.kube.controller(ref)
    if found is None or not found.suspended or found.suspended_by or found.resumed:
        return
    if found.uid != claim.suspended[str(ref)] or found.suspended_by_other:
        message = (
            f"Pitstop suspended {ref}, which somebody has since replaced or suspended, so it is left "
            f"as it is. Resume it by hand if it should run. Run: {claim.owner}"
        )
        alert_once(ctx, resume_key(ref, claim.id), None, "ResumeFailed", message, about=[ref])
        return
    job, pods = next(
        ((name, each.pods) for name, each in claim.suspensions.items() if each.switch == str(ref)), (None, 0)
    )
    annotation = SuspendedBy(holders=(claim.id,), job=job, pods=pods).annotation()
    patch = {"metadata": {"labels": {SUSPENDED_LABEL: "true"}, "annotations": annotation}}
    ctx.kube.change_controller(
        ref, lambda now: patch if now.uid == found.uid and now.suspended and not now.suspended_by else None
    )


def _forgetting(claim: Claim, job: str, at: datetime, ledger: Ledger) -> Ledger:
    if (now := ledger.claims.get(claim.id)) is None or now.owner != claim.owner:
        return ledger
    suspended = {name: uid for name, uid in now.suspended.items() if name != claim.suspensions[job].switch}
    return ledger.putting([now.replace(suspended=suspended).timing(job, "resumed_at", at)])


def _nodes(suspensions: list[Suspension]) -> set[str]:
    return {name for each in suspensions for name in (*each.nodes, *each.excluded)}


def still_suspended(ctx: ClusterContext, claim: Claim) -> list[Controller]:
    found = []
    for name, suspension in claim.suspensions.items():
        switch = ctx.kube.controller(Ref.parse(suspension.switch))
        lost_annotation = switch and switch.suspended and switch.uid == claim.suspended.get(suspension.switch)
        if switch and (lost_annotation or (switch.suspended_by and claim.id in switch.suspended_by.holders)):
            found.append(switch if suspension.switch == name else ctx.kube.controller(Ref.parse(name)))
    return list(filter(None, found))


def as_it_is(ctx: ClusterContext, job: Ref, lasts: timedelta) -> Workload | None:
    """With its unbound pods, if it has any pods at all."""
    read = partial(inventory.in_namespace, ctx.kube, job.namespace, waiting=True)
    return ctx.shared(f"namespace {job.namespace}, with waiting pods", lasts, read).workloads.get(job)


def why_not_running(
    ctx: ClusterContext, job: Ref, pods: int, found: Workload | None, *, ready: bool = False
) -> str | None:
    """None too for a job that has finished, or that somebody has deleted or suspended since."""
    placed = (
        sum(bool(pod.ready if ready else pod.node) and not pod.ends_by for pod in found.pods) if found else 0
    )
    controller = (found and found.controller) or ctx.kube.controller(job)
    if placed >= pods or controller is None or controller.ended == "finished":
        return None
    state = "ready" if ready else "on nodes"
    return f"{job} has failed" if controller.ended else f"{job} has {placed} of its {pods} pods {state}"


def resume_key(switch: Ref | str, holder: str) -> str:
    return f"resume:{switch}:{holder}"
