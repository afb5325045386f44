"""An upgrade in turns: replicas stay on the old nodes for GKE to evict, as their budget allows.

Each eviction needs the last replica to be running again, so every new node is returned as soon as it is well.
"""

from dataclasses import dataclass, field

from pitstop.batch import health
from pitstop.model.nodes import Node
from pitstop.rules.batch.recovery import MemberStatus
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase


@dataclass(frozen=True)
class Turns:
    finished: dict[str, Node] = field(default_factory=dict)  # GKE is done with them, and they are cordoned
    found: dict[str, MemberStatus] = field(default_factory=dict)  # how those stand


def look(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Turns:
    """`nodes` is the pool as it is now. After a cancellation, the empty old nodes make room too."""
    upgrade = claim.require_upgrade
    if not claim.staying or upgrade.ended_at:
        return Turns()
    spared = upgrade.stall.empty_nodes if upgrade.stall and upgrade.stall.cancelled else ()
    done = {node.name: node for node in nodes if upgrade.is_done_on(node) or node.name in spared}
    pods = ctx.shared("pods", ctx.settings.polling.interval, ctx.kube.pods)
    if not any(pod.uid in claim.staying and pod.node not in done and not pod.ends_by for pod in pods):
        return Turns()
    finished = {name: node for name, node in done.items() if node.claimed_by(claim.id)}
    verifying = claim.replace(phase=Phase.VERIFYING, members={name: claim.members[name] for name in finished})
    return Turns(finished, health.member_statuses(ctx, verifying, finished))
