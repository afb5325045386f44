"""Taking a faulty node out of service, if the breaker allows it."""

import logging
from collections.abc import Set
from functools import partial

from pitstop.faults.evidence import out_for_faults, owned_by_runs
from pitstop.model.annotations import Quarantine
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.reconcile import marks
from pitstop.rules.batch import node_patches
from pitstop.rules.faults import signals
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim
from pitstop.state.fault_history import FaultHistory
from pitstop.state.faults import Signal, summary
from pitstop.state.operation_types import Mode, OperationType

log = logging.getLogger(__name__)


def pass_breaker(ctx: ClusterContext, nodes: Set[str], faulty: Set[str], size: int) -> FaultHistory:
    """Let these nodes through, or trip the breaker."""
    rule = ctx.settings.faults.breaker.rule
    return ctx.fault_history.update(
        lambda fault_history: rule.admitting(fault_history, nodes, faulty, size, ctx.now())
    )


def quarantine_ahead(ctx: ClusterContext, node: Node, shown: list[Signal]) -> bool:
    """Cordon the node before the patrol has queued a claim for it, wherever the patrol would not ask.

    Returns whether it did. The hosts of a slice fail together, so the patrol chooses one of them.
    """
    if node.slice or ctx.mode(OperationType.TRIAGE, node) is not Mode.AUTO:
        return False
    news = signals.news(node, shown, ctx.fault_history.read().seen.get(node.name))
    if not news or node.name in ctx.history.read().back_offs(OperationType.TRIAGE, ctx.now()):
        return False
    fleet, ledger = Fleet({each.name: each for each in ctx.kube.nodes()}), ctx.ledger.read()
    if ledger.paused(ctx.now()) or node.name in owned_by_runs(fleet, ledger):
        return False
    if pass_breaker(ctx, {node.name}, out_for_faults(fleet, ledger), ctx.policy.size(fleet)).trip:
        return False

    def quarantining(fresh: Node) -> Json | None:
        if (fresh.uid, fresh.boot_id) != (node.uid, node.boot_id) or fresh.quarantined:
            return None
        return node_patches.quarantining_at_once(fresh, Quarantine.BY_WATCH, summary(news), ctx.now())

    after = marks.patch_node(ctx.kube, node.name, quarantining)
    return bool(after and after.awaits_triage)


def put_in_quarantine(ctx: ClusterContext, claim: Claim) -> None:
    before = ctx.kube.node(claim.require_fault.node)
    after = marks.patch_node(ctx.kube, claim.require_fault.node, partial(_quarantining, ctx, claim))
    if before and after and after.quarantine != before.quarantine:
        announce_action(ctx, [claim.require_fault.node], "Quarantined", f"Quarantined: {claim.batch.reason}")


def _quarantining(ctx: ClusterContext, claim: Claim, node: Node) -> Json | None:
    if not claim.same_node(node.name, node) or (node.quarantine and node.quarantine.claim == claim.id):
        return None
    log.info("Quarantining %s: %s", node.name, claim.batch.reason)
    return node_patches.quarantining_at_once(node, claim.id, claim.batch.reason, ctx.now())
