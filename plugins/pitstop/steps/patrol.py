"""What the patrol does about the things that it finds."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from pitstop.checks.patrol import (
    BROKEN_FILE,
    CLEAN_UP,
    FAULTS,
    IDLE,
    LAST_CALLS,
    PatrolScan,
    broken_file_message,
)
from pitstop.checks.site import ClusterContext
from pitstop.clients.errors import Unavailable
from pitstop.clients.objects import Json
from pitstop.config.settings import Mode
from pitstop.core import orders
from pitstop.core.claims import Claim, ClaimResult, Ledger, Status
from pitstop.core.errors import PitstopError
from pitstop.core.kinds import OperationType
from pitstop.core.marks import DUE_TAINT, RESERVED_TAINT, SUSPENDED_LABEL, Resumed
from pitstop.core.nodes import Node
from pitstop.core.plans import Batch, json_time
from pitstop.core.runs import RunRef
from pitstop.core.text import count, show_list
from pitstop.core.windows import Window
from pitstop.core.workloads import Controller
from pitstop.steps import cordons, pause, queue
from pitstop.steps.cordons import quarantining, uncordoning, untainting
from pitstop.steps.holding import alert_once, announce_action
from pitstop.steps.release import WAY_BACK, settle

log = logging.getLogger(__name__)


def settle_abandoned(ctx: ClusterContext) -> dict[str, Any]:
    """Clean-up, so it runs in every mode. A claim whose maintenance has begun gets a new run."""
    found = PatrolScan(ctx)
    settled, adopted = [], []
    for stale in found.abandoned:
        if (claim := _take_over(ctx, stale)) is None:
            continue
        try:
            log.info("Settled %s: %s", claim.id, settle(ctx, claim).note)
            settled.append(claim.id)
        except (PitstopError, Unavailable) as error:
            log.info("%s needs a run of its own: %s", claim.id, error)
            successor = _adopted(ctx, claim)
            if ctx.ledger.update(partial(_replacing, claim, successor)).claims.get(claim.id) == successor:
                adopted.append(successor)
    strays: list[Callable[[], object]] = [
        *(partial(_clear_orphan, ctx, node) for node in found.orphan_nodes),
        *(partial(pause.let_go, ctx, job.ref, holder) for job, holder in found.orphan_jobs),
        *(partial(_clear_reservation, ctx, node) for node in found.stray_reservations),
        *(partial(_tidy, ctx, node) for node in found.stale_annotations),
    ]
    for clear in strays:
        with found.attempt(CLEAN_UP):
            clear()
    with found.attempt(CLEAN_UP):
        for switch, trouble in found.resumed:
            _stop_watching(ctx, switch, trouble)
    cleared = count(len(strays), "stray mark")
    note = f"Settled {count(len(settled), 'claim')}, handed on {len(adopted)}, saw to {cleared}"
    return own_up(ctx, found, {"note": note, "launches": queue.launches(ctx, adopted)})


def queue_batches(ctx: ClusterContext) -> dict[str, Any]:
    """Last calls, and idle nodes for which the budget has room."""
    if ctx.live_config is None:
        message = broken_file_message("Airflow's import errors name the line, as does `pitstop check`.")
        ctx.on_call.remind(BROKEN_FILE, "ClusterFileBroken", message, ctx.run.ref)
    ctx.on_call.resend()
    found = PatrolScan(ctx)
    with found.attempt(IDLE):
        if _move_due_taints(ctx, found):
            found = PatrolScan(ctx)
    claims: list[Claim] = []
    dry: list[str] = []

    def want(kind: OperationType, batch: Batch, window: Window) -> None:
        if ctx.mode(kind) is Mode.DRY_RUN or ctx.live_config is None:
            dry.append(f"{show_list(batch.nodes)} ({batch.reason})")
        else:
            claims.append(queue.draft(ctx, kind, batch, found.fleet, window))

    with found.attempt(LAST_CALLS):
        for batch in found.last_calls:
            want(OperationType.LAST_CALL, batch, orders.last_call_window(batch, found.now))
    with found.attempt(IDLE):
        if window := found.idle_window:
            for batch in found.idle_batches:
                want(OperationType.MAINTENANCE, batch, window)
    queued = [claim for claim in queue.enqueue(ctx, claims) if not claim.fault]
    for notice in found.notices:
        with found.attempt("raise alerts"):
            alert_once(ctx, notice.key, notice.node, notice.reason, notice.message, notice.run)
    note = f"Queued {count(len(queued), 'batch')}" + (f"; dry run, so left: {show_list(dry)}" if dry else "")
    values = {
        "launches": queue.launches(ctx, queued),
        "unasked": _unasked(ctx, found),
        "gauges": _gauges(ctx, found),
    }
    return own_up(ctx, found, {"note": note, **values})


def own_up(ctx: ClusterContext, found: PatrolScan, result: dict[str, Any]) -> dict[str, Any]:
    """A task's result, with all that it could not do. Each such duty raises an alert."""
    failures = {what: f"It cannot {what}: {error}" for what, error in found.failures.items()}
    for what, text in failures.items():
        message = f"The patrol is failing, and goes on with its other duties. {text}"
        ctx.on_call.remind(what, "PatrolFailing", message, ctx.run.ref)
    return result | {
        "note": ". ".join([result["note"], *failures.values()]),
        "failures": list(failures.values()),
    }


def _move_due_taints(ctx: ClusterContext, found: PatrolScan) -> bool:
    for name, up in found.due_taints.items():
        cordons.change(ctx.kube, name, _tainting_due if up else partial(untainting, DUE_TAINT))
        what = "takes no new work until its maintenance" if up else "takes new work again"
        log.info("%s %s", name, what)
        announce_action(ctx, [name], "Tainted" if up else "Untainted", f"{name} {what}")
    return bool(found.due_taints)


def _gauges(ctx: ClusterContext, found: PatrolScan) -> dict[str, int]:
    gauges = {
        "nodes_out": len(ctx.policy.out(found.nodes)),
        "nodes_pending": sum(node.event is not None for node in found.nodes.nodes.values()),
        "budget": ctx.policy.limit(found.nodes),
    }
    with found.attempt(FAULTS):
        gauges |= {
            "nodes_faulty": len(found.faults.faulty),
            "breaker_tripped": int(found.faults.fault_history.trip is not None),
        }
    return gauges


def _clear_reservation(ctx: ClusterContext, node: Node) -> None:
    cordons.change(ctx.kube, node.name, partial(_clearing_reservation, node))
    announce_action(ctx, [node.name], "Untainted", f"{node.name} is no longer kept for a job")


def _tidy(ctx: ClusterContext, node: Node) -> None:
    cordons.change(ctx.kube, node.name, cordons.tidying)
    if node.quarantine and not node.quarantined:
        announce_action(ctx, [node.name], "QuarantineLifted", f"Somebody has uncordoned {node.name}")


def _unasked(ctx: ClusterContext, found: PatrolScan) -> list[dict[str, Any]]:
    """It shows as ONGOING for hours, so some round is sure to see it."""
    ours = {
        name
        for claim in found.ledger.live
        if claim.kind is not OperationType.LAST_CALL
        for name in claim.nodes
    }
    return [
        {"node": node.name, "host": node.vm.host, "start": json_time(node.event.start)}
        for node in found.nodes.nodes.values()
        if node.vm and node.event and node.event.ongoing and ctx.policy.manages(node)
        if node.name not in ours and not (node.receipt and node.receipt.event_start == node.event.start)
    ][:1000]


def _tainting_due(node: Node) -> Json | None:
    taints = [*node.taints_without(DUE_TAINT), {"key": DUE_TAINT, "effect": "NoSchedule"}]
    return None if node.cordon else {"spec": {"taints": taints}}


def _clearing_reservation(seen: Node, node: Node) -> Json | None:
    return untainting(RESERVED_TAINT, node) if node.reserved_for == seen.reserved_for else None


def _stop_watching(ctx: ClusterContext, switch: Controller, trouble: str | None) -> None:
    annotation = switch.resumed
    assert annotation is not None
    if trouble:
        message = (
            f"Pitstop resumed a job on {ctx.policy.local(annotation.at)}, but {trouble}. Look at its events, "
            "and at its quota."
        )
        alert_once(
            ctx, f"resumed:{annotation.job}:{annotation.at.isoformat()}", None, "JobNotRunning", message
        )
    patch = {"metadata": {"labels": {SUSPENDED_LABEL: None}, "annotations": {Resumed.KEY: None}}}
    ctx.kube.change_controller(switch.ref, lambda found: patch if found.resumed == annotation else None)


def _take_over(ctx: ClusterContext, stale: Claim) -> Claim | None:
    """From here on, a stalled task of the old run can no longer change the claim."""

    def take(ledger: Ledger) -> Ledger:
        claim = ledger.claims.get(stale.id)
        if claim is None or claim.holder != stale.holder:
            return ledger
        note = f"run {claim.holder} ended or was deleted while the claim was {claim.phase}"
        ending = claim.ending or ClaimResult(status=Status.ABANDONED, note=note)
        return ledger.putting([claim.replace(holder=ctx.run.ref, ending=ending)])

    claim = ctx.ledger.update(take).claims.get(stale.id)
    return claim if claim and claim.holder == ctx.run.ref else None


def _replacing(old: Claim, new: Claim, ledger: Ledger) -> Ledger:
    return ledger.putting([new]) if ledger.claims.get(old.id) == old else ledger


def _adopted(ctx: ClusterContext, claim: Claim) -> Claim:
    adoptions = claim.adoptions + 1
    run_id = f"{claim.id[:200]}__adopted__{adoptions}"
    return claim.replace(
        holder=RunRef(dag_id=claim.kind.dag_id, run_id=run_id),
        held_since=ctx.now(),
        adoptions=adoptions,
        # With a receipt it is carried on to verification; without, the new run only tries the undo again.
        ending=None if claim.may_have_begun else claim.ending,
    )


def _clear_orphan(ctx: ClusterContext, seen: Node) -> None:
    """A fence with no claim, as after the ledger was deleted. Only a node that is plainly well goes free."""
    assert seen.cordon is not None
    claim_id = seen.cordon.claim

    def clear(node: Node) -> Json | None:
        if not node.claimed_by(claim_id):
            return None
        begun = (node.receipt and node.receipt.claim == claim_id) or (seen.event and seen.event.ongoing)
        if node.quarantined or not (begun or node.unhealthy_reason or seen.unhealthy_reason):
            return uncordoning(node)
        return quarantining(node, claim_id, "the ledger lost its claim, so nothing verified it", ctx.now())

    node = cordons.change(ctx.kube, seen.name, clear)
    fate = "quarantined" if node and node.quarantined else "freed"
    announce_action(ctx, [seen.name], "FenceCleared", f"The ledger had lost {claim_id}, so it was {fate}")
    if node and node.quarantine and node.quarantine.claim == claim_id:
        message = f"{node.name}: {node.quarantine.reason}. {WAY_BACK}."
        alert_once(ctx, f"quarantine:{claim_id}:{node.name}", node.name, "NodeQuarantined", message)
