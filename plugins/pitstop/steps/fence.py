"""Taking nodes out of scheduling, and giving back those that the batch will not touch after all."""

import logging
from functools import partial

from pitstop.checks import survey
from pitstop.checks.batch import budget_now
from pitstop.checks.site import Site
from pitstop.clients.objects import Json
from pitstop.core import admission
from pitstop.core.claims import Claim, Kind, Phase, Status
from pitstop.core.fleet import Fleet
from pitstop.core.marks import Fence, Quarantine
from pitstop.core.nodes import Node
from pitstop.core.screening import screen
from pitstop.core.text import count, show_list
from pitstop.reporting.describe import grouped
from pitstop.steps.holding import amend, end, enter, holding, why_too_late

log = logging.getLogger(__name__)


def check_drainable(site: Site) -> str:
    """Before any cordon, leave out the nodes that could not be drained."""
    with holding(site, Phase.CLAIMED) as claim:
        if claim.reached(Phase.FENCED):
            return "Checked already"
        claim, _ = rescreen(site, claim)
        return f"{count(len(claim.nodes), 'node')} can be drained"


def fence_nodes(site: Site) -> str:
    with holding(site, Phase.CLAIMED) as claim:
        if claim.reached(Phase.FENCED):
            return "Fenced already"
        if reason := why_too_late(site, claim) or _over_budget(site, claim):
            end(site, Status.STOOD_DOWN, reason)
        for name in claim.nodes:
            site.kube.change_node(name, partial(_fence, claim))
        enter(site, Phase.FENCED)
        return f"Cordoned {show_list(claim.nodes, 20)}"


def rescreen(site: Site, claim: Claim) -> tuple[Claim, Fleet]:
    fleet = survey.survey(site.links, site.policy)
    return drop(site, claim, screen(fleet, claim, site.policy, site.now())), fleet


def drop(site: Site, claim: Claim, reasons: dict[str, str]) -> Claim:
    """Go on without these members. With none left, the batch ends."""
    if reasons:
        claim = amend(site, lambda each: each.without(reasons))
        for line in grouped(reasons):
            log.info("Leaving out %s", line)
        for name in claim.dropped:
            site.kube.change_node(name, lambda node: unfence(node) if node.marked_by(claim.id) else None)
    if not claim.nodes:
        status = Status.FAILED if claim.trouble else Status.STOOD_DOWN
        end(site, status, "; ".join(grouped(claim.dropped)))
    return claim


def unfence(node: Node, annotations: dict[str, str | None] | None = None) -> Json:
    """The patch that lifts our fence. The cordon goes with it only if it is still our own."""
    patch: Json = {"metadata": {"annotations": {Fence.KEY: None, **(annotations or {})}}}
    if _cordon_is_ours(node):
        patch["spec"] = {"unschedulable": None}
    return patch


def _cordon_is_ours(node: Node) -> bool:
    return node.fence is not None and node.fence.our_cordon and node.cordoned and not node.cordoned_by_other


def _fence(claim: Claim, node: Node) -> Json | None:
    if not claim.same_node(node.name, node) or node.marked_by(claim.id):
        return None
    annotations = Fence(claim=claim.id, our_cordon=not node.cordoned or _cordon_is_ours(node)).annotation()
    if node.quarantine and not node.quarantined:
        annotations[Quarantine.KEY] = None  # a person lifted it, and our cordon must not revive it
    return {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}


def _over_budget(site: Site, claim: Claim) -> str | None:
    """A node may have gone down since the claim."""
    if claim.kind is Kind.LAST_CALL or claim.batch.oversized:
        return None
    others = site.ledger.read().removing(claim.id)
    out, limit = budget_now(site)
    return admission.over_budget(set(claim.nodes) - out, admission.taken(others, out), limit)
