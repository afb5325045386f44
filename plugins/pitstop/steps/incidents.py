"""What the patrol does about faults: it fences the node itself, and leaves the rest to a run."""

import logging
from functools import partial
from typing import Any

from pitstop.checks.patrol import FAULTS, RECREATED, Round
from pitstop.checks.site import Site
from pitstop.clients.objects import Json
from pitstop.config.settings import Mode
from pitstop.core import gke, recreated, reports
from pitstop.core.claims import Claim
from pitstop.core.faults import Fault, Report
from pitstop.core.kinds import Kind
from pitstop.core.nodes import Node
from pitstop.core.text import count, show_list
from pitstop.steps import casework, cordons, queue
from pitstop.steps.holding import announce_action
from pitstop.steps.patrol import own_up

log = logging.getLogger(__name__)


def fence_faulty_nodes(site: Site) -> dict[str, Any]:
    found = Round(site)
    acts = {kind: site.mode(kind) is not Mode.DRY_RUN and site.current is not None for kind in Kind}
    claims: list[Claim] = []
    left = ""
    with found.attempt(RECREATED):
        claims += _checks_of_recreated(site, found) if acts[Kind.TRIAGE] else []
    with found.attempt(FAULTS):
        if acts[Kind.TRIAGE]:
            admitted, left = _admitted(site, found)
            claims += admitted
        elif incidents := found.faults.incidents:
            said = [f"{name} ({news[0].meaning})" for name, news in incidents.items()]
            left = f"; dry run, so left: {show_list(said)}"
        if acts[Kind.REPORT]:
            claims += [_adoption(site, found, node) for node in found.faults.external]
    queued = [claim for claim in queue.enqueue(site, claims) if claim.fault]
    for claim in queued:
        if claim.kind is Kind.TRIAGE and not claim.awaits_approval:
            with found.attempt(FAULTS):
                quarantine(site, claim)
    names = [f"{claim.faulty} ({claim.batch.reason})" for claim in queued]
    note = f"Found {count(len(queued), 'fault')}" + (f": {show_list(names)}" if names else "")
    return own_up(site, found, {"note": note + left, "launches": queue.launches(site, queued)})


def _checks_of_recreated(site: Site, found: Round) -> list[Claim]:
    """Each gets back the cordon that it lost. That was allowed once, so it asks for no approval."""
    for name, claim_id in found.recreated.items():
        if not (seen := found.nodes.nodes[name]).quarantined:
            cordons.change(site.kube, name, partial(_quarantining_again, site, claim_id, seen))
            announce_action(site, [name], "Quarantined", f"Quarantined: {recreated.REASON}")
    faults = [Fault(node=name, why=recreated.REASON) for name in found.to_check]
    return [queue.draft_for_fault(site, Kind.RETURN, fault, found.nodes) for fault in faults]


def _quarantining_again(site: Site, claim_id: str, seen: Node, node: Node) -> Json | None:
    if node.uid != seen.uid or node.fence or node.quarantined:
        return None
    return cordons.quarantining(node, claim_id, recreated.REASON, site.now())


def quarantine(site: Site, claim: Claim) -> None:
    assert claim.faulty is not None
    before = site.kube.node(claim.faulty)
    after = cordons.change(site.kube, claim.faulty, partial(_quarantining, site, claim))
    if before and after and after.quarantine != before.quarantine:
        announce_action(site, [claim.faulty], "Quarantined", f"Quarantined: {claim.batch.reason}")


def _quarantining(site: Site, claim: Claim, node: Node) -> Json | None:
    # Under another claim's fence it is out already, and this claim's own run gets its turn afterwards.
    if (
        not claim.same_node(node.name, node)
        or node.fence
        or (node.quarantine and node.quarantine.claim == claim.id)
    ):
        return None
    log.info("Quarantining %s: %s", node.name, claim.batch.reason)
    return cordons.quarantining(node, claim.id, claim.batch.reason, site.now())


def _admitted(site: Site, found: Round) -> tuple[list[Claim], str]:
    watch = found.faults
    if watch.gpu_changes:
        site.casebook.update(lambda book: book.but(without_gpus=watch.without_gpus))
    if not watch.incidents:
        return [], ""
    book = casework.admit(site, watch.incidents.keys(), watch.faulty, site.policy.size(found.nodes))
    if book.trip:
        return [], f"; the breaker is tripped, so left: {show_list(watch.incidents)}"
    faults = [
        Fault(node=name, signals=tuple(news), why=show_list(each.meaning for each in news))
        for name, news in watch.incidents.items()
    ]
    return [queue.draft_for_fault(site, Kind.TRIAGE, fault, found.nodes) for fault in faults], ""


def _adoption(site: Site, found: Round, node: Node) -> Claim:
    behavior = node.labels.get(gke.FAULT_BEHAVIOR, "")
    status = reports.status_of(node)
    report = Report(
        behavior=behavior if behavior in gke.FAULT_BEHAVIORS else "unspecified",
        description=node.notes.get(gke.FAULT_DESCRIPTION, "")[:1000],
        external=True,
        # A last status that is there already may be an earlier report's.
        stale=status if status[0] == reports.Stage.DONE else None,
    )
    fault = Fault(node=node.name, why="somebody reported its host without Pitstop")
    return queue.draft_for_fault(site, Kind.REPORT, fault, found.nodes, report=report)
