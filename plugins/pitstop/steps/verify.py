"""Waiting for proof of the restart, and then for proof of health."""

from pitstop.checks import batch
from pitstop.checks.site import Progress, Site
from pitstop.core.claims import Phase
from pitstop.core.errors import GaveUp
from pitstop.core.recovery import State
from pitstop.core.text import show_list
from pitstop.steps.holding import enter, holding
from pitstop.steps.release import release_back
from pitstop.steps.trigger import withdraw_call


def await_restart(site: Site) -> Progress:
    with holding(site, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.VERIFYING):
            return Progress("Restarted already")
        for sub_block, error in batch.failed_calls(site, claim).items():
            claim = withdraw_call(site, sub_block, f"Compute Engine did not start the maintenance: {error}")
        found = batch.standings(site, claim)
        away = batch.awaited(claim, found, State.AWAY)
        if not away:
            enter(site, Phase.VERIFYING, site.now() + site.settings.maintenance.verify_timeout)
            over = [name for name, each in found.items() if each.state in {State.BACK, State.UNPROVEN}]
            return Progress(
                f"Maintenance is over on {show_list(over, 20)}" if over else "No node is left to wait for"
            )
        if site.now() >= batch.stragglers_from(site, claim):
            release_back(site, claim, found)
        return _within_deadline(site, batch.waiting_for(away, claim))


def verify_health(site: Site) -> Progress:
    with holding(site, Phase.VERIFYING):
        return _within_deadline(site, batch.all_healthy(site))


def _within_deadline(site: Site, progress: Progress) -> Progress:
    if progress.until and site.now() >= progress.until:
        raise GaveUp(f"Out of time. {progress.note}")
    return progress
