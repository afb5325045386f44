"""The last evidence that a node is well: no new Xid, and a health check that passed."""

import hashlib
import logging
from collections.abc import Mapping

from pitstop.checks.faults import log_lines
from pitstop.checks.site import Site
from pitstop.clients import health_checks
from pitstop.core import recovery
from pitstop.core.claims import Claim
from pitstop.core.marks import NAMESPACE
from pitstop.core.nodes import Node
from pitstop.core.recovery import Standing, State

log = logging.getLogger(__name__)


def standings(site: Site, claim: Claim, nodes: Mapping[str, Node]) -> dict[str, Standing]:
    found = recovery.standings(nodes, claim, site.policy, site.now())
    back = [nodes[name] for name, each in found.items() if each.state is State.BACK]
    back = [node for node in back if not recovery.was_released(node, claim)]
    lines, error = log_lines(site, back, site.now() - site.settings.faults.log_lookback)
    if error:
        log.warning("Judging without Cloud Logging: %s", error)
    for node in back:
        doubt = recovery.relapse(node, claim, lines.get(node.name, []), site.policy) or _health_check(
            site, claim, node
        )
        found[node.name] = doubt or found[node.name]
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
        case None:
            return Standing(State.UNPROVEN, "its health check has not started", check_due=True)
    return Standing(State.UNPROVEN, "its health check is running")
