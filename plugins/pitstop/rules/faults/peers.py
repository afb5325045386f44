"""Which nodes can be the peer of a health check that spans two."""

from collections.abc import Iterable

from pitstop.model import gke
from pitstop.model.annotations import STANDBY_TAINT
from pitstop.model.nodes import Node
from pitstop.rules.moves.spares import is_sound
from pitstop.rules.policy import Policy


def peers_of(node: Node, others: Iterable[Node], policy: Policy) -> list[Node]:
    """Those that a check of this node may run against if they are idle, nearest first."""
    found = (
        each
        for each in others
        if each.pool == node.pool and each.name != node.name and is_sound(each, policy)
    )
    return sorted(found, key=lambda each: (not _same_sub_block(each, node), STANDBY_TAINT not in each.taints))


def _same_sub_block(one: Node, other: Node) -> bool:
    return one.labels.get(gke.SUB_BLOCK_ID) == other.labels.get(gke.SUB_BLOCK_ID)
