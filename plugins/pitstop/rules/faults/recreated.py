"""Nodes that came back as new ones while they were out of service, as when GKE's auto-repair recreates them.

Such a node keeps its name, but has no cordon and none of Pitstop's annotations.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime

from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.rules.batch.recovery import was_started
from pitstop.state.claims import Claim
from pitstop.state.history import History, Result
from pitstop.state.ledger import Ledger

REASON = Code.RECREATED.because("it was recreated while out of service, and has yet to be checked")


def unchecked(nodes: Mapping[str, Node], ledger: Ledger, history: History, since: datetime) -> dict[str, str]:
    """Each with the id of the claim that last had it.

    One that has a whole pool checks its new nodes itself.
    """
    upgrading = {claim.upgrade.pool for claim in ledger.live if claim.upgrade} | ledger.followed_slices
    return {
        name: claim.id
        for name, claim in dict(_last_holders(ledger, history, since)).items()
        if claim and (node := nodes.get(name)) and not claim.same_node(name, node)
        if node.pool not in upgrading and not node.cordon
        if not (node.quarantine and node.quarantined and node.quarantine.cause != Code.RECREATED)
    }


def _last_holders(ledger: Ledger, history: History, since: datetime) -> Iterator[tuple[str, Claim | None]]:
    """Oldest first; None for a node that went back into service."""
    for outcome in (each for each in history.outcomes if each.ended_at >= since):
        claim = outcome.claim
        for name, each in outcome.nodes.items():
            if each.result is Result.QUARANTINED or (each.result is Result.GONE and _took_down(claim, name)):
                yield name, claim
            elif each.result.good or name == claim.faulty:
                yield name, None
    for claim in ledger.claims.values():
        yield from ((name, claim) for name in claim.nodes if _took_down(claim, name))


def _took_down(claim: Claim, name: str) -> bool:
    return name == claim.faulty or (claim.upgrade is None and was_started(claim, name, None))
