"""The patrol's last task: it queues last calls and idle nodes, and raises the alerts that are due."""

import logging
from functools import partial
from itertools import islice
from typing import Any

from pitstop.batch import cordon, queue
from pitstop.config.modes import Mode
from pitstop.model.annotations import DUE_TAINT, PENDING_TAINT
from pitstop.model.nodes import Node
from pitstop.model.text import Json, count, json_time, show_list
from pitstop.model.windows import Window
from pitstop.patrol import alerts, next_stops, taints
from pitstop.patrol.alerts import BROKEN_FILE, broken_file_message
from pitstop.patrol.scan import FAULTS, IDLE, LAST_CALLS, NEXT_STOPS, SET_ASIDE, PatrolScan, with_failures
from pitstop.rules.batch import new_claim
from pitstop.rules.batch.node_patches import tainting, untainting
from pitstop.rules.planning import due_taint
from pitstop.rules.planning.waves import MAX_BATCHES
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import alert_once, announce_action
from pitstop.state.claims import Batch, Claim
from pitstop.state.operation_types import OperationType

log = logging.getLogger(__name__)
_TAINTS_A_ROUND = 200  # so that a wave of notices does not keep the patrol from its other duties


def queue_batches(ctx: ClusterContext) -> dict[str, Any]:
    """Queues last calls, and idle nodes that fit the budget. Then sees to standbys, and raises alerts."""
    if error := ctx.live_config.error:
        ctx.on_call.remind(BROKEN_FILE, "ClusterFileBroken", broken_file_message(error), ctx.run.ref)
    ctx.on_call.resend()
    found = PatrolScan(ctx)
    with found.attempt(IDLE):
        if _move_due_taints(ctx, found):
            found = PatrolScan(ctx)
    claims: list[Claim] = []
    dry: list[str] = []

    def want(kind: OperationType, batch: Batch, window: Window) -> None:
        if ctx.mode(kind, batch) is Mode.DRY_RUN:
            dry.append(f"{show_list(batch.nodes)} ({batch.reason})")
        elif len(claims) < MAX_BATCHES:  # the others are for its next run
            claims.append(queue.draft(ctx, kind, batch, found.fleet, window))

    with found.attempt(LAST_CALLS):
        for batch in found.last_calls:
            want(OperationType.LAST_CALL, batch, new_claim.last_call_window(batch, found.now))
    with found.attempt(IDLE):
        if window := found.idle_window:
            for batch in found.idle_batches:
                want(OperationType.MAINTENANCE, batch, window)
    queued = [claim for claim in queue.enqueue(ctx, claims) if not claim.fault]
    with found.attempt(IDLE):
        _move_pending_taints(ctx, found)
    with found.attempt(SET_ASIDE):
        taints.apply(found)
    for notice in alerts.due(found):
        with found.attempt("raise alerts"):
            alert_once(
                ctx, notice.key, notice.node, notice.reason, notice.message, notice.run, about=notice.about
            )
    with found.attempt(NEXT_STOPS):
        next_stops.keep_up(found)
    note = f"Queued {count(len(queued), 'batch')}" + (f"; dry run, so left: {show_list(dry)}" if dry else "")
    values = {
        "launches": queue.launches(ctx, queued),
        "unasked": _unasked(ctx, found),
        "gauges": _gauges(ctx, found),
    }
    return with_failures(ctx, found, {"note": note, **values})


def _move_due_taints(ctx: ClusterContext, found: PatrolScan) -> bool:
    for name, up in found.due_taints.items():
        cordon.patch_node(ctx.kube, name, _tainting_due if up else partial(untainting, DUE_TAINT))
        what = "takes no new work until its maintenance" if up else "takes new work again"
        log.info("%s %s", name, what)
        announce_action(ctx, [name], "Tainted" if up else "Untainted", f"{name} {what}")
    return bool(found.due_taints)


def _move_pending_taints(ctx: ClusterContext, found: PatrolScan) -> None:
    for name, up in islice(found.pending_taints.items(), _TAINTS_A_ROUND):
        patching = partial(tainting, due_taint.PREFERENCE) if up else partial(untainting, PENDING_TAINT)
        cordon.patch_node(ctx.kube, name, patching)
        what = "takes new work only if no other node has room" if up else "takes new work like any other node"
        ctx.actions.append((name, f"{name} {what}"))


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


def _unasked(ctx: ClusterContext, found: PatrolScan) -> list[dict[str, Any]]:
    """It shows as ONGOING for hours, so some scan is sure to see it."""
    ours = {name for claim in found.ledger.live if not claim.traits.forced for name in claim.nodes}
    return [
        {"node": node.name, "host": node.vm.host, "start": json_time(node.event.start)}
        for node in found.nodes.nodes.values()
        if node.vm and node.event and node.event.ongoing and ctx.policy.manages(node)
        if node.name not in ours and not (node.receipt and node.receipt.event_start == node.event.start)
    ]


def _tainting_due(node: Node) -> Json | None:
    taints = [*node.taints_without(DUE_TAINT), {"key": DUE_TAINT, "effect": "NoSchedule"}]
    return None if node.cordon else {"spec": {"taints": taints}}
