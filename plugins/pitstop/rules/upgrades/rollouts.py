"""A rollout takes a cluster to one version, a step at a time. Its steps follow from the cluster's state."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from pitstop.model.clusters import Cluster, Offer, Outlook, Pool, UpgradeKind
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.versions import Version
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.state.upgrades import Rollout, UpgradeState

SUSPECT = Code.SUSPECT_HOST.because("its host was quarantined before the upgrade")


@dataclass(frozen=True)
class RolloutStep:
    pool: Pool | None  # None for the control plane
    before: Version
    nodes: tuple[Node, ...] = ()
    drained: bool = False  # by Pitstop, as one batch. GKE rolls a pool without GPUs by itself.
    due: tuple[str, ...] = ()  # nodes whose host maintenance could be done in the same stop

    def kind(self, target: Version) -> UpgradeKind:
        minor = self.before[:2] != target[:2]
        if self.pool is None:
            return UpgradeKind.CONTROL_PLANE_MINOR if minor else UpgradeKind.CONTROL_PLANE_PATCH
        return UpgradeKind.NODE_MINOR if minor else UpgradeKind.NODE_PATCH

    def duration(self, rollout: Rollout, policy: Policy) -> timedelta:
        if self.pool is None:
            return policy.control_plane_duration
        waves = ceil(len(self.nodes) / max(1, self.pool.max_surge + self.pool.max_unavailable))
        return max(1, waves) * policy.node_duration + policy.expected_duration * bool(
            rollout.maintenance_first and self.due
        )

    def __str__(self) -> str:
        return f"pool {self.pool.name}" if self.pool else "the control plane"


def nodes_of(fleet: Fleet, pool: str) -> list[Node]:
    return [node for node in fleet.nodes.values() if node.pool == pool]


def versions_in(pool: Pool, fleet: Fleet) -> set[Version]:
    """A pool whose upgrade failed part-way has nodes of two versions."""
    nodes = [
        node for node in nodes_of(fleet, pool.name) if not node.reported
    ]  # a waived repair may stay behind
    return {pool.version, *filter(None, (Version.parse(node.version) for node in nodes))}


def channel_target(cluster: Cluster, offer: Offer, outlook: Outlook) -> Version:
    """Never more than one minor ahead, if GKE names a version on the way there."""
    named = filter(None, [offer.channel_target, outlook.minor_target, outlook.patch_target])
    near = [each for each in named if cluster.version < each and each.minor <= cluster.version.minor + 1]
    return near[0] if near else max(cluster.version, offer.channel_target or cluster.version)


def in_order(
    names: list[str], fleet: Fleet, policy: Policy, canary: str | None
) -> tuple[list[str], str | None]:
    """The pools in their order, and the canary: GPU pools from the smallest up, then those without GPUs."""
    gpus = {name: sum(map(policy.manages, nodes_of(fleet, name))) for name in names}
    ordered = sorted(names, key=lambda name: (not gpus[name], name != canary, gpus[name], name))
    return ordered, ordered[0] if len(ordered) > 1 and gpus[ordered[0]] else None


def steps_left(
    rollout: Rollout, cluster: Cluster, fleet: Fleet, policy: Policy, now: datetime
) -> list[RolloutStep]:
    target = rollout.version
    steps = [RolloutStep(None, cluster.version)] if cluster.version < target else []
    for pool in filter(None, map(cluster.pools.get, rollout.pools)):
        others = versions_in(pool, fleet) - {target}
        if others and (max(others) < target or pool.name in rollout.downgrades):
            nodes = tuple(nodes_of(fleet, pool.name))
            due = tuple(node.name for node in nodes if not eligibility.why_not_startable(node, policy, now))
            steps.append(RolloutStep(pool, min(others), nodes, any(node.has_gpus for node in nodes), due))
    return steps


def must_soak(state: UpgradeState, rollout: Rollout, steps: list[RolloutStep]) -> bool:
    """Whether the canary has been upgraded, and other pools wait for it to prove itself."""
    begun = all(step.pool and step.pool.name != rollout.canary for step in steps)
    return bool(steps and rollout.canary and begun and state.proved.get(rollout.canary) != rollout.target)
