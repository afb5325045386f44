"""An upgrade in turns: replicas stay on the old nodes for GKE to evict, as their budget allows.

Each eviction needs the last replica to be running again, so every new node is returned as soon as it is well.
"""

from dataclasses import dataclass, field
from datetime import timedelta

from pitstop.batch import health
from pitstop.model.nodes import Node
from pitstop.model.workloads import Pod
from pitstop.rules.batch.recovery import Standing, State
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase

PATIENCE = timedelta(minutes=30)  # half of the hour after which GKE evicts in spite of a budget


@dataclass(frozen=True)
class Turns:
    waiting: list[Pod] = field(default_factory=list)  # on old nodes
    upgraded: dict[str, Node] = field(default_factory=dict)  # and still cordoned
    found: dict[str, Standing] = field(default_factory=dict)  # how those stand
    stuck: bool = False

    @property
    def can_move(self) -> bool:
        return any(each.state is State.BACK or each.check_due for each in self.found.values())


def look(ctx: ClusterContext, claim: Claim, nodes: list[Node]) -> Turns:
    """`nodes` is the pool as it is now."""
    if not claim.staying or claim.upgrade is None or claim.upgrade.ended_at:
        return Turns()
    done = {node.name: node for node in nodes if claim.upgrade.is_done_on(node)}
    pods = ctx.shared("pods", ctx.settings.polling.interval, ctx.kube.pods)
    waiting = [pod for pod in pods if pod.uid in claim.staying and pod.node not in done and not pod.ends_by]
    if not waiting:
        return Turns()
    upgraded = {name: node for name, node in done.items() if node.claimed_by(claim.id)}
    verifying = claim.replace(phase=Phase.VERIFYING, members={name: claim.members[name] for name in upgraded})
    last_news = max(
        [claim.times[Phase.UPGRADING], *filter(None, (node.ready_since for node in done.values()))]
    )
    return Turns(
        waiting, upgraded, health.standings(ctx, verifying, upgraded), ctx.now() >= last_news + PATIENCE
    )


def alert_key(claim: Claim) -> str:
    return f"turns:{claim.id}"
