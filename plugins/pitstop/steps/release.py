"""The clean-up: each node is released or quarantined, jobs resume, and the claim becomes history."""

import logging
from datetime import datetime
from functools import partial

from pitstop.checks import survey
from pitstop.checks.batch import awaited
from pitstop.checks.site import Site
from pitstop.clients.objects import Json
from pitstop.core import recovery
from pitstop.core.claims import Claim, Ending, Kind, Ledger, Phase, Status
from pitstop.core.errors import GaveUp
from pitstop.core.marks import Fence, Quarantine, Receipt
from pitstop.core.nodes import Node
from pitstop.core.outcomes import NodeResult, Outcome, Result
from pitstop.core.recovery import Standing, State
from pitstop.core.text import show_list
from pitstop.reporting.describe import grouped
from pitstop.steps import pause
from pitstop.steps.fence import unfence
from pitstop.steps.holding import alert_once

log = logging.getLogger(__name__)


class StillUnderWay(GaveUp):
    def __init__(self, notes: dict[str, str]) -> None:
        super().__init__(
            f"Maintenance is not over ({'; '.join(grouped(notes))}). "
            "Those nodes stay fenced, and the patrol will start a run that sees them through."
        )


def release_nodes(site: Site) -> str:
    """Runs whatever went before, and whatever the mode has become."""
    claim = site.ledger.read().held_by(site.run.ref)
    return "Nothing is held" if claim is None else settle(site, claim).note


def settle(site: Site, claim: Claim) -> Outcome:
    outcome = site.history.read().outcome_of(claim.id)
    if outcome is None:
        outcome = _outcome(site, claim, _free_everything(site, claim))
        if quarantined := outcome.named(Result.QUARANTINED):
            message = f"{outcome.note}. When a node is fit again, `kubectl uncordon` it. Run: {claim.holder}"
            alert_once(site, f"quarantine:{claim.id}", quarantined[0], "NodeQuarantined", message)
        # History comes first, so that a waiting batch learns of a failure before the budget is free.
        site.history.update(lambda history: history.adding(outcome))

    def remove(ledger: Ledger) -> Ledger:
        return ledger.removing(claim.id) if ledger.held_by(site.run.ref) else ledger

    site.ledger.update(remove)
    return outcome


def release_back(site: Site, claim: Claim, found: dict[str, Standing]) -> None:
    """Stop waiting for stragglers: resume the jobs, and release the nodes that have proved healthy."""
    if back := [name for name, each in found.items() if each.state is State.BACK]:
        _resume_jobs(site, claim)
        for name in back:
            site.kube.change_node(name, partial(_freeing, site, claim, found[name]))
        log.info("Released %s without waiting for the rest", show_list(back, 20))


def quarantining(claim_id: str, reason: str, now: datetime, receipt: dict[str, str | None]) -> Json:
    annotations = {
        Fence.KEY: None,
        **receipt,
        **Quarantine(claim=claim_id, at=now, reason=reason).annotation(),
    }
    return {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}


def _free_everything(site: Site, claim: Claim) -> dict[str, NodeResult]:
    if claim.phase is Phase.QUEUED:
        return {name: NodeResult(result=Result.LEFT) for name in claim.members}
    # An undo must not depend on Compute Engine, which may be the very thing that failed.
    nodes = survey.members(site.links, site.policy, claim.members, vms=claim.may_have_begun)
    found = recovery.standings(nodes, claim, site.policy, site.now())
    unfinished = awaited(claim, found, State.AWAY, State.UNPROVEN)
    if unfinished and not (claim.reached(Phase.TRIGGERED) and site.now() >= claim.deadline):
        raise StillUnderWay(unfinished)

    # Jobs resume first, so that their pods are waiting when the nodes come back all together.
    _resume_jobs(site, claim)
    after = {name: site.kube.change_node(name, partial(_freeing, site, claim, found[name])) for name in found}
    return {name: _result(claim, claim.same_node(name, after[name]), found[name]) for name in found}


def _resume_jobs(site: Site, claim: Claim) -> None:
    for job in pause.paused_by(claim):
        pause.let_go(site.kube, job, claim.id)


def _freeing(site: Site, claim: Claim, standing: Standing, node: Node) -> Json | None:
    """The patch for one member, given a fresh read of it."""
    if not node.marked_by(claim.id):
        return None
    member = claim.members[node.name]
    if standing.state in {State.UNTOUCHED, State.GONE}:
        if node.receipt and node.receipt.claim == claim.id:  # a stalled try got its trigger in after all
            raise StillUnderWay({node.name: "it has just been triggered"})
        return unfence(node)
    if standing.state is State.BACK and node.ailment:
        raise StillUnderWay({node.name: node.ailment})
    receipt = Receipt(
        claim=claim.id,
        at=claim.times.get(Phase.TRIGGERED, site.now()),
        event_start=member.event_start,
        verified=standing.state is State.BACK,
    ).annotation()
    if standing.state is State.BACK or node.quarantined:
        return unfence(node, receipt)
    return quarantining(claim.id, standing.note, site.now(), receipt)


def _result(claim: Claim, node: Node | None, standing: Standing) -> NodeResult:
    if node is None:
        return NodeResult(result=Result.GONE, note=standing.note)
    if node.quarantine and node.quarantine.claim == claim.id:
        return NodeResult(result=Result.QUARANTINED, note=node.quarantine.reason, boot_id=node.boot_id)
    result = Result.MAINTAINED if standing.state is State.BACK else Result.LEFT
    return NodeResult(result=result, note=standing.note, boot_id=node.boot_id)


def _outcome(site: Site, claim: Claim, nodes: dict[str, NodeResult]) -> Outcome:
    ending = _ending(claim, nodes)
    parts = [
        f"{result} {show_list(names, 20)}"
        for result in (Result.MAINTAINED, Result.QUARANTINED)
        if (names := [name for name, each in nodes.items() if each.result is result])
    ]
    note = "; ".join(filter(None, [*parts, ending.note]))
    return Outcome(
        claim=claim,
        status=ending.status,
        note=note[:1].upper() + note[1:] if parts else f"Nothing was maintained: {note}",
        ended_at=site.now(),
        not_before=_not_before(site, claim, ending.status, nodes),
        nodes=nodes,
    )


def _ending(claim: Claim, nodes: dict[str, NodeResult]) -> Ending:
    unproven = {
        name: each.note
        for name, each in nodes.items()
        if each.result is Result.QUARANTINED
        or (each.result is not Result.MAINTAINED and _expected_back(claim, name, each))
    }
    if unproven or claim.trouble:
        notes = [*grouped(unproven), claim.trouble, claim.ending.note if claim.ending else None]
        return Ending(status=Status.FAILED, note="; ".join(dict.fromkeys(filter(None, notes))))
    notes_of = claim.origin.refused | {name: each.note for name, each in nodes.items() if each.note}
    left = "; ".join(grouped(notes_of))
    if any(each.result is Result.MAINTAINED for each in nodes.values()):
        return Ending(status=Status.DONE, note=left and f"left {left}")
    if claim.ending:
        return claim.ending
    if claim.reached(Phase.TRIGGERED):
        return Ending(status=Status.STOOD_DOWN, note=left)
    return Ending(
        status=Status.FAILED, note=f"a task broke off while the batch was {claim.phase}; see its log"
    )


def _expected_back(claim: Claim, name: str, result: NodeResult) -> bool:
    """A node that vanishes under maintenance has not proved anything, and a person should know."""
    return result.result is Result.GONE and recovery.was_started(claim, name, None)


def _not_before(site: Site, claim: Claim, status: Status, nodes: dict[str, NodeResult]) -> datetime | None:
    rules = site.settings.maintenance
    if all(each.result is Result.MAINTAINED for each in nodes.values()):
        return None
    if claim.kind is Kind.LAST_CALL:  # the event will not wait for a long back-off
        refused = status is Status.NOT_APPROVED
        return claim.start_by if refused else site.now() + min(rules.retry_after, rules.last_call_lead / 6)
    return site.now() + (rules.failure_memory if status is Status.NOT_APPROVED else rules.retry_after)
