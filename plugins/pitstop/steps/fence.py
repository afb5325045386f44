"""Taking nodes out of scheduling, and giving back those that the batch will not touch after all."""

import logging
from functools import partial

from pitstop.checks import survey
from pitstop.checks.batch import budget_now
from pitstop.checks.site import Site
from pitstop.clients import health_checks
from pitstop.core import admission
from pitstop.core.claims import Claim, Phase, Status
from pitstop.core.fleet import Fleet
from pitstop.core.screening import screen
from pitstop.core.text import count, grouped, show_list
from pitstop.steps import cordons
from pitstop.steps.cordons import fencing, unfence
from pitstop.steps.holding import amend, announce_action, end, enter, holding, why_too_late

log = logging.getLogger(__name__)


def check_drainable(site: Site) -> str:
    """Before any cordon, leave out the nodes that could not be drained."""
    with holding(site, Phase.CLAIMED) as claim:
        if claim.reached(Phase.FENCED):
            return "Checked already"
        if cron_job := site.settings.health_check.cron_job if claim.voluntary else None:
            health_checks.template(site.kube.api, cron_job)  # without it, no node could be released
        claim, _ = rescreen(site, claim)
        return f"{count(len(claim.nodes), 'node')} can be drained"


def fence_nodes(site: Site) -> str:
    with holding(site, Phase.CLAIMED) as claim:
        if claim.reached(Phase.FENCED):
            return "Fenced already"
        if reason := why_too_late(site, claim) or _over_budget(site, claim):
            end(site, Status.STOOD_DOWN, reason)
        for name in claim.nodes:
            cordons.change(site.kube, name, partial(fencing, claim, site.now()))
        enter(site, Phase.FENCED)
        announce_action(site, claim.nodes, "Cordoned", f"Cordoned: {claim.batch.reason}")
        return f"Cordoned {show_list(claim.nodes, 20)}"


def rescreen(site: Site, claim: Claim) -> tuple[Claim, Fleet]:
    fleet = survey.for_claim(site, claim)
    return drop(site, claim, screen(fleet, claim, site.policy, site.now())), fleet


def drop(site: Site, claim: Claim, reasons: dict[str, str]) -> Claim:
    """Go on without these members. With none left, the batch ends."""
    if reasons:
        claim = amend(site, lambda each: each.without(reasons))
        for line in grouped(reasons):
            log.info("Leaving out %s", line)
        for name in claim.dropped:
            cordons.change(site.kube, name, lambda node: unfence(node) if node.marked_by(claim.id) else None)
    if not claim.nodes:
        status = Status.FAILED if claim.trouble else Status.STOOD_DOWN
        end(site, status, "; ".join(grouped(claim.dropped)))
    return claim


def _over_budget(site: Site, claim: Claim) -> str | None:
    """A node may have gone down since the claim."""
    if not claim.voluntary or claim.batch.oversized:
        return None
    others = site.ledger.read().removing(claim.id)
    out, limit = budget_now(site)
    return admission.over_budget(set(claim.nodes) - out, admission.taken(others, out), limit)
