"""What the patrol does about the things that it finds."""

import logging
from functools import partial
from typing import Any

from pitstop.checks.patrol import Round
from pitstop.checks.site import Site
from pitstop.clients.errors import Unavailable
from pitstop.clients.objects import Json
from pitstop.config.settings import Mode
from pitstop.core import orders
from pitstop.core.claims import Claim, Ending, Ledger, Status
from pitstop.core.errors import PitstopError
from pitstop.core.kinds import Kind
from pitstop.core.marks import DUE_TAINT, PAUSED_LABEL, RESERVED_TAINT, Resumed
from pitstop.core.nodes import Node
from pitstop.core.plans import json_time
from pitstop.core.runs import RunRef
from pitstop.core.text import count, show_list
from pitstop.core.workloads import Controller
from pitstop.steps import pause, queue
from pitstop.steps.cordons import quarantining, unfence, untainting
from pitstop.steps.holding import alert_once, announce_action
from pitstop.steps.release import WAY_BACK, settle

log = logging.getLogger(__name__)


def settle_abandoned(site: Site) -> dict[str, Any]:
    """Clean-up, so it runs in every mode. A claim whose maintenance has begun gets a new run."""
    found = Round(site)
    settled, adopted = [], []
    for stale in found.abandoned:
        if (claim := _take_over(site, stale)) is None:
            continue
        try:
            log.info("Settled %s: %s", claim.id, settle(site, claim).note)
            settled.append(claim.id)
        except (PitstopError, Unavailable) as error:
            log.info("%s needs a run of its own: %s", claim.id, error)
            successor = _adopted(site, claim)
            if site.ledger.update(partial(_replacing, claim, successor)).claims.get(claim.id) == successor:
                adopted.append(successor)
    for node in found.orphan_nodes:
        _clear_orphan(site, node)
    for job, holder in found.orphan_jobs:
        pause.let_go(site, job.ref, holder)
    for node in found.stray_reservations:
        site.kube.change_node(node.name, partial(_clearing_reservation, node))
        announce_action(site, [node.name], "Untainted", f"{node.name} is no longer kept for a job")
    for switch, trouble in found.resumed:
        _stop_watching(site, switch, trouble)
    strays = len(found.orphan_nodes) + len(found.orphan_jobs) + len(found.stray_reservations)
    return {
        "note": f"Settled {count(len(settled), 'claim')}, handed on {len(adopted)}, "
        f"cleared {count(strays, 'stray mark')}",
        "launches": queue.launches(site, adopted),
    }


def queue_batches(site: Site) -> dict[str, Any]:
    """Last calls, and idle nodes for which the budget has room."""
    found = Round(site)
    for notice in found.notices:
        alert_once(site, notice.key, notice.node, notice.reason, notice.message, notice.run)
    for name, up in found.due_fences.items():
        site.kube.change_node(name, _fencing_due if up else partial(untainting, DUE_TAINT))
        what = "takes no new work until its maintenance" if up else "takes new work again"
        log.info("%s %s", name, what)
        announce_action(site, [name], "Tainted" if up else "Untainted", f"{name} {what}")
    if found.due_fences:
        found = Round(site)
    wanted = [
        (Kind.LAST_CALL, batch, orders.last_call_window(batch, found.now)) for batch in found.last_calls
    ]
    if found.idle_window:
        wanted += [(Kind.MAINTENANCE, batch, found.idle_window) for batch in found.idle_batches]

    claims, dry = [], []
    for kind, batch, window in wanted:
        if site.mode(kind) is Mode.DRY_RUN or site.current is None:
            dry.append(f"{show_list(batch.nodes)} ({batch.reason})")
        else:
            claims.append(queue.draft(site, kind, batch, found.fleet, window))
    queued = [claim for claim in queue.enqueue(site, claims) if not claim.fault]
    note = f"Queued {count(len(queued), 'batch')}" + (f"; dry run, so left: {show_list(dry)}" if dry else "")
    gauges = {
        "nodes_out": len(site.policy.out(found.nodes)),
        "nodes_pending": sum(node.event is not None for node in found.nodes.nodes.values()),
        "nodes_faulty": len(found.faults.faulty),
        "budget": site.policy.limit(found.nodes),
        "breaker_tripped": int(found.faults.book.trip is not None),
    }
    return {
        "note": note,
        "launches": queue.launches(site, queued),
        "unasked": _unasked(site, found),
        "gauges": gauges,
    }


def _unasked(site: Site, found: Round) -> list[dict[str, Any]]:
    """It shows as ONGOING for hours, so some round is sure to see it."""
    ours = {name for claim in found.ledger.live if claim.kind is not Kind.LAST_CALL for name in claim.nodes}
    return [
        {"node": node.name, "host": node.vm.host, "start": json_time(node.event.start)}
        for node in found.nodes.nodes.values()
        if node.vm and node.event and node.event.ongoing and site.policy.manages(node)
        if node.name not in ours and not (node.receipt and node.receipt.event_start == node.event.start)
    ][:1000]


def _fencing_due(node: Node) -> Json | None:
    taints = [*node.taints_but(DUE_TAINT), {"key": DUE_TAINT, "effect": "NoSchedule"}]
    return None if node.fence else {"spec": {"taints": taints}}


def _clearing_reservation(seen: Node, node: Node) -> Json | None:
    return untainting(RESERVED_TAINT, node) if node.reserved_for == seen.reserved_for else None


def _stop_watching(site: Site, switch: Controller, trouble: str | None) -> None:
    mark = switch.resumed
    assert mark is not None
    if trouble:
        message = (
            f"Pitstop resumed a job on {site.policy.local(mark.at)}, but {trouble}. Look at its events, "
            "and at its quota."
        )
        alert_once(site, f"resumed:{mark.job}:{mark.at.isoformat()}", None, "JobNotRunning", message)
    patch = {"metadata": {"labels": {PAUSED_LABEL: None}, "annotations": {Resumed.KEY: None}}}
    site.kube.change_controller(switch.ref, lambda found: patch if found.resumed == mark else None)


def _take_over(site: Site, stale: Claim) -> Claim | None:
    """From here on, a stalled task of the old run can no longer change the claim."""

    def take(ledger: Ledger) -> Ledger:
        claim = ledger.claims.get(stale.id)
        if claim is None or claim.holder != stale.holder:
            return ledger
        note = f"run {claim.holder} ended or was deleted while the claim was {claim.phase}"
        ending = claim.ending or Ending(status=Status.ABANDONED, note=note)
        return ledger.putting([claim.but(holder=site.run.ref, ending=ending)])

    claim = site.ledger.update(take).claims.get(stale.id)
    return claim if claim and claim.holder == site.run.ref else None


def _replacing(old: Claim, new: Claim, ledger: Ledger) -> Ledger:
    return ledger.putting([new]) if ledger.claims.get(old.id) == old else ledger


def _adopted(site: Site, claim: Claim) -> Claim:
    adoptions = claim.adoptions + 1
    run_id = f"{claim.id[:200]}__adopted__{adoptions}"
    return claim.but(
        holder=RunRef(dag_id=claim.kind.dag_id, run_id=run_id),
        held_since=site.now(),
        adoptions=adoptions,
        # With a receipt it is carried on to verification; without, the new run only tries the undo again.
        ending=None if claim.may_have_begun else claim.ending,
    )


def _clear_orphan(site: Site, seen: Node) -> None:
    """A fence with no claim, as after the ledger was deleted. Only a node that is plainly well goes free."""
    assert seen.fence is not None
    claim_id = seen.fence.claim

    def clear(node: Node) -> Json | None:
        if not node.marked_by(claim_id):
            return None
        begun = (node.receipt and node.receipt.claim == claim_id) or (seen.event and seen.event.ongoing)
        if node.quarantined or not (begun or node.ailment or seen.ailment):
            return unfence(node)
        return quarantining(node, claim_id, "the ledger lost its claim, so nothing verified it", site.now())

    node = site.kube.change_node(seen.name, clear)
    fate = "quarantined" if node and node.quarantined else "freed"
    announce_action(site, [seen.name], "FenceCleared", f"The ledger had lost {claim_id}, so it was {fate}")
    if node and node.quarantine and node.quarantine.claim == claim_id:
        message = f"{node.name}: {node.quarantine.reason}. {WAY_BACK}."
        alert_once(site, f"quarantine:{claim_id}:{node.name}", node.name, "NodeQuarantined", message)
