"""Switching node pools' own exclusions. GKE does not show who set one, so Pitstop keeps a list of its own."""

from functools import partial

from pitstop.clients.errors import Refused
from pitstop.clients.google.container import Busy
from pitstop.model.clusters import Cluster
from pitstop.runtime.context import ClusterContext
from pitstop.state.upgrades import UpgradeState
from pitstop.upgrades.maintenance_policy import PolicyReview

_UPDATES_KEPT = 50


def switch(ctx: ClusterContext, found: PolicyReview, name: str) -> str | None:
    """Returns the operation; None if GKE is busy, or the pool has changed.

    It is on the list before the call.
    """
    container, pool = ctx.clients.container, found.cluster.pools[name]
    if any(not each.done for each in container.operations()):
        return None  # which may be somebody else switching this very one on
    ctx.upgrades.update(partial(_owning, name))
    try:
        operation = container.exclude_pool(pool, found.plan.pools[name])
    except Refused as error:
        if name not in found.state.excluded_pools:
            ctx.upgrades.update(partial(_disowning, {name}))
        if isinstance(error, Busy) or container.cluster().pools.get(name, pool).etag != pool.etag:
            return None
        raise
    ctx.upgrades.update(  # another run may have seen it off just before the call, and forgotten it
        lambda state: _owning(name, state).replace(
            pool_updates=(*state.pool_updates, operation)[-_UPDATES_KEPT:]
        )
    )
    return operation


def forget_lifted(ctx: ClusterContext, found: PolicyReview) -> None:
    """Or one that somebody switches on later would be taken for Pitstop's."""
    container = ctx.clients.container

    def off(cluster: Cluster) -> set[str]:
        return set(found.state.excluded_pools) - {
            name for name, each in cluster.pools.items() if each.excluded
        }

    if off(found.cluster) and all(each.done for each in container.operations()):
        ctx.upgrades.update(partial(_disowning, off(container.cluster())))  # one may have ended meanwhile


def _owning(pool: str, state: UpgradeState) -> UpgradeState:
    return state.replace(excluded_pools=tuple(sorted({*state.excluded_pools, pool})))


def _disowning(pools: set[str], state: UpgradeState) -> UpgradeState:
    return state.replace(excluded_pools=tuple(name for name in state.excluded_pools if name not in pools))
