"""One step of a rollout, once it is claimed: host maintenance first, the call to GKE, and the new nodes."""

import logging
from dataclasses import replace
from functools import partial

from pitstop.checks import survey, turns
from pitstop.checks import upgrade as checks
from pitstop.checks.site import ClusterContext, Progress
from pitstop.clients.container import Busy
from pitstop.clients.errors import NotFound, Refused
from pitstop.clients.objects import Json
from pitstop.config.settings import Mode
from pitstop.core import eligibility, screening, upgrade_gates
from pitstop.core.claims import Claim, Member, Phase
from pitstop.core.clusters import Cluster, Operation
from pitstop.core.errors import GaveUp, StandDown
from pitstop.core.gke import Version
from pitstop.core.kinds import OperationType
from pitstop.core.marks import Cordon
from pitstop.core.nodes import Node
from pitstop.core.recovery import State
from pitstop.core.rollouts import SUSPECT
from pitstop.core.text import show_list
from pitstop.steps import cordons, release, trigger
from pitstop.steps.holding import alert_once, amend, announce_action, enter, holding, why_too_late
from pitstop.steps.verify import begin_verifying, start_checks

log = logging.getLogger(__name__)


def maintain_first(ctx: ClusterContext) -> str:
    """The pool is empty anyway, so its pending host maintenance costs no further stop."""
    with holding(ctx, Phase.DRAINED) as claim:
        assert claim.upgrade is not None
        if not claim.reached(Phase.TRIGGERING):
            due = _due(ctx, claim) if claim.upgrade.maintenance_first and not why_too_late(ctx, claim) else {}
            claim = enter(ctx, Phase.TRIGGERING, members=claim.members | due)
        names = [
            name for name in claim.nodes if claim.members[name].event_start or claim.members[name].sub_block
        ]
        if not claim.reached(Phase.TRIGGERED):
            trigger.pull_triggers(ctx, claim, names)
        return (
            f"Started the maintenance of {show_list(names, 20)}"
            if names
            else "No host maintenance is done first"
        )


def await_maintenance(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Over already")
        progress = checks.maintenance_is_over(ctx)
        if progress.done:  # what is left of its time is for waiting out a busy cluster
            amend(ctx, lambda each: each.replace(deadline=ctx.now() + ctx.policy.drain_timeout))
        elif ctx.now() >= claim.deadline:
            raise GaveUp(f"Out of time. {progress.note}")
        return progress


def start_upgrade(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.CLAIMED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Started or called off already")
        upgrade, container = claim.upgrade, ctx.clients.container
        assert upgrade is not None
        cluster, operations = container.cluster(), container.operations()
        own = [
            each
            for each in operations
            if (each.type, each.pool) == ("UPGRADE_NODES" if upgrade.pool else "UPGRADE_MASTER", upgrade.pool)
        ]
        if upgrade.earlier is not None and (
            found := next((each for each in own if each.name not in upgrade.earlier), None)
        ):
            return _started(ctx, claim, found.name)
        if reason := _why_not_now(ctx, claim):
            return _call_off(ctx, reason)
        if running := [each for each in operations if not each.done]:
            return _busy(ctx, claim, f"GKE is busy with {show_list(running)}")
        return _send(ctx, claim, cluster, own)


def await_operation(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.UPGRADING) as claim:
        assert claim.upgrade is not None
        if claim.reached(Phase.VERIFYING) or claim.upgrade.operation is None:
            return Progress("There is no operation to wait for")
        if (
            claim.upgrade.ended_at is None
            and (operation := ctx.clients.container.operation(claim.upgrade.operation)).done
        ):
            claim = _note(ctx, ended_at=ctx.now(), error=operation.error)
        nodes = checks.pool_nodes(ctx, claim)
        claim = _cordon_newcomers(ctx, claim, nodes)
        if claim.staying:
            _take_turns(ctx, claim)
        if not (progress := checks.operation_wait(ctx, claim, nodes)).done:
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
    found = turns.look(ctx, claim, checks.pool_nodes(ctx, claim))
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


def _due(ctx: ClusterContext, claim: Claim) -> dict[str, Member]:
    fleet, policy, now = survey.survey(ctx.clients, ctx.policy), ctx.policy, ctx.now()
    domains, due = eligibility.domains(fleet, policy), {}
    drained = set(claim.nodes) - {pod.node for pod in fleet.pods if pod.uid in claim.staying}
    for node in filter(None, (claim.same_node(name, fleet.nodes.get(name)) for name in sorted(drained))):
        if domain := eligibility.domain_of(node, policy):
            rack = domains.get(domain, [])
            goes = (
                {each.name for each in rack} <= drained
                and node in rack
                and not screening.why_not_sub_block(fleet, rack, policy, now)
            )
        else:
            goes = not (
                policy.by_sub_block(node)
                or node.unhealthy_reason
                or eligibility.why_not_startable(node, policy, now)
            )
        if goes:
            due[node.name] = Member.of(node, OperationType.MAINTENANCE, None, by_sub_block=bool(domain))
    return due


def _why_not_now(ctx: ClusterContext, claim: Claim) -> str | None:
    """The last look before the call."""
    if ctx.mode(OperationType.UPGRADE) is Mode.DRY_RUN:
        return ctx.why_stopped()
    try:
        case = checks.situation(ctx, checks.own_rollout(ctx))
    except StandDown:
        return "its rollout was ended"
    if case.now >= case.rollout.expires:
        return "its approval has lapsed"
    if not claim.stopped and not claim.calls and not any(each.event_start for each in claim.members.values()):
        reason = why_too_late(ctx, claim)  # nothing has been stopped for it, so the window still counts
        if reason:
            return reason
    if not case.steps or str(case.step.before) != (claim.upgrade and claim.upgrade.before):
        return "somebody else has upgraded it meanwhile"
    if reason := upgrade_gates.closed_by_freeze(replace(case, steps=case.steps[:1])):
        return reason
    return _why_not_drained(ctx, claim)


def _why_not_drained(ctx: ClusterContext, claim: Claim) -> str | None:
    for node in checks.pool_nodes(ctx, claim):
        reason = None
        if node.name in claim.nodes:
            reason = trigger.why_unsafe(ctx, claim, node, ignoring=claim.staying)
        elif node.ready and (not node.cordoned or ctx.kube.pods(node=node.name)):
            reason = "it is in the pool, and has not been drained"
        if reason:
            return f"{node.name}: {reason}"
    return None


def _send(ctx: ClusterContext, claim: Claim, cluster: Cluster, own: list[Operation]) -> Progress:
    upgrade = claim.upgrade
    assert upgrade is not None
    pool = cluster.pools[upgrade.pool] if upgrade.pool else None
    if upgrade.earlier is None:
        _note(ctx, earlier=tuple(each.name for each in own), etag=pool.etag if pool else "")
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
    claim = _note(ctx, sent=True)
    assert claim.upgrade is not None
    try:
        operation = ctx.clients.container.upgrade(
            pool, upgrade.target, claim.upgrade.etag, rollback=upgrade.rollback
        )
    except Busy as error:
        return _busy(ctx, claim, str(error))
    except (Refused, NotFound) as error:
        refusal = f"GKE refused: {error}"
        amend(ctx, lambda each: each.replace(trouble=refusal))
        return _call_off(ctx, refusal)
    return _started(ctx, claim, operation)


def _started(ctx: ClusterContext, claim: Claim, operation: str) -> Progress:
    claim = _note(ctx, sent=True, operation=operation)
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
    _note(ctx, sent=False, called_off=reason)
    begin_verifying(ctx)
    return Progress(f"No upgrade is started: {reason}")


def _note(ctx: ClusterContext, **changes: object) -> Claim:
    return amend(ctx, lambda claim: claim.replace(upgrade=claim.upgrade and claim.upgrade.replace(**changes)))


def _cordon_newcomers(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Claim:
    """An upgraded node is a new VM, with none of our marks. It has to prove itself like any other."""
    new = checks.newcomers(ctx, claim, nodes)
    members = {
        node.name: Member.of(node, OperationType.UPGRADE, None, by_sub_block=False).replace(
            was_down=False, xids=()
        )
        for node in new
    }
    claim = amend(ctx, lambda each: each.replace(members=each.members | members, dropped={}))
    for node in new:
        cordons.change(ctx.kube, node.name, partial(_cordoning, ctx, claim, node))
        log.info("Cordoned the new node %s, which runs %s", node.name, node.version)
    return claim


def _cordoning(ctx: ClusterContext, claim: Claim, seen: Node, node: Node) -> Json | None:
    assert claim.upgrade is not None
    if seen.vm and seen.vm.host in claim.upgrade.suspect_hosts and claim.same_node(node.name, node):
        cordon = Cordon(claim=claim.id, our_cordon=False).annotation()
        return cordons.quarantining(node, claim.id, SUSPECT, ctx.now(), cordon)
    return cordons.cordoning(claim, ctx.now(), node)


def _trouble(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> str | None:
    upgrade = claim.upgrade
    assert upgrade is not None
    if upgrade.error:
        return f"operation {upgrade.operation} failed: {upgrade.error}"
    if len(nodes) < upgrade.size:
        return f"only {len(nodes)} of the pool's {upgrade.size} nodes came back"
    cluster = ctx.clients.container.cluster()
    pool = cluster.pools.get(upgrade.pool or "")
    versions = {
        pool.version if pool else cluster.version,
        *(Version.parse(node.version) for node in nodes if node.name in claim.members),
    }
    if wrong := versions - {Version.of(upgrade.target)}:
        return f"operation {upgrade.operation} is done, but {show_list(wrong)} is still running"
    return claim.trouble
