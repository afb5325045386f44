"""Keeping work off each node that an upgrade makes, until it has been verified.

GKE's last step for such a node is to uncordon it. So while the operation runs the node has a taint too,
which holds until Pitstop has cordoned it again.
"""

import logging
from functools import partial

from pitstop.batch.ownership import amend
from pitstop.model.annotations import Cordon
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.reconcile.marks import patch_node, patch_nodes
from pitstop.rules.batch import node_patches
from pitstop.rules.batch.recovery import was_released
from pitstop.rules.upgrades.rollouts import SUSPECT
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Member
from pitstop.state.operation_types import OperationType

log = logging.getLogger(__name__)


def keep_out(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Claim:
    """`nodes` is the pool as it is now. A new one has none of Pitstop's annotations."""
    new = _newcomers(ctx, claim, nodes)
    members = {
        node.name: Member.of(node, OperationType.UPGRADE, None, by_sub_block=False).replace(
            was_down=False, xids=(), recreated=True
        )
        for node in new
    }
    claim = amend(ctx, lambda each: each.replace(members=each.members | members, dropped={}))
    for node in new:
        patch_node(ctx.kube, node.name, partial(_cordoning, ctx, claim, node))
        log.info("Cordoned the new node %s, which runs %s", node.name, node.version)
    uncordoned = [node.name for node in nodes if _was_uncordoned(claim, node)]
    patch_nodes(ctx.kube, uncordoned, partial(_cordoning_again, claim))
    return claim


def _newcomers(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> list[Node]:
    """The pool's nodes that no run has cordoned yet."""
    others = {
        other.members[name].uid for other in ctx.ledger.read().removing(claim.id).live for name in other.nodes
    }
    return [
        node
        for node in nodes
        if node.cordon is None and node.uid not in others and not was_released(node, claim)
    ]


def _was_uncordoned(claim: Claim, node: Node) -> bool:
    return node.claimed_by(claim.id) and not node.cordoned and claim.require_upgrade.is_done_on(node)


def _cordoning(ctx: ClusterContext, claim: Claim, seen: Node, node: Node) -> Json | None:
    if seen.vm and seen.vm.host in claim.require_upgrade.suspect_hosts and claim.same_node(node.name, node):
        cordon = Cordon(claim=claim.id, our_cordon=False).annotation()
        patch: Json | None = node_patches.quarantining(node, claim.id, SUSPECT, ctx.now(), cordon)
    else:
        patch = node_patches.cordoning(claim, ctx.now(), node)
    if patch and (taint := node_patches.excluding(claim, node)):
        patch["spec"] |= taint["spec"]
    return patch


def _cordoning_again(claim: Claim, node: Node) -> Json | None:
    """If the node was in quarantine, the cordon is again the quarantine's."""
    if not _was_uncordoned(claim, node):
        return None
    cordon = Cordon(claim=claim.id, our_cordon=node.quarantine is None)
    return {"metadata": {"annotations": cordon.annotation()}, "spec": {"unschedulable": True}}
