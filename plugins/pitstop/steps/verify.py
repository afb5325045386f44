"""Waiting for proof of the restart, and then for proof of health."""

import logging

from pitstop.checks import batch, health, resumed
from pitstop.checks.site import Progress, Site
from pitstop.clients import health_checks
from pitstop.core.claims import Claim, Phase
from pitstop.core.errors import GaveUp
from pitstop.core.nodes import Node
from pitstop.core.recovery import Standing, State
from pitstop.core.text import grouped, show_list
from pitstop.steps import pause
from pitstop.steps.holding import alert_once, amend, enter, holding
from pitstop.steps.pause import resume_those_with_room
from pitstop.steps.release import release_back
from pitstop.steps.trigger import withdraw_call

log = logging.getLogger(__name__)


def await_restart(site: Site) -> Progress:
    with holding(site, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.VERIFYING):
            return Progress("Restarted already")
        for sub_block, error in batch.failed_calls(site, claim).items():
            claim = withdraw_call(site, sub_block, f"Compute Engine did not start the maintenance: {error}")
        nodes, found = batch.look_for_restart(site, claim)
        away = batch.awaited(claim, found, State.AWAY)
        if not away:
            begin_verifying(site)
            over = [name for name, each in found.items() if each.state not in {State.GONE, State.UNTOUCHED}]
            return Progress(
                f"The {claim.kind.phrase} {show_list(over, 20)} is over"
                if over
                else "No node is left to wait for"
            )
        resume_those_with_room(site, claim)
        if site.now() >= batch.stragglers_from(site, claim):
            start_checks(site, claim, nodes, found)
            release_back(site, claim, found)
        return _within_deadline(site, batch.waiting_for(away, claim))


def begin_verifying(site: Site) -> None:
    enter(site, Phase.VERIFYING, site.now() + site.settings.time_to_verify)


def verify_health(site: Site) -> Progress:
    with holding(site, Phase.VERIFYING) as claim:
        nodes, found = batch.look(site, claim)
        start_checks(site, claim, nodes, found)
        unfit, unproven = batch.awaited(claim, found, State.UNFIT), batch.unsettled(claim, found)
        unknown = batch.awaited(claim, found, State.UNKNOWN)
        if unknown and site.now() >= claim.deadline:  # only those that cannot be judged are still waited for
            unfit, unproven = unfit | unproven, {}
        vouched = {name: nodes[name].boot_id for name, each in found.items() if each.log_read}
        claim = amend(site, lambda each: each.but(unfit=unfit, vouched=each.vouched | vouched))
        if unknown:
            _go_on_without(site, claim, unknown, found)
            return batch.waiting_for_evidence(site, claim, unproven | unknown)
        if unproven:
            return _within_deadline(site, batch.waiting_for(unproven, claim))
        if unfit:
            raise GaveUp("; ".join(grouped(unfit)))
        passed = ", and passed its health check" + " unless work reached it first" * bool(claim.upgrade)
        checked = passed if site.settings.health_check.cron_job else ""
        gpus = (
            "all its GPUs"
            if all(node.gpus_counted for node in nodes.values())
            else "GPUs that could not be counted"
        )
        xids = "no new Xid" if site.live.faults.logs else "no Xid in its status (faults.logs is off)"
        return Progress(f"Every node is Ready, with {gpus} and {xids}{checked}")


def _go_on_without(site: Site, claim: Claim, unknown: dict[str, str], found: dict[str, Standing]) -> None:
    if site.now() >= batch.blind_from(claim):
        message = (
            f"Nodes look well, but stay cordoned until their logs show no new Xid. "
            f"{show_list(grouped(unknown), 3)}. Mend that, or turn faults.logs off; either way "
            f"run {claim.holder} then releases them."
        )
        alert_once(site, batch.unverified_key(claim), min(unknown), "VerificationBlocked", message)
    if site.now() >= claim.deadline:
        jobs = [job.ref for job in resumed.still_paused(site, claim)]
        pause.resume(site, claim)
        release_back(site, claim, found)
        pause.stop_keeping(site, claim)
        if jobs:
            message = (
                f"{show_list(jobs)} is kept paused no longer, but may find no room: {show_list(unknown)} "
                f"stays cordoned until its log can be read. Run: {claim.holder}"
            )
            alert_once(site, batch.jobs_resumed_key(claim), min(unknown), "VerificationBlocked", message)


def start_checks(site: Site, claim: Claim, nodes: dict[str, Node], found: dict[str, Standing]) -> None:
    check = site.settings.health_check
    for name, standing in found.items():
        if standing.check_due and check.cron_job:
            job = health.check_name(claim, nodes[name])
            health_checks.start(site.kube.api, check.cron_job, job, name, check.timeout)
            log.info("Started health check %s on %s", job, name)


def _within_deadline(site: Site, progress: Progress) -> Progress:
    if progress.until and site.now() >= progress.until:
        raise GaveUp(f"Out of time. {progress.note}")
    return progress
