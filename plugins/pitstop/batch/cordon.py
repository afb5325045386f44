"""Cordoning the nodes of a claim, and giving back those that it will not touch after all."""

import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from pitstop.batch.admit import budget_now
from pitstop.batch.ownership import amend, end, enter, owning, why_too_late
from pitstop.clients.kubernetes import health_checks
from pitstop.clients.kubernetes.kube import Kube
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Reason
from pitstop.model.text import Json, count, grouped, show_list
from pitstop.rules.batch import admission
from pitstop.rules.batch.node_patches import cordoning, uncordoning, with_exemption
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
        claim, _ = revalidate_claim(ctx, claim)
        return f"{count(len(claim.nodes), 'node')} can be drained"


def cordon_nodes(ctx: ClusterContext) -> str:
    """Cordons the nodes, so that no new work lands on them. Their pods run on."""
    with owning(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.CORDONED):
            return "Cordoned already"
        if reason := why_too_late(ctx, claim) or _over_budget(ctx, claim):
            end(ctx, Status.STOOD_DOWN, reason)
        patch_nodes(ctx.kube, claim.nodes, partial(cordoning, claim, ctx.now()))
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
        patch_nodes(
            ctx.kube, claim.dropped, lambda node: uncordoning(node) if node.claimed_by(claim.id) else None
        )
    if not claim.nodes:
        status = Status.FAILED if claim.trouble else Status.STOOD_DOWN
        end(ctx, status, Reason("; ".join(grouped(claim.dropped)), Reason.by_node(reasons).code))
    return claim


def _over_budget(ctx: ClusterContext, claim: Claim) -> Reason | None:
    """A node may have gone down since the claim."""
    if not claim.voluntary or claim.batch.oversized:
        return None
    others = ctx.ledger.read().removing(claim.id)
    limit, pools, out = budget_now(ctx)
    return admission.over_budget(set(claim.nodes) - out, admission.taken(others, out), limit, pools)


def patch_node(
    kube: Kube, name: str, patching: Callable[[Node], Json | None], just_read: Node | None = None
) -> Node | None:
    """Patch a node. The same patch exempts it from the autoscaler, or ends that, as it is taken or let go."""
    return kube.change_node(name, lambda node: with_exemption(node, patching(node)), just_read)


def patch_nodes(kube: Kube, names: Iterable[str], patching: Callable[[Node], Json | None]) -> None:
    kube.each_node(names, lambda name, just_read: patch_node(kube, name, patching, just_read))
