"""A rollout takes a cluster to one version or GPU driver, a step at a time.

Its steps follow from the cluster.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import ceil

from pitstop.model.clusters import Cluster, ClusterOperation, Offer, Outlook, Pool, UpgradeKind
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.model.versions import Version
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.rules.upgrades.exclusions import Want
from pitstop.state.operation_types import OperationType
from pitstop.state.upgrades import Rollout, UpgradeState

SUSPECT = Code.SUSPECT_HOST.because("its host was quarantined or cordoned before the upgrade")


@dataclass(frozen=True)
class RolloutStep:
    pool: Pool | None  # None for the control plane
    before: Version
    nodes: tuple[Node, ...] = ()  # that it replaces
    drained: bool = False  # by Pitstop, as one batch. GKE rolls a pool without accelerators by itself.
    due: tuple[str, ...] = ()  # nodes whose host maintenance could be done in the same stop

    held: bool = False  # by a workload in its pool, so the other pools go first

    @property
    def pool_name(self) -> str | None:
        return self.pool.name if self.pool else None

    @property
    def is_slice(self) -> bool:
        """GKE recreates such a pool in one step, whatever its upgrade strategy."""
        return any(node.slice for node in self.nodes)

    def target(self, rollout: Rollout) -> Version:
        return self.before if rollout.driver else rollout.version

    def kind(self, target: Version) -> UpgradeKind:
        minor = self.before[:2] != target[:2]
        if self.pool is None:
            return UpgradeKind.CONTROL_PLANE_MINOR if minor else UpgradeKind.CONTROL_PLANE_PATCH
        return UpgradeKind.NODE_MINOR if minor else UpgradeKind.NODE_PATCH

    def duration(self, rollout: Rollout, policy: Policy) -> timedelta:
        if self.pool is None:
            return policy.control_plane_duration
        waves = (
            1
            if self.is_slice
            else ceil(len(self.nodes) / max(1, self.pool.max_surge + self.pool.max_unavailable))
        )
        maintenance = policy.expected_duration if rollout.maintenance_first and self.due else timedelta()
        return max(1, waves) * policy.node_duration + maintenance

    def __str__(self) -> str:
        return f"pool {self.pool.name}" if self.pool else "the control plane"


def nodes_of(fleet: Fleet, pool: str) -> list[Node]:
    return [node for node in fleet.nodes.values() if node.pool == pool]


def replaced_in(pool: Pool, fleet: Fleet) -> list[Node]:
    """The nodes that an upgrade of the pool takes down."""
    return [] if pool.short_lived else nodes_of(fleet, pool.name)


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


def why_left_out(pool: Pool, policy: Policy) -> str | Reason | None:
    return pool.unsupported or policy.dry_run(OperationType.UPGRADE, pool.pools)


def is_held(pool: str, kind: UpgradeKind, wants: Iterable[Want]) -> bool:
    return any(want.rolling and want.forbids(kind, pool) for want in wants)


def in_order(
    pools: list[Pool], fleet: Fleet, policy: Policy, canary: str | None, held: Collection[str] = ()
) -> tuple[list[str], str | None]:
    """The pools in their order, and the canary: GPU pools from the smallest up, then TPUs, then the rest."""
    gpus = {pool.name: sum(map(policy.manages, replaced_in(pool, fleet))) for pool in pools}
    tpus = {node.pool for node in fleet.nodes.values() if node.is_tpu}
    ordered = sorted(
        gpus, key=lambda name: (not gpus[name], name != canary, name in held, name in tpus, gpus[name], name)
    )
    return ordered, ordered[0] if len(ordered) > 1 and gpus[ordered[0]] else None


def steps_left(
    rollout: Rollout,
    cluster: Cluster,
    fleet: Fleet,
    policy: Policy,
    now: datetime,
    wants: Collection[Want] = (),
    operations: Collection[ClusterOperation] = (),
) -> list[RolloutStep]:
    target = rollout.version
    steps = [RolloutStep(None, cluster.version)] if cluster.version < target and not rollout.driver else []
    for pool in filter(None, map(cluster.pools.get, rollout.pools)):
        others = ({pool.version} if pool.short_lived else versions_in(pool, fleet)) - {target}
        if rollout.driver:  # the pool shows its new driver as soon as GKE has accepted the change
            last = last_upgrade(pool.name, operations)
            behind = pool.gpu_driver != rollout.driver or bool(last and (last.error or not last.done))
            before = pool.version
        elif others:
            behind, before = max(others) < target or pool.name in rollout.downgrades, min(others)
        else:
            behind, before = pool.name in rollout.to_recreate, target
        if behind:
            nodes = tuple(replaced_in(pool, fleet))
            due = tuple(node.name for node in nodes if not eligibility.why_not_startable(node, policy, now))
            step = RolloutStep(pool, before, nodes, any(node.has_accelerators for node in nodes), due)
            steps.append(replace(step, held=is_held(pool.name, step.kind(step.target(rollout)), wants)))
    return sorted(steps, key=lambda step: step.held and step.pool_name != rollout.canary)


def last_upgrade(pool: str, operations: Iterable[ClusterOperation]) -> ClusterOperation | None:
    """`operations` has the newest first."""
    return next((each for each in operations if each.type == "UPGRADE_NODES" and each.pool == pool), None)


def must_soak(state: UpgradeState, rollout: Rollout, steps: list[RolloutStep]) -> bool:
    """Whether the canary has been upgraded, and other pools wait for it to prove itself."""
    begun = all(step.pool and step.pool.name != rollout.canary for step in steps)
    return bool(steps and rollout.canary and begun and state.proved.get(rollout.canary) != rollout.goal)
