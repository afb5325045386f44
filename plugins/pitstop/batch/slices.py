"""Following a claim's TPU slices while GKE recreates them.

The triggerer runs the same code: where that would write, the task wakes on a worker.
"""

import logging
from functools import partial

from pitstop.batch.ownership import amend
from pitstop.model.nodes import Node
from pitstop.model.text import Json, show_list
from pitstop.reconcile import marks
from pitstop.rules.batch import node_patches, slices
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim

log = logging.getLogger(__name__)


def follow(ctx: ClusterContext, claim: Claim) -> Claim:
    """The claim with each new host as a member, and cordoned until the whole slice has proved healthy."""
    for pool in () if claim.awaits_gke else sorted(claim.followed_slices):
        present = ctx.kube.nodes_of(pool)
        if new := slices.successors(claim, pool, present):
            claim = amend(ctx, partial(_adopting, pool, present))
            log.info("GKE has recreated %s, in slice %s", show_list(each.name for each in new.values()), pool)
        for node in present:
            if slices.needs_cordon(node, claim):
                marks.patch_node(ctx.kube, node.name, partial(_cordoning, ctx, claim))
    return claim


def _adopting(pool: str, present: list[Node], claim: Claim) -> Claim:
    return claim.succeeded_by(slices.successors(claim, pool, present))


def _cordoning(ctx: ClusterContext, claim: Claim, node: Node) -> Json | None:
    return node_patches.cordoning(claim, ctx.now(), node) if slices.needs_cordon(node, claim) else None
