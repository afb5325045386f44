"""Taking nodes out of scheduling, and giving back those that the batch will not touch after all."""

import logging
from functools import partial

from pitstop.checks import survey
from pitstop.checks.batch import budget_now
from pitstop.checks.site import ClusterContext
from pitstop.clients import health_checks
from pitstop.core import admission
from pitstop.core.claims import Claim, Phase, Status
from pitstop.core.fleet import Fleet
from pitstop.core.screening import revalidate
from pitstop.core.text import count, grouped, show_list
from pitstop.steps import cordons
from pitstop.steps.cordons import cordoning, uncordoning
from pitstop.steps.holding import amend, announce_action, end, enter, holding, why_too_late

log = logging.getLogger(__name__)


def check_drainable(ctx: ClusterContext) -> str:
    """Before any cordon, leave out the nodes that could not be drained."""
    with holding(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED):
            return "Checked already"
        if cron_job := ctx.settings.health_check.cron_job if claim.voluntary else None:
            health_checks.template(ctx.kube.api, cron_job)  # without it, no node could be released
        claim, _ = revalidate_claim(ctx, claim)
        return f"{count(len(claim.nodes), 'node')} can be drained"


def cordon_nodes(ctx: ClusterContext) -> str:
    with holding(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED):
            return "Fenced already"
        if reason := why_too_late(ctx, claim) or _over_budget(ctx, claim):
            end(ctx, Status.STOOD_DOWN, reason)
        for name in claim.nodes:
            cordons.change(ctx.kube, name, partial(cordoning, claim, ctx.now()))
        enter(ctx, Phase.CORDONED)
        announce_action(ctx, claim.nodes, "Cordoned", f"Cordoned: {claim.batch.reason}")
        return f"Cordoned {show_list(claim.nodes, 20)}"


def revalidate_claim(ctx: ClusterContext, claim: Claim) -> tuple[Claim, Fleet]:
    fleet = survey.for_claim(ctx, claim)
    return drop(ctx, claim, revalidate(fleet, claim, ctx.policy, ctx.now())), fleet


def drop(ctx: ClusterContext, claim: Claim, reasons: dict[str, str]) -> Claim:
    """Go on without these members. With none left, the batch ends."""
    if reasons:
        claim = amend(ctx, lambda each: each.without(reasons))
        for line in grouped(reasons):
            log.info("Leaving out %s", line)
        for name in claim.dropped:
            cordons.change(
                ctx.kube, name, lambda node: uncordoning(node) if node.claimed_by(claim.id) else None
            )
    if not claim.nodes:
        status = Status.FAILED if claim.trouble else Status.STOOD_DOWN
        end(ctx, status, "; ".join(grouped(claim.dropped)))
    return claim


def _over_budget(ctx: ClusterContext, claim: Claim) -> str | None:
    """A node may have gone down since the claim."""
    if not claim.voluntary or claim.batch.oversized:
        return None
    others = ctx.ledger.read().removing(claim.id)
    out, limit = budget_now(ctx)
    return admission.over_budget(set(claim.nodes) - out, admission.taken(others, out), limit)
