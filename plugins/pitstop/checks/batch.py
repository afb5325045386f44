"""The questions that a batch waits on: may it claim, is it drained, are its nodes back?"""

from datetime import datetime

from pitstop.checks import activity, health, resumed, survey
from pitstop.checks.site import Progress, Site
from pitstop.config.settings import Mode
from pitstop.core import admission, draining, stopping
from pitstop.core.activity import NOT_QUIET
from pitstop.core.claims import Claim, Ending, Ledger, Phase, Status
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import Kind
from pitstop.core.nodes import Node
from pitstop.core.planner import no_budget
from pitstop.core.recovery import Standing, State
from pitstop.core.text import grouped


def budget_now(site: Site) -> tuple[frozenset[str], int]:
    """The nodes that are out, and how many may be."""

    def read() -> tuple[frozenset[str], int]:
        fleet = Fleet({node.name: node for node in site.kube.nodes()})
        return site.policy.out(fleet), site.policy.limit(fleet)

    return site.shared("budget", site.settings.polling.interval / 2, read)


def needs_approval(site: Site, claim: Claim) -> bool:
    """Following an external report disrupts nothing that has not been disrupted."""
    return claim.batch.needs_approval or (site.mode(claim.kind) is Mode.APPROVE and not claim.external)


def judge_claim(site: Site, claim: Claim, ledger: Ledger) -> Ending | str | None:
    """How a queued batch ends without claiming, or what it waits for, or None if it may claim now."""
    now = site.now()
    if needs_approval(site, claim) and not claim.approved:
        return Ending(status=Status.NOT_APPROVED, note=str(claim.decision or "it has not been approved"))
    refusal = None
    if site.mode(claim.kind) is Mode.DRY_RUN:
        refusal = site.why_stopped()
    elif claim.kind is not Kind.RETURN and (
        standstill := ledger.paused(now)
    ):  # in the very write that claims
        refusal = str(standstill)
    elif site.current is None:
        refusal = "the cluster file has become unusable, so nothing new starts"
    elif now > claim.start_by:
        refusal = f"it had not started by {site.policy.local(claim.start_by)}"
        refusal += "" if claim.fault else ", so it is left for a later window"
    elif claim.kind is Kind.MAINTENANCE and _is_blacked_out(site, now) and not claim.origin.window_overridden:
        refusal = "today has been blacked out"
    elif claim.kind is Kind.MAINTENANCE and not claim.origin.by_person:
        refusal = site.shared("halt", site.settings.polling.interval, site.halt)
    if refusal:
        return Ending(status=Status.STOOD_DOWN, note=refusal)
    if claim.not_before and now < claim.not_before:
        return f"it may not start before {site.policy.local(claim.not_before)}"
    if claim.batch.may_wait and (reason := activity.why_not_quiet(site)):
        return reason

    out, limit = budget_now(site)
    divisible = not claim.batch.workloads and claim.batch.method == "label" and len(claim.nodes) > 1
    if divisible and admission.is_hopeless(claim, ledger, out, limit):
        # Waiting would keep these nodes from being planned again in smaller batches.
        note = no_budget(len(set(claim.nodes) - out), limit, ledger.lasting(out))
        return Ending(status=Status.STOOD_DOWN, note=note)
    return admission.why_wait(claim, ledger, out, limit, now)


def _is_blacked_out(site: Site, now: datetime) -> bool:
    calendar = site.shared("policy", site.settings.polling.interval, site.planning_policy).calendar
    return now.astimezone(calendar.zone).date() in calendar.blackouts


def may_claim(site: Site) -> Progress:
    ledger = site.shared("ledger", site.settings.polling.interval / 4, site.ledger.read)
    claim = ledger.held_by(site.run.ref)
    wait = judge_claim(site, claim, ledger) if claim and claim.phase is Phase.QUEUED else None
    if claim and isinstance(wait, str) and wait.startswith(NOT_QUIET) == claim.awaits_quiet:
        return Progress(f"Waiting: {wait}", claim.start_by)
    return Progress("The claim can be decided")


def drain_can_move(site: Site) -> Progress:
    claim = site.claim()
    if site.mode(claim.kind) is Mode.DRY_RUN and not claim.external:
        return Progress(site.why_stopped())
    fleet = survey.around(site, claim)
    drain = draining.assess(fleet, claim, site.policy, site.now())
    refusals = [stopping.eviction_refusal(fleet, pod) for pod in drain.evict]
    if drain.done or drain.lost or drain.pause or not all(refusals):
        return Progress("The drain can go on")
    drain.blocked += filter(None, refusals)
    return Progress(f"Waiting: {drain.note}", drain.deadline(claim.deadline))


def look(site: Site, claim: Claim) -> tuple[dict[str, Node], dict[str, Standing]]:
    """A fresh read of the members, and how each stands."""
    nodes = survey.members(site.links, site.policy, claim.members)
    return nodes, health.standings(site, claim, nodes)


def awaited(claim: Claim, found: dict[str, Standing], *states: State) -> dict[str, str]:
    """The members in these states, with their notes. Those that were down beforehand are not waited for."""
    return {
        name: each.note
        for name, each in found.items()
        if each.state in states and not claim.members[name].was_down
    }


def unsettled(claim: Claim, found: dict[str, Standing]) -> dict[str, str]:
    return awaited(claim, found, State.AWAY, State.UNPROVEN)


def failed_calls(site: Site, claim: Claim) -> dict[str, str]:
    """The error of each sub-block call that Compute Engine accepted and then did not carry out."""
    operations = {
        name: site.links.compute.sub_block_operation(name, call.operation)
        for name, call in claim.calls.items()
        if call.operation and claim.in_sub_block(name)
    }
    errors = {name: each.error for name, each in operations.items() if each.done and each.error}
    return {name: error for name, error in errors.items() if not sub_block_began(site, claim, name)}


def sub_block_began(site: Site, claim: Claim, sub_block: str) -> bool:
    nodes = survey.members(site.links, site.policy, claim.in_sub_block(sub_block))
    return any(
        (node.event and node.event.ongoing) or claim.members[name].restarted(node)
        for name, node in nodes.items()
        if not claim.members[name].was_down
    )


def stragglers_from(site: Site, claim: Claim) -> datetime:
    """When the nodes that are back stop waiting for the rest."""
    began = claim.times[Phase.TRIGGERED]
    if claim.kind is Kind.LAST_CALL:
        began = max(began, claim.batch.deadline)
    return began + site.settings.maintenance.straggler_timeout


def restart_can_move(site: Site) -> Progress:
    claim = site.claim()
    nodes, found = look(site, claim)
    away = awaited(claim, found, State.AWAY)
    held_back = any(
        (each.state is State.BACK or each.check_due) and nodes[name].marked_by(claim.id)
        for name, each in found.items()
    )
    if not away or (held_back and site.now() >= stragglers_from(site, claim)) or failed_calls(site, claim):
        return Progress("There is news of the restart")
    if resumed.with_room_elsewhere(site, claim):
        return Progress("A paused job has room elsewhere")
    return waiting_for(away, claim)


def verdict_can_move(site: Site) -> Progress:
    claim = site.claim()
    _, found = look(site, claim)
    unproven = unsettled(claim, found)
    if not unproven or any(each.check_due for each in found.values()):
        return Progress("There is news of the nodes' health")
    return waiting_for(unproven, claim)


def waiting_for(notes: dict[str, str], claim: Claim) -> Progress:
    return Progress(f"Waiting for {'; '.join(grouped(notes))}", claim.deadline)
