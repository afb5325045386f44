"""Pausing a job as a whole, and resuming it when its last holder lets go."""

import logging
from functools import partial

from pitstop.checks import survey
from pitstop.checks.site import Site
from pitstop.clients.kube import Kube
from pitstop.clients.objects import Json
from pitstop.core.claims import Claim, Phase
from pitstop.core.draining import fits_elsewhere
from pitstop.core.kinds import Kind
from pitstop.core.marks import PAUSED_LABEL, Pause
from pitstop.core.text import show_list
from pitstop.core.workloads import Controller, Ref
from pitstop.steps.holding import holding

log = logging.getLogger(__name__)


def pause(kube: Kube, job: Ref, holder: str) -> None:
    if kube.change_controller(job, partial(_pausing, holder)):
        log.info("Paused %s", job)


def let_go(kube: Kube, job: Ref, holder: str) -> None:
    if kube.change_controller(job, partial(_letting_go, holder)):
        log.info("Let go of %s, which resumes unless somebody else holds it", job)


def paused_by(claim: Claim) -> list[Ref]:
    return [Ref.parse(workload) for workload, how in claim.stopped.items() if how == "paused"]


def let_go_of_all(site: Site, claim: Claim) -> None:
    for job in paused_by(claim):
        let_go(site.kube, job, claim.id)


def resume_jobs(site: Site) -> str:
    """For a repair, which can take weeks: the jobs run elsewhere, or queue for room like any other."""
    with holding(site, Phase.DRAINED) as claim:
        let_go_of_all(site, claim)
        return f"Resumed {show_list(paused_by(claim))}" if paused_by(claim) else "No job is paused"


def resume_jobs_that_fit(site: Site) -> str:
    """A job with room elsewhere runs again at once. The others get their own nodes back at the release."""
    with holding(site, Phase.TRIGGERED) as claim:
        if claim.kind is Kind.AWAITED_REPAIR:
            return resume_jobs(site)
        jobs = [job for job in map(site.kube.controller, paused_by(claim)) if job and job.pause]
        if not jobs:
            return "No job is paused"
        fleet = survey.survey(site.links, site.policy)
        stopped = [job for job in jobs if job.ref not in fleet.workloads]
        fitting = fits_elsewhere(fleet, stopped, claim, site.ledger.read(), site.policy, site.now())
        for job in fitting:
            let_go(site.kube, job.ref, claim.id)
        said = [
            f"{job.ref} has room elsewhere, and is resumed"
            if job in fitting
            else f"{job.ref} waits for its nodes"
            for job in jobs
        ]
        return "; ".join(said)


def _pausing(holder: str, job: Controller) -> Json | None:
    holders = job.pause.holders if job.pause and job.suspended else ()
    if holder in holders or (job.suspended and not holders):  # ours already, or not Pitstop's at all
        return None
    return {
        "metadata": {
            "labels": {PAUSED_LABEL: "true"},
            "annotations": Pause(holders=(*holders, holder)).annotation(),
        },
        "spec": {"suspend": True},
    }


def _letting_go(holder: str, job: Controller) -> Json | None:
    if job.pause is None or holder not in job.pause.holders:
        return None
    if others := tuple(each for each in job.pause.holders if each != holder):
        return {"metadata": {"annotations": Pause(holders=others).annotation()}}
    patch: Json = {"metadata": {"labels": {PAUSED_LABEL: None}, "annotations": {Pause.KEY: None}}}
    if job.suspended and not job.suspended_by_other:
        patch["spec"] = {"suspend": False}
    return patch
