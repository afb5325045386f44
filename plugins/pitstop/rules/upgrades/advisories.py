"""Which parts of a cluster still lack the fix that a notification names, and what keeps it from them."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from pitstop.model.clusters import Cluster, Pool
from pitstop.model.fleet import Fleet
from pitstop.model.versions import Version
from pitstop.rules.upgrades.exclusions import STANDING, Want
from pitstop.rules.upgrades.rollouts import RolloutStep, versions_in
from pitstop.state.upgrades import Advisory


class Exposure(NamedTuple):
    step: RolloutStep  # that would bring the fix
    fix: Version | None  # the nearest version that has it


def exposed(advisory: Advisory, cluster: Cluster, fleet: Fleet) -> list[Exposure]:
    pools = [each for each in cluster.pools.values() if advisory.nodes and advisory.pool in {None, each.name}]
    steps = [RolloutStep(None, cluster.version)] if advisory.control_plane else []
    steps += [RolloutStep(pool, min(versions_in(pool, fleet))) for pool in pools]
    fixes = sorted(filter(None, map(Version.parse, advisory.fixed_in)))
    found = []
    for step in steps:
        fix = next((each for each in fixes if each[:2] >= step.before[:2]), None)
        if not fixes or (fix and fix > step.before):
            found.append(Exposure(step, fix))
    return found


def held_back_by(
    found: list[Exposure], cluster: Cluster, wants: Collection[Want], now: datetime
) -> list[str]:
    """Freezes and holds stop a rollout too. An exclusion by itself stops only GKE's own upgrade."""
    reasons = []
    for step, fix in ((each.step, each.fix) for each in found if each.fix):
        kind, pool = step.kind(fix), step.pool
        current = (each for each in wants if each.name != STANDING and _in_force(each.start, each.end, now))
        reasons += [each.why for each in current if each.forbids(kind, step.pool_name)]
        reasons += (
            [f"the control plane, which must reach {fix} first"] if pool and cluster.version < fix else []
        )
        reasons += [
            f"exclusion {name}, against GKE's own upgrade"
            for name, each in cluster.exclusions.items()
            if each.blocks(kind) and _in_force(each.start, each.end, now)
        ]
        reasons += _own_exclusion(pool)
    return list(dict.fromkeys(reasons))


def _own_exclusion(pool: Pool | None) -> list[str]:
    return [f"the exclusion of pool {pool.name}, against GKE's own upgrade"] if pool and pool.excluded else []


def _in_force(start: datetime, end: datetime | None, now: datetime) -> bool:
    return start <= now and (end is None or now < end)
