"""The questions of an upgrade run: are its gates open, has GKE finished, is the canary well?"""

from datetime import timedelta

from pitstop.checks import gate, survey, turns
from pitstop.checks.batch import awaited, waiting_for
from pitstop.checks.site import ClusterContext, Progress
from pitstop.core import orders, recovery, rollouts, upgrade_gates
from pitstop.core.claims import Claim
from pitstop.core.errors import StandDown
from pitstop.core.nodes import Node
from pitstop.core.recovery import State, was_released
from pitstop.core.rollouts import Rollout
from pitstop.core.text import grouped
from pitstop.core.upgrade_gates import Situation


def own_rollout(ctx: ClusterContext) -> Rollout:
    rollout = ctx.upgrades.read().rollout
    if rollout is None or rollout.holder != ctx.run.ref or rollout.ended:
        raise StandDown("This run leads no rollout that is under way.")
    return rollout


def situation(ctx: ClusterContext, rollout: Rollout) -> Situation:
    """Its `steps` may be empty, which the caller must look at first."""
    container, policy, now = ctx.clients.container, ctx.planning_policy(), ctx.now()
    cluster, state = container.cluster(), ctx.upgrades.read()
    fleet = survey.survey(ctx.clients, ctx.policy)
    overridden = rollout.origin.window_overridden
    return Situation(
        rollout=rollout,
        steps=rollouts.steps_left(rollout, cluster, fleet, policy, now),
        state=state,
        cluster=cluster,
        offer=container.offer(cluster.channel),
        operations=container.operations(),
        wants=gate.freezes_and_holds(ctx, state, fleet),
        bad_versions=ctx.upgrade_rules.bad_for(rollout.version),
        fleet=fleet,
        ledger=ctx.ledger.read(),
        policy=policy,
        window=orders.window_from(now, policy) if overridden else policy.calendar.window_at(now),
        now=now,
        reads_logs=ctx.live_settings.faults.logs,
    )


def has_step(case: Situation) -> bool:
    return bool(case.steps) and not rollouts.must_soak(case.state, case.rollout, case.steps)


def gates_wait(case: Situation) -> Progress:
    """Done if the gates are open, or if waiting will not open them."""
    rollout = case.rollout
    closed = [each for each in upgrade_gates.judge(case) if each.closed] if has_step(case) else []
    if not all(each.passes for each in closed) or case.now >= rollout.expires:
        return Progress("The gates will not open")
    if closed:
        return Progress(f"Waiting. {'; '.join(map(str, closed))}", rollout.expires)
    if rollout.not_before and case.now < rollout.not_before:
        return Progress(
            f"The last try stood down, so the next is at {case.policy.local(rollout.not_before)}",
            rollout.expires,
        )
    return Progress("The gates are open")


def gates_can_move(ctx: ClusterContext) -> Progress:
    try:
        return gates_wait(situation(ctx, own_rollout(ctx)))
    except StandDown as reason:
        return Progress(str(reason))


def maintenance_is_over(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    found = recovery.standings(survey.members(ctx, claim.members), claim, ctx.policy, ctx.now())
    away = {} if claim.awaits_gke else awaited(claim, found, State.AWAY)
    return waiting_for(away, claim) if away else Progress("No host maintenance is under way")


def gke_is_free(ctx: ClusterContext) -> Progress:
    progress = gate.cluster_is_free(ctx)
    return progress if progress.done else Progress(progress.note, ctx.claim().deadline)


def pool_nodes(ctx: ClusterContext, claim: Claim) -> list[Node]:
    """A fresh read of the drained pool. It is claimed by name, as all its nodes are replaced."""
    assert claim.upgrade is not None
    if claim.upgrade.pool is None or not claim.upgrade.size:
        return []
    return rollouts.nodes_of(survey.read_nodes(ctx.clients, ctx.policy), claim.upgrade.pool)


def newcomers(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> list[Node]:
    """The pool's nodes that no run has fenced yet."""
    others = {
        other.members[name].uid for other in ctx.ledger.read().removing(claim.id).live for name in other.nodes
    }
    return [
        node
        for node in nodes
        if node.cordon is None and node.uid not in others and not was_released(node, claim)
    ]


def operation_wait(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Progress:
    upgrade, now = claim.upgrade, ctx.now()
    assert upgrade is not None
    if upgrade.ended_at is None:
        new = sum(node.version.removeprefix("v").startswith(upgrade.target) for node in nodes)
        tally = f": {new} of {upgrade.size} nodes run {upgrade.target}" if upgrade.size else ""
        return Progress(f"Operation {upgrade.operation} is running{tally}", now + timedelta(days=1))
    until = upgrade.ended_at + ctx.settings.maintenance.verify_timeout
    if len(nodes) < upgrade.size and not upgrade.error and now < until:
        return Progress(f"Only {len(nodes)} of the pool's {upgrade.size} nodes have registered", until)
    return Progress("The operation has ended")


def operation_has_news(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    upgrade, nodes = claim.upgrade, pool_nodes(ctx, claim)
    assert upgrade is not None
    ended = (
        upgrade.operation and not upgrade.ended_at and ctx.clients.container.operation(upgrade.operation).done
    )
    if ended or newcomers(ctx, claim, nodes):
        return Progress("There is news of the upgrade")
    found = turns.look(ctx, claim, nodes)
    if found.can_move or (found.stuck and turns.alert_key(claim) not in ctx.history.read().notices):
        return Progress("There is news of the nodes that go in turns")
    return operation_wait(ctx, claim, nodes)


def unwell_in_canary(ctx: ClusterContext, rollout: Rollout) -> dict[str, str]:
    ledger = ctx.ledger.read()
    serviced = {name for claim in ledger.live if not claim.fault for name in claim.nodes}
    found = {}
    for node in rollouts.nodes_of(survey.read_nodes(ctx.clients, ctx.policy), rollout.canary or ""):
        claim = ledger.faulty.get(node.name)
        reason = (node.quarantine.reason if node.quarantine and node.quarantined else None) or (
            claim and claim.batch.reason
        )
        if not (node.name in serviced or (node.event and node.event.ongoing)):
            reason = reason or node.unhealthy_reason
        if reason and node.name not in rollout.soak_ignores:
            found[node.name] = reason
    return found


def soak_can_move(ctx: ClusterContext) -> Progress:
    try:
        rollout = own_rollout(ctx)
    except StandDown as reason:
        return Progress(str(reason))
    if unwell := unwell_in_canary(ctx, rollout):
        return Progress("; ".join(grouped(unwell)))
    if rollout.soak_until and ctx.now() < rollout.soak_until:
        return Progress(
            f"Pool {rollout.canary} soaks until {ctx.policy.local(rollout.soak_until)}", rollout.soak_until
        )
    return Progress("The soak is over")
