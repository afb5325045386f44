"""One step of a rollout, once it is claimed: host maintenance first, the call to GKE, and the new nodes."""

import logging
from dataclasses import replace
from functools import partial

from pitstop.checks import survey, turns
from pitstop.checks import upgrade as checks
from pitstop.checks.site import Progress, Site
from pitstop.clients.container import Busy
from pitstop.clients.errors import NotFound, Refused
from pitstop.clients.objects import Json
from pitstop.config.settings import Mode
from pitstop.core import eligibility, screening, upgrade_gates
from pitstop.core.claims import Claim, Member, Phase
from pitstop.core.clusters import Cluster, Operation
from pitstop.core.errors import GaveUp, StandDown
from pitstop.core.gke import Version
from pitstop.core.kinds import Kind
from pitstop.core.marks import Fence
from pitstop.core.nodes import Node
from pitstop.core.recovery import State
from pitstop.core.rollouts import SUSPECT
from pitstop.core.text import show_list
from pitstop.steps import cordons, release, trigger
from pitstop.steps.holding import alert_once, amend, announce_action, enter, holding, why_too_late
from pitstop.steps.verify import begin_verifying, start_checks

log = logging.getLogger(__name__)


def maintain_first(site: Site) -> str:
    """The pool is empty anyway, so its pending host maintenance costs no further stop."""
    with holding(site, Phase.DRAINED) as claim:
        assert claim.upgrade is not None
        if not claim.reached(Phase.TRIGGERING):
            due = (
                _due(site, claim) if claim.upgrade.maintenance_first and not why_too_late(site, claim) else {}
            )
            claim = enter(site, Phase.TRIGGERING, members=claim.members | due)
        names = [
            name for name in claim.nodes if claim.members[name].event_start or claim.members[name].sub_block
        ]
        if not claim.reached(Phase.TRIGGERED):
            trigger.pull_triggers(site, claim, names)
        return (
            f"Started the maintenance of {show_list(names, 20)}"
            if names
            else "No host maintenance is done first"
        )


def await_maintenance(site: Site) -> Progress:
    with holding(site, Phase.TRIGGERED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Over already")
        progress = checks.maintenance_is_over(site)
        if progress.done:  # what is left of its time is for waiting out a busy cluster
            amend(site, lambda each: each.but(deadline=site.now() + site.policy.drain_timeout))
        elif site.now() >= claim.deadline:
            raise GaveUp(f"Out of time. {progress.note}")
        return progress


def start_upgrade(site: Site) -> Progress:
    with holding(site, Phase.CLAIMED) as claim:
        if claim.reached(Phase.UPGRADING):
            return Progress("Started or called off already")
        upgrade, container = claim.upgrade, site.links.container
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
            return _started(site, claim, found.name)
        if reason := _why_not_now(site, claim):
            return _call_off(site, reason)
        if running := [each for each in operations if not each.done]:
            return _busy(site, claim, f"GKE is busy with {show_list(running)}")
        return _send(site, claim, cluster, own)


def await_operation(site: Site) -> Progress:
    with holding(site, Phase.UPGRADING) as claim:
        assert claim.upgrade is not None
        if claim.reached(Phase.VERIFYING) or claim.upgrade.operation is None:
            return Progress("There is no operation to wait for")
        if (
            claim.upgrade.ended_at is None
            and (operation := site.links.container.operation(claim.upgrade.operation)).done
        ):
            claim = _note(site, ended_at=site.now(), error=operation.error)
        nodes = checks.pool_nodes(site, claim)
        claim = _fence_newcomers(site, claim, nodes)
        if claim.staying:
            _take_turns(site, claim)
        if not (progress := checks.operation_wait(site, claim, nodes)).done:
            return progress
        members = {
            node.name: claim.members[node.name]
            for node in nodes
            if node.name in claim.members and claim.same_node(node.name, node)
        }
        trouble = _trouble(site, claim, nodes)
        enter(
            site, Phase.VERIFYING, site.now() + site.settings.time_to_verify, members=members, trouble=trouble
        )
        return Progress(trouble or f"GKE has taken {claim.upgrade}")


def _take_turns(site: Site, claim: Claim) -> None:
    found = turns.look(site, claim, checks.pool_nodes(site, claim))
    start_checks(site, claim, found.upgraded, found.found)
    if back := {name: each for name, each in found.found.items() if each.state is State.BACK}:
        release.free(site, claim, back)
        log.info("Released %s, so that the next replica can go", show_list(back))
    elif found.stuck and claim.upgrade:
        message = (
            f"The upgrade of {claim.upgrade} has not moved for half an hour, and {show_list(found.waiting)} "
            "has yet to be evicted. After an hour GKE evicts it in spite of its PodDisruptionBudget. Make "
            f"room for its replicas, or run `gcloud container operations cancel {claim.upgrade.operation}`. "
            f"Run: {claim.holder}"
        )
        alert_once(site, turns.alert_key(claim), None, "UpgradeBlocked", message)


def _due(site: Site, claim: Claim) -> dict[str, Member]:
    fleet, policy, now = survey.survey(site.links, site.policy), site.policy, site.now()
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
                policy.by_sub_block(node) or node.ailment or eligibility.why_not_startable(node, policy, now)
            )
        if goes:
            due[node.name] = Member.of(node, Kind.MAINTENANCE, None, by_sub_block=bool(domain))
    return due


def _why_not_now(site: Site, claim: Claim) -> str | None:
    """The last look before the call."""
    if site.mode(Kind.UPGRADE) is Mode.DRY_RUN:
        return site.why_stopped()
    try:
        case = checks.situation(site, checks.own_rollout(site))
    except StandDown:
        return "its rollout was ended"
    if case.now >= case.rollout.expires:
        return "its approval has lapsed"
    if not claim.stopped and not claim.calls and not any(each.event_start for each in claim.members.values()):
        reason = why_too_late(site, claim)  # nothing has been stopped for it, so the window still counts
        if reason:
            return reason
    if not case.steps or str(case.step.before) != (claim.upgrade and claim.upgrade.before):
        return "somebody else has upgraded it meanwhile"
    if reason := upgrade_gates.closed_by_freeze(replace(case, steps=case.steps[:1])):
        return reason
    return _why_not_drained(site, claim)


def _why_not_drained(site: Site, claim: Claim) -> str | None:
    for node in checks.pool_nodes(site, claim):
        reason = None
        if node.name in claim.nodes:
            reason = trigger.why_unsafe(site, claim, node, but=claim.staying)
        elif node.ready and (not node.cordoned or site.kube.pods(node=node.name)):
            reason = "it is in the pool, and has not been drained"
        if reason:
            return f"{node.name}: {reason}"
    return None


def _send(site: Site, claim: Claim, cluster: Cluster, own: list[Operation]) -> Progress:
    upgrade = claim.upgrade
    assert upgrade is not None
    pool = cluster.pools[upgrade.pool] if upgrade.pool else None
    if upgrade.earlier is None:
        _note(site, earlier=tuple(each.name for each in own), etag=pool.etag if pool else "")
        site.upgrades.update(
            lambda book: book.but(
                proved={name: each for name, each in book.proved.items() if name != upgrade.pool}
            )
        )
        if pool and not upgrade.rollback and pool.version < Version.of(upgrade.target):
            site.upgrades.update(
                lambda book: book.but(versions_before=book.versions_before | {pool.name: upgrade.before})
            )
    claim = _note(site, sent=True)
    assert claim.upgrade is not None
    try:
        operation = site.links.container.upgrade(
            pool, upgrade.target, claim.upgrade.etag, rollback=upgrade.rollback
        )
    except Busy as error:
        return _busy(site, claim, str(error))
    except (Refused, NotFound) as error:
        refusal = f"GKE refused: {error}"
        amend(site, lambda each: each.but(trouble=refusal))
        return _call_off(site, refusal)
    return _started(site, claim, operation)


def _started(site: Site, claim: Claim, operation: str) -> Progress:
    claim = _note(site, sent=True, operation=operation)
    announce_action(
        site, [None], "UpgradeStarted", f"GKE is taking {claim.upgrade}: operation {operation}", once=True
    )
    enter(site, Phase.UPGRADING, site.now() + site.settings.maintenance.restart_timeout)
    return Progress(f"GKE is taking {claim.upgrade}: operation {operation}")


def _busy(site: Site, claim: Claim, note: str) -> Progress:
    return (
        Progress(f"Waiting: {note}", claim.deadline) if site.now() < claim.deadline else _call_off(site, note)
    )


def _call_off(site: Site, reason: str) -> Progress:
    """On to the verification, which any node that had host maintenance still needs."""
    _note(site, sent=False, called_off=reason)
    begin_verifying(site)
    return Progress(f"No upgrade is started: {reason}")


def _note(site: Site, **changes: object) -> Claim:
    return amend(site, lambda claim: claim.but(upgrade=claim.upgrade and claim.upgrade.but(**changes)))


def _fence_newcomers(site: Site, claim: Claim, nodes: list[Node]) -> Claim:
    """An upgraded node is a new VM, with none of our marks. It has to prove itself like any other."""
    new = checks.newcomers(site, claim, nodes)
    members = {
        node.name: Member.of(node, Kind.UPGRADE, None, by_sub_block=False).but(was_down=False, xids=())
        for node in new
    }
    claim = amend(site, lambda each: each.but(members=each.members | members, dropped={}))
    for node in new:
        cordons.change(site.kube, node.name, partial(_fencing, site, claim, node))
        log.info("Cordoned the new node %s, which runs %s", node.name, node.version)
    return claim


def _fencing(site: Site, claim: Claim, seen: Node, node: Node) -> Json | None:
    assert claim.upgrade is not None
    if seen.vm and seen.vm.host in claim.upgrade.suspect_hosts and claim.same_node(node.name, node):
        fence = Fence(claim=claim.id, our_cordon=False).annotation()
        return cordons.quarantining(node, claim.id, SUSPECT, site.now(), fence)
    return cordons.fencing(claim, site.now(), node)


def _trouble(site: Site, claim: Claim, nodes: list[Node]) -> str | None:
    upgrade = claim.upgrade
    assert upgrade is not None
    if upgrade.error:
        return f"operation {upgrade.operation} failed: {upgrade.error}"
    if len(nodes) < upgrade.size:
        return f"only {len(nodes)} of the pool's {upgrade.size} nodes came back"
    cluster = site.links.container.cluster()
    pool = cluster.pools.get(upgrade.pool or "")
    versions = {
        pool.version if pool else cluster.version,
        *(Version.parse(node.version) for node in nodes if node.name in claim.members),
    }
    if wrong := versions - {Version.of(upgrade.target)}:
        return f"operation {upgrade.operation} is done, but {show_list(wrong)} is still running"
    return claim.trouble
