"""Switching node pools' own exclusions. GKE does not show who set one, so Pitstop keeps a list of its own."""

from functools import partial

from pitstop.clients.errors import Refused
from pitstop.clients.google.container import Busy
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
    ctx.upgrades.update(
        lambda state: state.replace(pool_updates=(*state.pool_updates, operation)[-_UPDATES_KEPT:])
    )
    return operation


def forget_lifted(ctx: ClusterContext, found: PolicyReview) -> None:
    """Or one that somebody switches on later would be taken for Pitstop's."""
    wanted = {pool for want in found.wants if want.by_pool for pool in want.pools or ()}
    on = {name for name, each in found.cluster.pools.items() if each.excluded}
    off = set(found.state.excluded_pools) - wanted - on
    if off and all(each.done for each in ctx.clients.container.operations()):
        ctx.upgrades.update(partial(_disowning, off))


def _owning(pool: str, state: UpgradeState) -> UpgradeState:
    return state.replace(excluded_pools=tuple(sorted({*state.excluded_pools, pool})))


def _disowning(pools: set[str], state: UpgradeState) -> UpgradeState:
    return state.replace(excluded_pools=tuple(name for name in state.excluded_pools if name not in pools))
