"""When a PodDisruptionBudget has held an upgrade up for so long that GKE will soon evict by force."""

from collections.abc import Collection
from datetime import datetime

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.drain import stopping
from pitstop.state.claims import Claim, Phase, Stall, Upgrade


def drains(upgrade: Upgrade, nodes: Collection[Node], now: datetime) -> dict[str, datetime]:
    """In a pool that GKE drains by itself, its cordon shows which nodes it has begun."""
    if upgrade.size:
        return {}
    return {node.name: upgrade.drains.get(node.name, now) for node in nodes if node.cordoned}


def overdue(claim: Claim, nodes: Collection[Node], now: datetime) -> set[str]:
    """The nodes that GKE may have been draining for half of the time that it allows.

    Under Pitstop's cordon that can be any old node, since the last new one became Ready.
    """
    upgrade = claim.require_upgrade
    began = upgrade.drains
    if claim.staying:
        ready = (node.ready_since for node in nodes if upgrade.is_done_on(node))
        last_progress = max([claim.times[Phase.UPGRADING], *filter(None, ready)])
        began = {node.name: last_progress for node in nodes if not upgrade.is_done_on(node)}
    return {name for name, since in began.items() if now >= since + upgrade.pdb_timeout / 2}


def stall(fleet: Fleet, names: Collection[str]) -> Stall | None:
    """`names` are the overdue nodes."""
    pods = [pod for pod in fleet.pods if pod.node in names]
    refusals = (stopping.eviction_refusal(fleet, pod) for pod in pods if not pod.ends_by)
    if reason := next(filter(None, refusals), None):
        return Stall(reason=reason.text, empty_nodes=tuple(sorted(set(names) - {pod.node for pod in pods})))
    return None
