"""The last evidence that a node is well: no new Xid, and a health check that passed."""

import hashlib
import logging
from collections.abc import Mapping

from pitstop.checks.faults import log_lines
from pitstop.checks.site import Site
from pitstop.clients import health_checks
from pitstop.clients.errors import Unavailable
from pitstop.core import recovery
from pitstop.core.claims import Claim, Phase
from pitstop.core.marks import NAMESPACE
from pitstop.core.nodes import Node
from pitstop.core.recovery import Standing, State

log = logging.getLogger(__name__)


def standings(site: Site, claim: Claim, nodes: Mapping[str, Node]) -> dict[str, Standing]:
    found = recovery.standings(nodes, claim, site.policy, site.now())
    found |= {
        name: Standing(State.UNFIT, note)
        for name, note in claim.unfit.items()
        if found[name].state is not State.GONE
    }
    back = [nodes[name] for name, each in found.items() if each.state is State.BACK]
    back = [node for node in back if not recovery.was_released(node, claim)]
    lines, error = log_lines(site, back, claim.times[Phase.QUEUED])
    silent = (
        Standing(State.UNPROVEN, f"its log cannot be read: {error}")
        if isinstance(error, Unavailable)
        else None
    )
    if error and not silent:
        log.warning("Judging without Cloud Logging: %s", error)
    for node in back:
        doubt = recovery.relapse(node, claim, lines.get(node.name, []), site.policy)
        found[node.name] = doubt or silent or _health_check(site, claim, node) or found[node.name]
    return found


def check_name(claim: Claim, node: Node) -> str:
    """One check for each claim and boot."""
    digest = hashlib.sha256(f"{claim.id} {node.uid} {node.boot_id}".encode()).hexdigest()
    return f"check-{node.name[-40:].strip('-.')}-{digest[:8]}"


def _health_check(site: Site, claim: Claim, node: Node) -> Standing | None:
    if not site.settings.health_check.cron_job:
        return None
    name = check_name(claim, node)
    match health_checks.state(site.kube.api, name):
        case "Complete":
            return None
        case "Failed":
            return Standing(State.UNFIT, f"its health check failed: `kubectl -n {NAMESPACE} logs job/{name}`")
        case None if claim.upgrade and site.kube.pods(node=node.name):
            return None  # work reached the new node before our cordon did, and holds its GPUs
        case None:
            return Standing(State.UNPROVEN, "its health check has not started", check_due=True)
    return Standing(State.UNPROVEN, "its health check is running")
