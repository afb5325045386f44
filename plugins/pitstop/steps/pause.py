"""Pausing a job as a whole, keeping its nodes or its quota for it, and resuming it."""

import logging
from contextlib import suppress
from datetime import datetime
from functools import partial

from pitstop.checks import survey
from pitstop.checks.patrol import resume_key
from pitstop.checks.resumed import still_paused, with_room_elsewhere
from pitstop.checks.site import Site
from pitstop.clients.errors import Refused, Unavailable
from pitstop.clients.kube import Kube
from pitstop.clients.objects import Json
from pitstop.core.claims import Claim, Ledger, Paused, Phase
from pitstop.core.fleet import Workload
from pitstop.core.kinds import Kind
from pitstop.core.marks import PAUSED_LABEL, STOP_BY, Pause, Resumed
from pitstop.core.plans import json_time
from pitstop.core.text import show_list
from pitstop.core.workload_kinds import CLUSTER_QUEUE, Switch
from pitstop.core.workloads import Controller, Ref
from pitstop.steps import cordons
from pitstop.steps.holding import alert_once, amend, announce_action, holding

log = logging.getLogger(__name__)


def announce(site: Site, workload: Workload, until: datetime | None) -> None:
    """Tell the job and its pods by when it will be stopped. None withdraws that."""
    value = json_time(until.replace(microsecond=0)) if until else None
    patch = {"metadata": {"annotations": {STOP_BY: value}}}
    if (
        site.kube.change_controller(
            workload.ref, lambda job: None if job.notes.get(STOP_BY) == value else patch
        )
        and value
    ):
        log.info("Asked %s for a checkpoint by %s", workload.ref, value)
    for pod in workload.pods:
        if pod.notes.get(STOP_BY) != value and not pod.ends_by:
            site.kube.annotate_pod(pod, {STOP_BY: value})


def pause(site: Site, claim: Claim, job: Ref) -> None:
    """What it holds is kept first, or a backlog would take it the moment that the job stops."""
    kube, paused = site.kube, claim.pauses[str(job)]
    # A job that is applied again loses its annotations, so the claim notes whose suspension it is.
    switches = [Ref.parse(paused.switch), *([_queue(paused.queue)] if paused.queue else [])]
    found = filter(None, map(kube.controller, switches))
    ours = {str(each.ref): each.uid for each in found if each.pause or not each.suspended}
    amend(site, lambda each: each.but(suspended=each.suspended | ours))
    for name in set(paused.nodes).difference(claim.nodes):
        cordons.change(kube, name, partial(cordons.reserving, claim))
    if paused.queue and _hold(kube, _queue(paused.queue), claim.id, Pause(holders=())):
        log.info("ClusterQueue %s admits nothing new until %s has its quota back", paused.queue, job)
    if _hold(kube, Ref.parse(paused.switch), claim.id, Pause(holders=(), job=str(job), pods=paused.pods)):
        log.info("Paused %s", job)
        announce_action(site, claim.nodes[:1], "JobPaused", f"Paused {job}")


def let_go(site: Site, ref: Ref, holder: str, claim: Claim | None = None) -> str | None:
    """Returns the refusal, if there is one. It holds nothing else up, and the patrol tries again."""
    advice = "Resume it by hand."  # without its mark, the patrol may not find it
    try:
        if claim and str(ref) in claim.suspended:
            _restore_mark(site, claim, ref)
        advice = "The patrol tries again; mend the cause, or resume it by hand."
        if site.kube.change_controller(ref, partial(_letting_go, site, holder)):
            log.info("Let go of %s, which resumes unless somebody else holds it", ref)
            announce_action(site, [None], "JobResumed", f"Let go of {ref}")
    except (Refused, Unavailable) as error:
        message = f"{ref} stays paused: {error}. {advice}"
        alert_once(site, resume_key(ref, holder), None, "ResumeFailed", message)
        return f"{ref} could not be resumed: {error}"
    if claim and str(ref) in claim.suspended:
        site.ledger.update(partial(_forgetting, claim, ref))
    return None


def resume(site: Site, claim: Claim, jobs: list[str] | None = None) -> dict[str, str]:
    """These jobs, or all of the claim's. Returns the refusal for each that stays paused."""
    refusals = {}
    for name in claim.pauses if jobs is None else jobs:
        job, paused = Ref.parse(name), claim.pauses[name]
        if paused.waits_for == "checkpoint":
            with suppress(Refused):  # whatever refuses this refuses the resume too, which is alerted
                found = survey.in_namespace(site.kube, job.namespace).workloads.get(job)
                announce(site, found or Workload(job, (), ()), None)
        if refusal := let_go(site, Ref.parse(paused.switch), claim.id, claim):
            refusals[name] = refusal
    return refusals


def stop_keeping(site: Site, claim: Claim, jobs: list[str] | None = None) -> None:
    """Free the nodes and queues that were kept for these jobs, or for all of the claim's."""
    going = [claim.pauses[name] for name in (claim.pauses if jobs is None else jobs)]
    staying = [each for each in claim.pauses.values() if each not in going]
    nodes = _nodes(going) - _nodes(staying)
    for name in sorted(nodes.union(claim.members) if nodes and not staying else nodes):
        cordons.change(site.kube, name, partial(cordons.unreserving, claim))
    for queue in {each.queue for each in going} - {each.queue for each in staying}:
        if queue:
            let_go(site, _queue(queue), claim.id, claim)


def resume_jobs(site: Site) -> str:
    """For a repair, which can take weeks: the jobs run elsewhere, or queue for room like any other."""
    with holding(site, Phase.DRAINED) as claim:
        refusals = resume(site, claim)
        resumed = [name for name in claim.pauses if name not in refusals]
        notes = [f"Resumed {show_list(resumed)}"] * bool(resumed) + list(refusals.values())
        return "; ".join(notes) or "No job is paused"


def resume_jobs_that_fit(site: Site) -> str:
    """A job with room elsewhere runs again at once. The others get their own nodes back at the release."""
    with holding(site, Phase.TRIGGERED) as claim:
        if claim.kind is Kind.AWAITED_REPAIR:
            return resume_jobs(site)
        jobs = still_paused(site, claim)
        if not jobs:
            return "No job is paused"
        fitting = resume_those_with_room(site, claim)
        said = {True: "has room elsewhere, and is resumed", False: "waits for its nodes"}
        return "; ".join(f"{job.ref} {said[str(job.ref) in fitting]}" for job in jobs)


def resume_those_with_room(site: Site, claim: Claim) -> list[str]:
    with_room = with_room_elsewhere(site, claim)
    refusals = resume(site, claim, with_room)
    if fitting := [name for name in with_room if name not in refusals]:
        stop_keeping(site, claim, fitting)
        freed = {name: claim.pauses[name].but(nodes=(), queue=None) for name in fitting}
        amend(site, lambda each: each.but(pauses=each.pauses | freed))
    return fitting


def _restore_mark(site: Site, claim: Claim, ref: Ref) -> None:
    """For an object that is still paused, but has lost the annotation that says by whom."""
    found = site.kube.controller(ref)
    if found is None or not found.suspended or found.pause or found.resumed:
        return
    if found.uid != claim.suspended[str(ref)] or found.suspended_by_other:
        message = (
            f"Pitstop paused {ref}, which has since been replaced or paused by somebody else, so it is left "
            f"as it is. Resume it by hand if it should run. Run: {claim.holder}"
        )
        alert_once(site, resume_key(ref, claim.id), None, "ResumeFailed", message)
        return
    job, pods = next(
        ((name, each.pods) for name, each in claim.pauses.items() if each.switch == str(ref)), (None, 0)
    )
    mark = Pause(holders=(claim.id,), job=job, pods=pods).annotation()
    patch = {"metadata": {"labels": {PAUSED_LABEL: "true"}, "annotations": mark}}
    site.kube.change_controller(
        ref, lambda now: patch if now.uid == found.uid and now.suspended and not now.pause else None
    )


def _forgetting(claim: Claim, ref: Ref, ledger: Ledger) -> Ledger:
    if (now := ledger.claims.get(claim.id)) is None or now.holder != claim.holder:
        return ledger
    return ledger.putting(
        [now.but(suspended={name: uid for name, uid in now.suspended.items() if name != str(ref)})]
    )


def _queue(name: str) -> Ref:
    return Ref(CLUSTER_QUEUE, "", name)


def _nodes(pauses: list[Paused]) -> set[str]:
    return {name for each in pauses for name in each.nodes}


def _switch(kube: Kube, ref: Ref) -> Switch:
    switch = kube.kinds[ref.kind]
    assert isinstance(switch, Switch)
    return switch


def _hold(kube: Kube, ref: Ref, holder: str, mark: Pause) -> bool:
    def pausing(found: Controller) -> Json | None:
        holders = found.pause.holders if found.pause and found.suspended else ()
        if holder in holders or (found.suspended and not holders):  # ours already, or not Pitstop's at all
            return None
        annotations = {
            Resumed.KEY: None,
            **mark.model_copy(update={"holders": (*holders, holder)}).annotation(),
        }
        switching = {} if found.suspended else _switch(kube, ref).patch(stop=True)
        return {"metadata": {"labels": {PAUSED_LABEL: "true"}, "annotations": annotations}, **switching}

    return kube.change_controller(ref, pausing)


def _letting_go(site: Site, holder: str, found: Controller) -> Json | None:
    mark = found.pause
    if mark is None or holder not in mark.holders:
        return None
    if others := tuple(each for each in mark.holders if each != holder):
        return {"metadata": {"annotations": mark.model_copy(update={"holders": others}).annotation()}}
    resumes = found.suspended and not found.suspended_by_other
    watch = Resumed(at=site.now(), job=mark.job, pods=mark.pods).annotation() if resumes and mark.job else {}
    metadata = {
        "labels": {PAUSED_LABEL: "resumed" if watch else None},
        "annotations": {Pause.KEY: None, **watch},
    }
    return {"metadata": metadata, **(_switch(site.kube, found.ref).patch(stop=False) if resumes else {})}
