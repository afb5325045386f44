"""How the members of a claim stand: is each back, with no new Xid and a health check that passed?"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace

from pitstop.clients.kubernetes import health_checks
from pitstop.model.annotations import NAMESPACE
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.text import grouped
from pitstop.rules.batch import recovery
from pitstop.rules.batch.recovery import Standing, State
from pitstop.runtime import inventory, serial_logs
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.claims import Claim, Phase

log = logging.getLogger(__name__)


def start_checks(
    ctx: ClusterContext, claim: Claim, nodes: dict[str, Node], found: dict[str, Standing]
) -> None:
    check = ctx.settings.health_check
    for name, standing in found.items():
        if standing.check_due and check.cron_job:
            job = check_name(claim, nodes[name])
            health_checks.start(ctx.kube.api, check.cron_job, job, name, check.timeout)
            log.info("Started health check %s on %s", job, name)


def standings(ctx: ClusterContext, claim: Claim, nodes: Mapping[str, Node]) -> dict[str, Standing]:
    found = recovery.standings(nodes, claim, ctx.policy, ctx.now())
    found |= {
        name: Standing(State.UNFIT, Code.UNFIT.because(note))
        for name, note in claim.unfit.items()
        if found[name].state is not State.GONE
    }
    back = [nodes[name] for name, each in found.items() if each.state is State.BACK]
    back = [node for node in back if not recovery.was_released(node, claim)]
    vouched = {node.name for node in back if claim.vouched.get(node.name) == node.boot_id}
    starts = [
        node.vm.started_at for node in back if node.vm and node.vm.started_at and claim.checks_a_newcomer
    ]
    # A log that has been read is read again before the release, but may then be out of reach.
    read = serial_logs.read if vouched >= {node.name for node in back} else serial_logs.read_with_proof
    unread = [node for node in back if not (ctx.polling and node.name in vouched)]
    logged = read(ctx, unread, min([claim.times[Phase.QUEUED], *starts]))
    for node in back:
        gap = None if node.name in vouched or not node.cordoned else logged.unknown.get(node.name)
        doubt = recovery.relapse(node, claim, logged.of(node), ctx.policy, ctx.now())
        silent = Standing(State.UNKNOWN, gap) if gap else None
        standing = doubt or _health_check(ctx, claim, node) or silent or found[node.name]
        found[node.name] = replace(standing, log_read=node.name in logged.lines and not (gap or doubt))
    return found


def check_name(claim: Claim, node: Node) -> str:
    """One check for each claim and boot."""
    digest = hashlib.sha256(f"{claim.id} {node.uid} {node.boot_id}".encode()).hexdigest()
    return f"check-{node.name[-40:].strip('-.')}-{digest[:8]}"


def _health_check(ctx: ClusterContext, claim: Claim, node: Node) -> Standing | None:
    if not ctx.settings.health_check.cron_job:
        return None
    name = check_name(claim, node)
    match health_checks.state(ctx.kube.api, name):
        case "Complete":
            return None
        case "Failed":
            return Standing(
                State.UNFIT,
                Code.UNFIT.because(f"its health check failed: `kubectl -n {NAMESPACE} logs job/{name}`"),
            )
        case None if claim.upgrade and not all(pod.system for pod in ctx.kube.pods(node=node.name)):
            return None  # work reached the new node before our cordon did, and holds its GPUs
        case None:
            return Standing(State.UNPROVEN, "its health check has not started", check_due=True)
    return Standing(State.UNPROVEN, "its health check is running")


def look(ctx: ClusterContext, claim: Claim) -> tuple[dict[str, Node], dict[str, Standing]]:
    """A fresh read of the members, and how each stands."""
    nodes = inventory.members(ctx, claim.members)
    return nodes, standings(ctx, claim, nodes)


def awaited(claim: Claim, found: dict[str, Standing], *states: State) -> dict[str, str]:
    """The members in these states, with their notes. Those that were down beforehand are not waited for."""
    return {
        name: each.note
        for name, each in found.items()
        if each.state in states and not claim.members[name].was_down
    }


def unsettled(claim: Claim, found: dict[str, Standing]) -> dict[str, str]:
    return awaited(claim, found, State.AWAY, State.UNPROVEN)


def waiting_for(notes: dict[str, str], claim: Claim) -> Progress:
    return Progress(f"Waiting for {'; '.join(grouped(notes))}", claim.deadline)
