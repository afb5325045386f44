"""One step of a rollout, once it is claimed: host maintenance first, and then the call to GKE."""

from dataclasses import replace

from pitstop.batch import slices, trigger
from pitstop.batch.health import awaited, waiting_for
from pitstop.batch.ownership import amend, enter, owning, why_too_late
from pitstop.batch.verify import begin_verifying
from pitstop.clients.errors import NotFound, Refused
from pitstop.clients.google.container import Busy
from pitstop.model.clusters import Cluster, ClusterOperation
from pitstop.model.errors import GaveUp, StandDown
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import show_list
from pitstop.model.versions import Version
from pitstop.rules.batch import recovery
from pitstop.rules.batch.recovery import State
from pitstop.rules.planning import domains, eligibility
from pitstop.rules.upgrades import gates
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim, Member, Phase
from pitstop.state.operation_types import Mode, OperationType
from pitstop.upgrades import rollout_state
from pitstop.upgrades.rollout_state import note_in_upgrade


def maintain_first(ctx: ClusterContext) -> str:
    """Starts the pool's pending host maintenance if the form asked for that, so that its jobs stop once."""
    with owning(ctx, Phase.DRAINED) as claim:
        if not claim.reached(Phase.TRIGGERING):
            due = (
                _due(ctx, claim)
                if claim.require_upgrade.maintenance_first and not why_too_late(ctx, claim)
                else {}
            )
            claim = enter(ctx, Phase.TRIGGERING, members=claim.members | due)
        claim = slices.follow(ctx, claim)
        names = [name for name in claim.nodes if claim.members[name].event_start or claim.target_of(name)]
        if not claim.reached(Phase.TRIGGERED):
            trigger.pull_triggers(ctx, claim, names)
        return (
            f"Started the maintenance of {show_list(names, 20)}"
            if names
            else "No host maintenance is done first"
        )


def await_maintenance(ctx: ClusterContext) -> Progress:
    """Waits until any host maintenance that this run started is over."""
    with owning(ctx, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Over already")
        progress = _maintenance_is_over(ctx)
        if progress.done:  # what is left of its time is for waiting out a busy cluster
            amend(ctx, lambda each: each.replace(deadline=ctx.now() + ctx.policy.drain_timeout))
        elif ctx.now() >= claim.deadline:
            raise GaveUp(Code.OUT_OF_TIME.because(f"Out of time. {progress.note}"))
        return progress


def start_upgrade(ctx: ClusterContext) -> Progress:
    """Looks once more at freezes, the approval and the drain, and asks GKE for the upgrade, at most once."""
    with owning(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Started or called off already")
        upgrade, container = claim.require_upgrade, ctx.clients.container
        cluster, operations = container.cluster(), container.operations()
        exclusions = ctx.upgrades.read().pool_updates
        own = [
            each
            for each in operations
            if (each.type, each.pool) == ("UPGRADE_NODES" if upgrade.pool else "UPGRADE_MASTER", upgrade.pool)
            if each.name not in exclusions
        ]
        if upgrade.earlier is not None and (
            found := next((each for each in own if each.name not in upgrade.earlier), None)
        ):
            return _started(ctx, claim, found.name)
        if reason := _why_not_now(ctx, claim):
            return _call_off(ctx, str(reason))
        if running := [each for each in operations if not each.done]:
            return _busy(ctx, claim, f"GKE is busy with {show_list(running)}")
        return _send(ctx, claim, cluster, own)


def _due(ctx: ClusterContext, claim: Claim) -> dict[str, Member]:
    fleet = inventory.read_all(ctx)
    policy = ctx.policy
    now = ctx.now()
    together, due = domains.of_maintenance(fleet, policy), {}
    drained = set(claim.nodes) - {pod.node for pod in fleet.pods if pod.uid in claim.staying}
    for node in filter(None, (claim.same_node(name, fleet.nodes.get(name)) for name in sorted(drained))):
        if rack := together.get(node.name):
            goes = (
                {each.name for each in rack} <= drained
                and not any(each.event and each.event.ongoing and each.ready for each in rack)
                and not all(eligibility.why_not_startable(each, policy, now) for each in rack)
                and not domains.refusal(fleet, rack, policy, now)
            )
        else:
            goes = not (
                policy.by_sub_block(node)
                or node.unhealthy_reason
                or eligibility.why_not_startable(node, policy, now)
            )
        if goes:
            due[node.name] = Member.of(
                node, OperationType.MAINTENANCE, None, by_sub_block=policy.by_sub_block(node)
            )
    return due


def _why_not_now(ctx: ClusterContext, claim: Claim) -> str | Reason | None:
    """The last look before the call."""
    if ctx.mode(OperationType.UPGRADE, claim) is Mode.DRY_RUN:
        return ctx.why_stopped()
    try:
        case = rollout_state.situation(ctx, rollout_state.own_rollout(ctx))
    except StandDown:
        return "its rollout was ended"
    if case.now >= case.rollout.expires:
        return "its approval has lapsed"
    if not claim.stopped and not claim.calls and not any(each.event_start for each in claim.members.values()):
        reason = why_too_late(ctx, claim)  # nothing has been stopped for it, so the window still counts
        if reason:
            return reason
    upgrade = claim.require_upgrade
    own = [
        each for each in case.steps if (each.pool_name, str(each.before)) == (upgrade.pool, upgrade.before)
    ]
    if not own:
        return "somebody else has upgraded it meanwhile"
    return gates.closed_by_freeze(replace(case, steps=own)) or _why_not_drained(ctx, claim)


def _why_not_drained(ctx: ClusterContext, claim: Claim) -> Reason | None:
    for node in rollout_state.pool_nodes(ctx, claim):
        reason = None
        if node.name in claim.nodes:
            reason = trigger.why_unsafe(ctx, claim, node, ignoring=claim.staying)
        elif node.ready and (not node.cordoned or ctx.kube.pods(node=node.name)):
            reason = Code.NOT_DRAINED.because("it is in the pool, and has not been drained")
        if reason:
            return Reason(f"{node.name}: {reason}")
    return None


def _send(ctx: ClusterContext, claim: Claim, cluster: Cluster, own: list[ClusterOperation]) -> Progress:
    upgrade = claim.require_upgrade
    pool = cluster.pools[upgrade.pool] if upgrade.pool else None
    if upgrade.earlier is None:
        old = _yet_to_recreate(ctx, claim) if upgrade.before == upgrade.target else ()
        earlier = tuple(each.name for each in own)
        note_in_upgrade(ctx, earlier=earlier, etag=pool.etag if pool else "", old_nodes=old)
        ctx.upgrades.update(
            lambda state: state.replace(
                proved={name: each for name, each in state.proved.items() if name != upgrade.pool}
            )
        )
        if pool and not upgrade.rollback and pool.version < Version.of(upgrade.target):
            ctx.upgrades.update(
                lambda state: state.replace(
                    versions_before=state.versions_before | {pool.name: upgrade.before}
                )
            )
    claim = note_in_upgrade(ctx, sent=True)
    container, etag = ctx.clients.container, claim.require_upgrade.etag
    try:
        if pool and upgrade.driver:
            operation = container.change_driver(pool, upgrade.driver, etag)
        else:
            operation = container.upgrade(pool, upgrade.target, etag, rollback=upgrade.rollback)
    except Busy as error:
        return _busy(ctx, claim, str(error))
    except (Refused, NotFound) as error:
        refusal = f"GKE refused: {error}"
        amend(ctx, lambda each: each.replace(trouble=refusal))
        return _call_off(ctx, refusal)
    return _started(ctx, claim, operation)


def _yet_to_recreate(ctx: ClusterContext, claim: Claim) -> tuple[str, ...]:
    """The UIDs of the pool's nodes, less those to which an earlier try has given the new driver.

    It is for a change that leaves the version as it is, and that no node shows.
    """
    upgrade, uids = claim.require_upgrade, [node.uid for node in rollout_state.pool_nodes(ctx, claim)]
    earlier = (each.claim.upgrade for each in reversed(ctx.history.read().outcomes))
    last = next((each for each in earlier if each and each.pool == upgrade.pool and each.sent), None)
    retries = last is not None and last.error and last.driver and last.driver == upgrade.driver
    return tuple(uid for uid in uids if not (last and retries) or uid in last.old_nodes)


def _started(ctx: ClusterContext, claim: Claim, operation: str) -> Progress:
    claim = note_in_upgrade(ctx, sent=True, operation=operation)
    announce_action(
        ctx, [None], "UpgradeStarted", f"GKE is taking {claim.upgrade}: operation {operation}", once=True
    )
    enter(ctx, Phase.UPGRADING, ctx.now() + ctx.settings.maintenance.restart_timeout)
    return Progress(f"GKE is taking {claim.upgrade}: operation {operation}")


def _busy(ctx: ClusterContext, claim: Claim, note: str) -> Progress:
    return (
        Progress(f"Waiting: {note}", claim.deadline) if ctx.now() < claim.deadline else _call_off(ctx, note)
    )


def _call_off(ctx: ClusterContext, reason: str) -> Progress:
    """On to the verification, which any node that had host maintenance still needs."""
    note_in_upgrade(ctx, sent=False, called_off=reason)
    begin_verifying(ctx)
    return Progress(f"No upgrade is started: {reason}")


def _maintenance_is_over(ctx: ClusterContext) -> Progress:
    claim = slices.follow(ctx, ctx.claim())
    found = recovery.member_statuses(inventory.members(ctx, claim.members), claim, ctx.policy, ctx.now())
    away = {} if claim.awaits_gke else awaited(claim, found, State.AWAY)
    return waiting_for(away, claim) if away else Progress("No host maintenance is under way")
