"""Pausing a job as a whole, keeping its nodes or its quota for it, and resuming it."""

import logging
from datetime import datetime
from functools import partial

from pitstop.checks import survey
from pitstop.checks.resumed import still_paused, with_room_elsewhere
from pitstop.checks.site import Site
from pitstop.clients.kube import Kube
from pitstop.clients.objects import Json
from pitstop.core.claims import Claim, Paused, Phase
from pitstop.core.fleet import Workload
from pitstop.core.kinds import Kind
from pitstop.core.marks import PAUSED_LABEL, STOP_BY, Pause, Resumed
from pitstop.core.plans import json_time
from pitstop.core.text import show_list
from pitstop.core.workload_kinds import CLUSTER_QUEUE, Switch
from pitstop.core.workloads import Controller, Ref
from pitstop.steps import cordons
from pitstop.steps.holding import amend, announce_action, holding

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
    for name in set(paused.nodes).difference(claim.nodes):
        kube.change_node(name, partial(cordons.reserving, claim))
    if paused.queue and _hold(kube, _queue(paused.queue), claim.id, Pause(holders=())):
        log.info("ClusterQueue %s admits nothing new until %s has its quota back", paused.queue, job)
    if _hold(kube, Ref.parse(paused.switch), claim.id, Pause(holders=(), job=str(job), pods=paused.pods)):
        log.info("Paused %s", job)
        announce_action(site, claim.nodes[:1], "JobPaused", f"Paused {job}")


def let_go(site: Site, ref: Ref, holder: str) -> None:
    if site.kube.change_controller(ref, partial(_letting_go, site, holder)):
        log.info("Let go of %s, which resumes unless somebody else holds it", ref)
        announce_action(site, [None], "JobResumed", f"Let go of {ref}")


def resume(site: Site, claim: Claim, jobs: list[str] | None = None) -> None:
    """These jobs, or all of the claim's."""
    for name in claim.pauses if jobs is None else jobs:
        job, paused = Ref.parse(name), claim.pauses[name]
        if paused.waits_for == "checkpoint":
            found = survey.in_namespace(site.kube, job.namespace).workloads.get(job)
            announce(site, found or Workload(job, (), ()), None)
        let_go(site, Ref.parse(paused.switch), claim.id)


def stop_keeping(site: Site, claim: Claim, jobs: list[str] | None = None) -> None:
    """Free the nodes and queues that were kept for these jobs, or for all of the claim's."""
    going = [claim.pauses[name] for name in (claim.pauses if jobs is None else jobs)]
    staying = [each for each in claim.pauses.values() if each not in going]
    nodes = _nodes(going) - _nodes(staying)
    for name in sorted(nodes.union(claim.members) if nodes and not staying else nodes):
        site.kube.change_node(name, partial(cordons.unreserving, claim))
    for queue in {each.queue for each in going} - {each.queue for each in staying}:
        if queue:
            let_go(site, _queue(queue), claim.id)


def resume_jobs(site: Site) -> str:
    """For a repair, which can take weeks: the jobs run elsewhere, or queue for room like any other."""
    with holding(site, Phase.DRAINED) as claim:
        resume(site, claim)
        return f"Resumed {show_list(claim.pauses)}" if claim.pauses else "No job is paused"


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
    if fitting := with_room_elsewhere(site, claim):
        resume(site, claim, fitting)
        stop_keeping(site, claim, fitting)
        freed = {name: claim.pauses[name].but(nodes=(), queue=None) for name in fitting}
        amend(site, lambda each: each.but(pauses=each.pauses | freed))
    return fitting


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
