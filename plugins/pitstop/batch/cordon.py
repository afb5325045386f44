"""Cordoning the nodes of a claim, and giving back those that it will not touch after all."""

import logging
from collections.abc import Mapping
from functools import partial

from pitstop.batch.admit import budget_now
from pitstop.batch.ownership import amend, end, enter, owning, why_too_late
from pitstop.clients.errors import Refused
from pitstop.clients.kubernetes import health_checks
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count, grouped, show_list
from pitstop.model.workload_kinds import Switch
from pitstop.reconcile import marks
from pitstop.rules.batch import admission
from pitstop.rules.batch.node_patches import cordoning
from pitstop.rules.batch.revalidation import revalidate
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim, Phase, Status

log = logging.getLogger(__name__)


def check_drainable(ctx: ClusterContext) -> str:
    """Before any cordon, leaves out the nodes that could not be drained. With none left, the run ends."""
    with owning(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED):
            return "Checked already"
        for check in ctx.settings.health_check.all if claim.voluntary else ():
            health_checks.template(ctx.kube.api, check.cron_job)  # without it, no node could be released
        claim, fleet = revalidate_claim(ctx, claim)
        claim = drop(ctx, claim, {} if claim.traits.forced else _refused_suspensions(ctx, claim, fleet))
        return f"{count(len(claim.nodes), 'node')} can be drained"


def cordon_nodes(ctx: ClusterContext) -> str:
    """Cordons the nodes, so that no new work lands on them. Their pods run on."""
    with owning(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED):
            return "Cordoned already"
        if reason := why_too_late(ctx, claim) or _over_budget(ctx, claim):
            end(ctx, Status.STOOD_DOWN, reason)
        marks.patch_nodes(ctx.kube, claim.nodes, partial(cordoning, claim, ctx.now()))
        enter(ctx, Phase.CORDONED)
        announce_action(ctx, claim.nodes, "Cordoned", f"Cordoned: {claim.batch.reason}")
        return f"Cordoned {show_list(claim.nodes, 20)}"


def revalidate_claim(ctx: ClusterContext, claim: Claim) -> tuple[Claim, Fleet]:
    fleet = inventory.for_claim(ctx, claim)
    return drop(ctx, claim, revalidate(fleet, claim, ctx.policy, ctx.now())), fleet


def drop(ctx: ClusterContext, claim: Claim, reasons: Mapping[str, Reason]) -> Claim:
    """Go on without these members. With none left, the batch ends."""
    if reasons:
        claim = amend(ctx, lambda each: each.without(reasons))
        for line in grouped(reasons):
            log.info("Leaving out %s", line)
        marks.reconcile(ctx, nodes=claim.dropped)
    if not claim.nodes:
        status = Status.FAILED if claim.trouble else Status.STOOD_DOWN
        end(ctx, status, Reason("; ".join(grouped(claim.dropped)), Reason.by_node(reasons).code))
    return claim


def _refused_suspensions(ctx: ClusterContext, claim: Claim, fleet: Fleet) -> dict[str, Reason]:
    """By node. Under Kueue too it is the job itself that must take the change in the end."""
    found: dict[str, Reason] = {}
    for job in fleet.workloads_on(claim.nodes):
        if isinstance(way := ctx.policy.kinds.get(job.ref.kind), Switch) and way.may_refuse:
            try:
                ctx.kube.try_suspending(job.ref)
            except Refused as error:
                reason = Code.CANNOT_SUSPEND.because(f"{job.ref} cannot be suspended: {error}")
                found |= dict.fromkeys(job.nodes.intersection(claim.nodes), reason)
    return found


def _over_budget(ctx: ClusterContext, claim: Claim) -> Reason | None:
    """A node may have gone down since the claim."""
    if not claim.voluntary or claim.batch.oversized:
        return None
    others = ctx.ledger.read().removing(claim.id)
    limit, pools, out = budget_now(ctx)
    return admission.over_budget(set(claim.nodes) - out, admission.taken(others, out), limit, pools)
