"""Waiting for proof of the restart, and then for proof of health."""

import logging

from pitstop.checks import batch, health, resumed
from pitstop.checks.site import ClusterContext, Progress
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


def await_restart(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.VERIFYING):
            return Progress("Restarted already")
        for sub_block, error in batch.failed_calls(ctx, claim).items():
            claim = withdraw_call(ctx, sub_block, f"Compute Engine did not start the maintenance: {error}")
        nodes, found = batch.look_for_restart(ctx, claim)
        away = batch.awaited(claim, found, State.AWAY)
        if not away:
            begin_verifying(ctx)
            over = [name for name, each in found.items() if each.state not in {State.GONE, State.UNTOUCHED}]
            return Progress(
                f"The {claim.kind.phrase} {show_list(over, 20)} is over"
                if over
                else "No node is left to wait for"
            )
        resume_those_with_room(ctx, claim)
        if ctx.now() >= batch.stragglers_from(ctx, claim):
            start_checks(ctx, claim, nodes, found)
            release_back(ctx, claim, found)
        return _within_deadline(ctx, batch.waiting_for(away, claim))


def begin_verifying(ctx: ClusterContext) -> None:
    enter(ctx, Phase.VERIFYING, ctx.now() + ctx.settings.time_to_verify)


def verify_health(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.VERIFYING) as claim:
        nodes, found = batch.look(ctx, claim)
        start_checks(ctx, claim, nodes, found)
        unfit, unproven = batch.awaited(claim, found, State.UNFIT), batch.unsettled(claim, found)
        unknown = batch.awaited(claim, found, State.UNKNOWN)
        if unknown and ctx.now() >= claim.deadline:  # only those that cannot be judged are still waited for
            unfit, unproven = unfit | unproven, {}
        vouched = {name: nodes[name].boot_id for name, each in found.items() if each.log_read}
        claim = amend(ctx, lambda each: each.replace(unfit=unfit, vouched=each.vouched | vouched))
        if unknown:
            _go_on_without(ctx, claim, unknown, found)
            return batch.waiting_for_evidence(ctx, claim, unproven | unknown)
        if unproven:
            return _within_deadline(ctx, batch.waiting_for(unproven, claim))
        if unfit:
            raise GaveUp("; ".join(grouped(unfit)))
        passed = ", and passed its health check" + " unless work reached it first" * bool(claim.upgrade)
        checked = passed if ctx.settings.health_check.cron_job else ""
        gpus = (
            "all its GPUs"
            if all(node.gpus_counted for node in nodes.values())
            else "GPUs that could not be counted"
        )
        xids = "no new Xid" if ctx.live_settings.faults.logs else "no Xid in its status (faults.logs is off)"
        return Progress(f"Every node is Ready, with {gpus} and {xids}{checked}")


def _go_on_without(
    ctx: ClusterContext, claim: Claim, unknown: dict[str, str], found: dict[str, Standing]
) -> None:
    if ctx.now() >= batch.blind_from(claim):
        message = (
            f"Nodes look well, but stay cordoned until their logs show no new Xid. "
            f"{show_list(grouped(unknown), 3)}. Mend that, or turn faults.logs off; either way "
            f"run {claim.holder} then releases them."
        )
        alert_once(ctx, batch.unverified_key(claim), min(unknown), "VerificationBlocked", message)
    if ctx.now() >= claim.deadline:
        jobs = [job.ref for job in resumed.still_suspended(ctx, claim)]
        pause.resume(ctx, claim)
        release_back(ctx, claim, found)
        pause.stop_keeping(ctx, claim)
        if jobs:
            message = (
                f"{show_list(jobs)} is kept paused no longer, but may find no room: {show_list(unknown)} "
                f"stays cordoned until its log can be read. Run: {claim.holder}"
            )
            alert_once(ctx, batch.jobs_resumed_key(claim), min(unknown), "VerificationBlocked", message)


def start_checks(
    ctx: ClusterContext, claim: Claim, nodes: dict[str, Node], found: dict[str, Standing]
) -> None:
    check = ctx.settings.health_check
    for name, standing in found.items():
        if standing.check_due and check.cron_job:
            job = health.check_name(claim, nodes[name])
            health_checks.start(ctx.kube.api, check.cron_job, job, name, check.timeout)
            log.info("Started health check %s on %s", job, name)


def _within_deadline(ctx: ClusterContext, progress: Progress) -> Progress:
    if progress.until and ctx.now() >= progress.until:
        raise GaveUp(f"Out of time. {progress.note}")
    return progress
