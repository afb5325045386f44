"""Pausing a job as a whole, keeping its nodes or its quota for it, and resuming it."""

import logging
from contextlib import suppress
from datetime import datetime
from functools import partial

from pitstop.checks import survey
from pitstop.checks.patrol import resume_key
from pitstop.checks.resumed import still_suspended, with_room_elsewhere
from pitstop.checks.site import ClusterContext
from pitstop.clients.errors import Refused, Unavailable
from pitstop.clients.kube import Kube
from pitstop.clients.objects import Json
from pitstop.core.claims import Claim, Ledger, Phase, Suspension
from pitstop.core.fleet import Workload
from pitstop.core.kinds import OperationType
from pitstop.core.marks import STOP_BY, SUSPENDED_LABEL, Resumed, SuspendedBy
from pitstop.core.plans import json_time
from pitstop.core.text import show_list
from pitstop.core.workload_kinds import CLUSTER_QUEUE, Switch
from pitstop.core.workloads import Controller, Ref
from pitstop.steps import cordons
from pitstop.steps.holding import alert_once, amend, announce_action, holding

log = logging.getLogger(__name__)


def announce(ctx: ClusterContext, workload: Workload, until: datetime | None) -> None:
    """Tell the job and its pods by when it will be stopped. None withdraws that."""
    value = json_time(until.replace(microsecond=0)) if until else None
    patch = {"metadata": {"annotations": {STOP_BY: value}}}
    if (
        ctx.kube.change_controller(
            workload.ref, lambda job: None if job.annotations.get(STOP_BY) == value else patch
        )
        and value
    ):
        log.info("Asked %s for a checkpoint by %s", workload.ref, value)
    for pod in workload.pods:
        if pod.annotations.get(STOP_BY) != value and not pod.ends_by:
            ctx.kube.annotate_pod(pod, {STOP_BY: value})


def pause(ctx: ClusterContext, claim: Claim, job: Ref) -> None:
    """What it holds is kept first, or a backlog would take it the moment that the job stops."""
    kube, suspension = ctx.kube, claim.pauses[str(job)]
    # A job that is applied again loses its annotations, so the claim notes whose suspension it is.
    switches = [Ref.parse(suspension.switch), *([_queue(suspension.queue)] if suspension.queue else [])]
    found = filter(None, map(kube.controller, switches))
    ours = {str(each.ref): each.uid for each in found if each.suspended_by or not each.suspended}
    amend(ctx, lambda each: each.replace(suspended=each.suspended | ours))
    for name in set(suspension.nodes).difference(claim.nodes):
        cordons.change(kube, name, partial(cordons.reserving, claim))
    if suspension.queue and _hold(kube, _queue(suspension.queue), claim.id, SuspendedBy(holders=())):
        log.info("ClusterQueue %s admits nothing new until %s has its quota back", suspension.queue, job)
    if _hold(
        kube,
        Ref.parse(suspension.switch),
        claim.id,
        SuspendedBy(holders=(), job=str(job), pods=suspension.pods),
    ):
        log.info("Paused %s", job)
        announce_action(ctx, claim.nodes[:1], "JobPaused", f"Paused {job}")


def let_go(ctx: ClusterContext, ref: Ref, holder: str, claim: Claim | None = None) -> str | None:
    """Returns the refusal, if there is one. It holds nothing else up, and the patrol tries again."""
    advice = "Resume it by hand."  # without its mark, the patrol may not find it
    try:
        if claim and str(ref) in claim.suspended:
            _restore_annotation(ctx, claim, ref)
        advice = "The patrol tries again; mend the cause, or resume it by hand."
        if ctx.kube.change_controller(ref, partial(_letting_go, ctx, holder)):
            log.info("Let go of %s, which resumes unless somebody else holds it", ref)
            announce_action(ctx, [None], "JobResumed", f"Let go of {ref}")
    except (Refused, Unavailable) as error:
        message = f"{ref} stays paused: {error}. {advice}"
        alert_once(ctx, resume_key(ref, holder), None, "ResumeFailed", message)
        return f"{ref} could not be resumed: {error}"
    if claim and str(ref) in claim.suspended:
        ctx.ledger.update(partial(_forgetting, claim, ref))
    return None


def resume(ctx: ClusterContext, claim: Claim, jobs: list[str] | None = None) -> dict[str, str]:
    """These jobs, or all of the claim's. Returns the refusal for each that stays paused."""
    refusals = {}
    for name in claim.pauses if jobs is None else jobs:
        job, suspension = Ref.parse(name), claim.pauses[name]
        if suspension.waits_for == "checkpoint":
            with suppress(Refused):  # whatever refuses this refuses the resume too, which is alerted
                found = survey.in_namespace(ctx.kube, job.namespace).workloads.get(job)
                announce(ctx, found or Workload(job, (), ()), None)
        if refusal := let_go(ctx, Ref.parse(suspension.switch), claim.id, claim):
            refusals[name] = refusal
    return refusals


def stop_keeping(ctx: ClusterContext, claim: Claim, jobs: list[str] | None = None) -> None:
    """Free the nodes and queues that were kept for these jobs, or for all of the claim's."""
    going = [claim.pauses[name] for name in (claim.pauses if jobs is None else jobs)]
    staying = [each for each in claim.pauses.values() if each not in going]
    nodes = _nodes(going) - _nodes(staying)
    for name in sorted(nodes.union(claim.members) if nodes and not staying else nodes):
        cordons.change(ctx.kube, name, partial(cordons.unreserving, claim))
    for queue in {each.queue for each in going} - {each.queue for each in staying}:
        if queue:
            let_go(ctx, _queue(queue), claim.id, claim)


def resume_jobs(ctx: ClusterContext) -> str:
    """For a repair, which can take weeks: the jobs run elsewhere, or queue for room like any other."""
    with holding(ctx, Phase.DRAINED) as claim:
        refusals = resume(ctx, claim)
        resumed = [name for name in claim.pauses if name not in refusals]
        notes = [f"Resumed {show_list(resumed)}"] * bool(resumed) + list(refusals.values())
        return "; ".join(notes) or "No job is paused"


def resume_jobs_that_fit(ctx: ClusterContext) -> str:
    """A job with room elsewhere runs again at once. The others get their own nodes back at the release."""
    with holding(ctx, Phase.TRIGGERED) as claim:
        if claim.kind is OperationType.AWAITED_REPAIR:
            return resume_jobs(ctx)
        jobs = still_suspended(ctx, claim)
        if not jobs:
            return "No job is paused"
        fitting = resume_those_with_room(ctx, claim)
        said = {True: "has room elsewhere, and is resumed", False: "waits for its nodes"}
        return "; ".join(f"{job.ref} {said[str(job.ref) in fitting]}" for job in jobs)


def resume_those_with_room(ctx: ClusterContext, claim: Claim) -> list[str]:
    with_room = with_room_elsewhere(ctx, claim)
    refusals = resume(ctx, claim, with_room)
    if fitting := [name for name in with_room if name not in refusals]:
        stop_keeping(ctx, claim, fitting)
        freed = {name: claim.pauses[name].replace(nodes=(), queue=None) for name in fitting}
        amend(ctx, lambda each: each.replace(pauses=each.pauses | freed))
    return fitting


def _restore_annotation(ctx: ClusterContext, claim: Claim, ref: Ref) -> None:
    """For an object that is still paused, but has lost the annotation that says by whom."""
    found = ctx.kube.controller(ref)
    if found is None or not found.suspended or found.suspended_by or found.resumed:
        return
    if found.uid != claim.suspended[str(ref)] or found.suspended_by_other:
        message = (
            f"Pitstop paused {ref}, which has since been replaced or paused by somebody else, so it is left "
            f"as it is. Resume it by hand if it should run. Run: {claim.holder}"
        )
        alert_once(ctx, resume_key(ref, claim.id), None, "ResumeFailed", message)
        return
    job, pods = next(
        ((name, each.pods) for name, each in claim.pauses.items() if each.switch == str(ref)), (None, 0)
    )
    annotation = SuspendedBy(holders=(claim.id,), job=job, pods=pods).annotation()
    patch = {"metadata": {"labels": {SUSPENDED_LABEL: "true"}, "annotations": annotation}}
    ctx.kube.change_controller(
        ref, lambda now: patch if now.uid == found.uid and now.suspended and not now.suspended_by else None
    )


def _forgetting(claim: Claim, ref: Ref, ledger: Ledger) -> Ledger:
    if (now := ledger.claims.get(claim.id)) is None or now.holder != claim.holder:
        return ledger
    return ledger.putting(
        [now.replace(suspended={name: uid for name, uid in now.suspended.items() if name != str(ref)})]
    )


def _queue(name: str) -> Ref:
    return Ref(CLUSTER_QUEUE, "", name)


def _nodes(pauses: list[Suspension]) -> set[str]:
    return {name for each in pauses for name in each.nodes}


def _switch(kube: Kube, ref: Ref) -> Switch:
    switch = kube.kinds[ref.kind]
    assert isinstance(switch, Switch)
    return switch


def _hold(kube: Kube, ref: Ref, holder: str, annotation: SuspendedBy) -> bool:
    def suspending(found: Controller) -> Json | None:
        holders = found.suspended_by.holders if found.suspended_by and found.suspended else ()
        if holder in holders or (found.suspended and not holders):  # ours already, or not Pitstop's at all
            return None
        annotations = {
            Resumed.KEY: None,
            **annotation.model_copy(update={"holders": (*holders, holder)}).annotation(),
        }
        switching = {} if found.suspended else _switch(kube, ref).patch(stop=True)
        return {"metadata": {"labels": {SUSPENDED_LABEL: "true"}, "annotations": annotations}, **switching}

    return kube.change_controller(ref, suspending)


def _letting_go(ctx: ClusterContext, holder: str, found: Controller) -> Json | None:
    annotation = found.suspended_by
    if annotation is None or holder not in annotation.holders:
        return None
    if others := tuple(each for each in annotation.holders if each != holder):
        return {"metadata": {"annotations": annotation.model_copy(update={"holders": others}).annotation()}}
    resumes = found.suspended and not found.suspended_by_other
    watch = (
        Resumed(at=ctx.now(), job=annotation.job, pods=annotation.pods).annotation()
        if resumes and annotation.job
        else {}
    )
    metadata = {
        "labels": {SUSPENDED_LABEL: "resumed" if watch else None},
        "annotations": {SuspendedBy.KEY: None, **watch},
    }
    return {"metadata": metadata, **(_switch(ctx.kube, found.ref).patch(stop=False) if resumes else {})}
