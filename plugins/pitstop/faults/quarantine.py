"""Taking a faulty node out of service, if the breaker allows it."""

import logging
from collections.abc import Set
from functools import partial

from pitstop.batch import cordon
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.rules.batch import node_patches
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim
from pitstop.state.fault_history import FaultHistory

log = logging.getLogger(__name__)


def pass_breaker(ctx: ClusterContext, nodes: Set[str], faulty: Set[str], size: int) -> FaultHistory:
    """Let these nodes through, or trip the breaker."""
    rule = ctx.settings.faults.breaker.rule
    return ctx.fault_history.update(
        lambda fault_history: rule.admitting(fault_history, nodes, faulty, size, ctx.now())
    )


def put_in_quarantine(ctx: ClusterContext, claim: Claim) -> None:
    before = ctx.kube.node(claim.require_fault.node)
    after = cordon.patch_node(ctx.kube, claim.require_fault.node, partial(_quarantining, ctx, claim))
    if before and after and after.quarantine != before.quarantine:
        announce_action(ctx, [claim.require_fault.node], "Quarantined", f"Quarantined: {claim.batch.reason}")


def _quarantining(ctx: ClusterContext, claim: Claim, node: Node) -> Json | None:
    # Under another claim's cordon it is out already, and this claim's own run gets its turn afterwards.
    if (
        not claim.same_node(node.name, node)
        or node.cordon
        or (node.quarantine and node.quarantine.claim == claim.id)
    ):
        return None
    log.info("Quarantining %s: %s", node.name, claim.batch.reason)
    return node_patches.quarantining(node, claim.id, claim.batch.reason, ctx.now())
