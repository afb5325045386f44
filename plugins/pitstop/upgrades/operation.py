"""Following GKE's operation, and cordoning each new node until it has been verified."""

import logging
from datetime import timedelta
from functools import partial

from pitstop.batch import release
from pitstop.batch.cordon import patch_node
from pitstop.batch.health import start_checks
from pitstop.batch.holding import amend, enter, holding
from pitstop.model.annotations import Cordon
from pitstop.model.nodes import Node
from pitstop.model.text import Json, show_list
from pitstop.model.versions import Version
from pitstop.rules.batch import node_patches
from pitstop.rules.batch.recovery import State, was_released
from pitstop.rules.upgrades.rollouts import SUSPECT
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.runtime.events import alert_once, was_raised
from pitstop.state.claims import Claim, Member, Phase
from pitstop.state.operation_types import OperationType
from pitstop.upgrades import rollout_state, turns
from pitstop.upgrades.rollout_state import note_in_upgrade, pool_nodes

log = logging.getLogger(__name__)


def await_operation(ctx: ClusterContext) -> Progress:
    """Waits for GKE's operation, and cordons each new node as it appears, until it has been verified."""
    with holding(ctx, Phase.UPGRADING) as claim:
        if claim.reached(Phase.VERIFYING) or claim.require_upgrade.operation is None:
            return Progress("There is no operation to wait for")
        if (
            claim.require_upgrade.ended_at is None
            and (operation := ctx.clients.container.operation(claim.require_upgrade.operation)).done
        ):
            claim = note_in_upgrade(ctx, ended_at=ctx.now(), error=operation.error)
        nodes = rollout_state.pool_nodes(ctx, claim)
        claim = _cordon_newcomers(ctx, claim, nodes)
        if claim.staying:
            _take_turns(ctx, claim)
        if not (progress := operation_wait(ctx, claim, nodes)).done:
            return progress
        members = {
            node.name: claim.members[node.name]
            for node in nodes
            if node.name in claim.members and claim.same_node(node.name, node)
        }
        trouble = _trouble(ctx, claim, nodes)
        enter(ctx, Phase.VERIFYING, ctx.now() + ctx.settings.time_to_verify, members=members, trouble=trouble)
        return Progress(trouble or f"GKE has taken {claim.upgrade}")


def _take_turns(ctx: ClusterContext, claim: Claim) -> None:
    found = turns.look(ctx, claim, rollout_state.pool_nodes(ctx, claim))
    start_checks(ctx, claim, found.upgraded, found.found)
    if back := {name: each for name, each in found.found.items() if each.state is State.BACK}:
        release.free(ctx, claim, back)
        log.info("Released %s, so that the next replica can go", show_list(back))
    elif found.stuck and claim.upgrade:
        message = (
            f"The upgrade of {claim.upgrade} has not moved for half an hour, and {show_list(found.waiting)} "
            "has yet to be evicted. After an hour GKE evicts it in spite of its PodDisruptionBudget. Make "
            f"room for its replicas, or run `gcloud container operations cancel {claim.upgrade.operation}`. "
            f"Run: {claim.holder}"
        )
        alert_once(ctx, turns.alert_key(claim), None, "UpgradeBlocked", message)


def _cordon_newcomers(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Claim:
    """An upgraded node is a new VM, with none of our annotations. It has to prove itself like any other."""
    new = newcomers(ctx, claim, nodes)
    members = {
        node.name: Member.of(node, OperationType.UPGRADE, None, by_sub_block=False).replace(
            was_down=False, xids=()
        )
        for node in new
    }
    claim = amend(ctx, lambda each: each.replace(members=each.members | members, dropped={}))
    for node in new:
        patch_node(ctx.kube, node.name, partial(_cordoning, ctx, claim, node))
        log.info("Cordoned the new node %s, which runs %s", node.name, node.version)
    return claim


def _cordoning(ctx: ClusterContext, claim: Claim, seen: Node, node: Node) -> Json | None:
    if seen.vm and seen.vm.host in claim.require_upgrade.suspect_hosts and claim.same_node(node.name, node):
        cordon = Cordon(claim=claim.id, our_cordon=False).annotation()
        return node_patches.quarantining(node, claim.id, SUSPECT, ctx.now(), cordon)
    return node_patches.cordoning(claim, ctx.now(), node)


def _trouble(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> str | None:
    upgrade = claim.require_upgrade
    if upgrade.error:
        return f"operation {upgrade.operation} failed: {upgrade.error}"
    if len(nodes) < upgrade.size:
        return f"only {len(nodes)} of the pool's {upgrade.size} nodes came back"
    cluster = ctx.clients.container.cluster()
    pool = cluster.pools.get(upgrade.pool or "")
    if old := [node.name for node in nodes if node.uid in upgrade.old_nodes and node.name in claim.members]:
        return f"operation {upgrade.operation} is done, but {show_list(old)} still has its old driver"
    versions = {
        pool.version if pool else cluster.version,
        *(Version.parse(node.version) for node in nodes if node.name in claim.members),
    }
    if wrong := versions - {Version.of(upgrade.target)}:
        return f"operation {upgrade.operation} is done, but {show_list(wrong)} is still running"
    return claim.trouble


def newcomers(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> list[Node]:
    """The pool's nodes that no run has cordoned yet."""
    others = {
        other.members[name].uid for other in ctx.ledger.read().removing(claim.id).live for name in other.nodes
    }
    return [
        node
        for node in nodes
        if node.cordon is None and node.uid not in others and not was_released(node, claim)
    ]


def operation_wait(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Progress:
    upgrade, now = claim.require_upgrade, ctx.now()
    if upgrade.ended_at is None:
        tally = (
            f": {sum(map(upgrade.is_done_on, nodes))} of {upgrade.size} nodes are done"
            if upgrade.size
            else ""
        )
        return Progress(f"Operation {upgrade.operation} is running{tally}", now + timedelta(days=1))
    until = upgrade.ended_at + ctx.settings.maintenance.verify_timeout
    if len(nodes) < upgrade.size and not upgrade.error and now < until:
        return Progress(f"Only {len(nodes)} of the pool's {upgrade.size} nodes have registered", until)
    return Progress("The operation has ended")


def operation_has_news(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    upgrade, nodes = claim.require_upgrade, pool_nodes(ctx, claim)
    ended = (
        upgrade.operation and not upgrade.ended_at and ctx.clients.container.operation(upgrade.operation).done
    )
    if ended or newcomers(ctx, claim, nodes):
        return Progress("There is news of the upgrade")
    found = turns.look(ctx, claim, nodes)
    if found.can_move or (found.stuck and not was_raised(ctx, turns.alert_key(claim))):
        return Progress("There is news of the nodes that go in turns")
    return operation_wait(ctx, claim, nodes)
