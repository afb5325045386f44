"""What the patrol does about the things that it finds."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pitstop.checks.patrol import BROKEN_FILE, CLEAN_UP, FAULTS, IDLE, LAST_CALLS, Round, broken_file_message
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
from pitstop.core.plans import Batch, json_time
from pitstop.core.runs import RunRef
from pitstop.core.text import count, show_list
from pitstop.core.windows import Window
from pitstop.core.workloads import Controller
from pitstop.steps import cordons, pause, queue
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
    strays: list[Callable[[], object]] = [
        *(partial(_clear_orphan, site, node) for node in found.orphan_nodes),
        *(partial(pause.let_go, site, job.ref, holder) for job, holder in found.orphan_jobs),
        *(partial(_clear_reservation, site, node) for node in found.stray_reservations),
        *(partial(_tidy, site, node) for node in found.stale_annotations),
    ]
    for clear in strays:
        with found.attempt(CLEAN_UP):
            clear()
    with found.attempt(CLEAN_UP):
        for switch, trouble in found.resumed:
            _stop_watching(site, switch, trouble)
    marks = count(len(strays), "stray mark")
    note = f"Settled {count(len(settled), 'claim')}, handed on {len(adopted)}, saw to {marks}"
    return own_up(site, found, {"note": note, "launches": queue.launches(site, adopted)})


def queue_batches(site: Site) -> dict[str, Any]:
    """Last calls, and idle nodes for which the budget has room."""
    if site.current is None:
        message = broken_file_message("Airflow's import errors name the line, as does `pitstop check`.")
        site.on_call.remind(BROKEN_FILE, "ClusterFileBroken", message, site.run.ref)
    site.on_call.resend()
    found = Round(site)
    with found.attempt(IDLE):
        if _move_due_fences(site, found):
            found = Round(site)
    claims: list[Claim] = []
    dry: list[str] = []

    def want(kind: Kind, batch: Batch, window: Window) -> None:
        if site.mode(kind) is Mode.DRY_RUN or site.current is None:
            dry.append(f"{show_list(batch.nodes)} ({batch.reason})")
        else:
            claims.append(queue.draft(site, kind, batch, found.fleet, window))

    with found.attempt(LAST_CALLS):
        for batch in found.last_calls:
            want(Kind.LAST_CALL, batch, orders.last_call_window(batch, found.now))
    with found.attempt(IDLE):
        if window := found.idle_window:
            for batch in found.idle_batches:
                want(Kind.MAINTENANCE, batch, window)
    queued = [claim for claim in queue.enqueue(site, claims) if not claim.fault]
    for notice in found.notices:
        with found.attempt("raise alerts"):
            alert_once(site, notice.key, notice.node, notice.reason, notice.message, notice.run)
    note = f"Queued {count(len(queued), 'batch')}" + (f"; dry run, so left: {show_list(dry)}" if dry else "")
    values = {
        "launches": queue.launches(site, queued),
        "unasked": _unasked(site, found),
        "gauges": _gauges(site, found),
    }
    return own_up(site, found, {"note": note, **values})


def own_up(site: Site, found: Round, result: dict[str, Any]) -> dict[str, Any]:
    """A task's result, with all that it could not do. Each such duty raises an alert."""
    failures = {what: f"It cannot {what}: {error}" for what, error in found.failures.items()}
    for what, text in failures.items():
        message = f"The patrol is failing, and goes on with its other duties. {text}"
        site.on_call.remind(what, "PatrolFailing", message, site.run.ref)
    return result | {
        "note": ". ".join([result["note"], *failures.values()]),
        "failures": list(failures.values()),
    }


def _move_due_fences(site: Site, found: Round) -> bool:
    for name, up in found.due_fences.items():
        cordons.change(site.kube, name, _fencing_due if up else partial(untainting, DUE_TAINT))
        what = "takes no new work until its maintenance" if up else "takes new work again"
        log.info("%s %s", name, what)
        announce_action(site, [name], "Tainted" if up else "Untainted", f"{name} {what}")
    return bool(found.due_fences)


def _gauges(site: Site, found: Round) -> dict[str, int]:
    gauges = {
        "nodes_out": len(site.policy.out(found.nodes)),
        "nodes_pending": sum(node.event is not None for node in found.nodes.nodes.values()),
        "budget": site.policy.limit(found.nodes),
    }
    with found.attempt(FAULTS):
        gauges |= {
            "nodes_faulty": len(found.faults.faulty),
            "breaker_tripped": int(found.faults.book.trip is not None),
        }
    return gauges


def _clear_reservation(site: Site, node: Node) -> None:
    cordons.change(site.kube, node.name, partial(_clearing_reservation, node))
    announce_action(site, [node.name], "Untainted", f"{node.name} is no longer kept for a job")


def _tidy(site: Site, node: Node) -> None:
    cordons.change(site.kube, node.name, cordons.tidying)
    if node.quarantine and not node.quarantined:
        announce_action(site, [node.name], "QuarantineLifted", f"Somebody has uncordoned {node.name}")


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

    node = cordons.change(site.kube, seen.name, clear)
    fate = "quarantined" if node and node.quarantined else "freed"
    announce_action(site, [seen.name], "FenceCleared", f"The ledger had lost {claim_id}, so it was {fate}")
    if node and node.quarantine and node.quarantine.claim == claim_id:
        message = f"{node.name}: {node.quarantine.reason}. {WAY_BACK}."
        alert_once(site, f"quarantine:{claim_id}:{node.name}", node.name, "NodeQuarantined", message)
