"""From the form of gke_upgrade_cluster to a rollout, and from that to the words that a person approves."""

import re
from typing import Any

from pitstop.config.fields import suggestion
from pitstop.model.clusters import Cluster, Pool, UpgradeKind
from pitstop.model.errors import InputError
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.model.text import count, show_duration, show_list
from pitstop.model.versions import Version
from pitstop.rules.drain import stopping
from pitstop.rules.upgrades import rollouts
from pitstop.rules.upgrades.gates import Situation
from pitstop.rules.upgrades.rollouts import RolloutStep
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Origin
from pitstop.state.upgrades import COMPLETE, Extent, Rollout
from pitstop.upgrades import maintenance_policy

UPGRADE, ROLL_BACK, CHANGE_DRIVER, RESUME = UPGRADE_ACTIONS = (
    "upgrade",
    "roll_back",
    "change_gpu_driver",
    "resume",
)
_RESUMED = {
    "target",
    "driver",
    "pools",
    "canary",
    "downgrades",
    "to_recreate",
    "rollback",
    "maintenance_first",
}


def draft(ctx: ClusterContext, *, proposal: bool = False) -> Rollout:
    """A proposal takes the defaults: the channel's target, every pool, and host maintenance first."""
    run = ctx.run
    now = ctx.now()
    container = ctx.clients.container
    form: dict[str, Any] = {"maintenance_first": True} if proposal else run.options
    origin = Origin(
        run=run.ref,
        user=run.user,
        reason="proposed by the upgrade gate" if proposal else run.reason,
        by_person=not proposal,
        window_overridden=run.override_window and not proposal,
    )
    afresh: dict[str, Any] = {
        "origin": origin,
        "began": now,
        "expires": now + ctx.upgrade_rules.rollout_timeout,
        "owner": run.ref,
    }
    if run.action == RESUME:
        return _resumed(ctx, afresh)
    cluster, fleet = container.cluster(), inventory.recent(ctx)
    named = [name for line in form.get("pools") or () for name in re.split(r"[\s,]+", line) if name]
    canary = str(form.get("canary") or "").strip()
    _check_pools(ctx, [*named, *filter(None, [canary])], cluster, fleet)
    driver = _driver(ctx, form, [cluster.pools[name] for name in named])
    rollback, text = run.action == ROLL_BACK, str(form.get("target") or "").strip()
    if rollback:
        if len(named) != 1 or text:
            raise InputError(
                "A rollback takes exactly one pool, and no target: GKE goes back to the version before."
            )
        before = ctx.upgrades.read().versions_before.get(named[0])
        target = Version.of(before) if before else min(rollouts.versions_in(cluster.pools[named[0]], fleet))
    elif driver:
        target = cluster.version
    else:
        target = (
            Version.of(text)
            if text
            else rollouts.channel_target(
                cluster, container.offer(cluster.channel), container.outlook(cluster.channel)
            )
        )
    if target < cluster.version and not named:
        raise InputError(
            f"{target} is older than the control plane's {cluster.version}, which Pitstop never "
            "downgrades. Name the pools to take there."
        )

    names = list(dict.fromkeys(named)) or [
        name
        for name, pool in cluster.pools.items()
        if not (rollouts.why_left_out(pool, ctx.policy) or _is_left_out(ctx, fleet, name))
        if not driver or (pool.gpu_driver and not pool.pins_driver)
    ]
    wants = maintenance_policy.freezes_and_holds(ctx, ctx.upgrades.read(), fleet)
    held = [name for name in names if rollouts.is_held(name, UpgradeKind.NODE_PATCH, wants)]
    chosen = [cluster.pools[name] for name in names]
    pools, first = rollouts.in_order(chosen, fleet, ctx.policy, canary or ctx.upgrade_rules.canary_pool, held)
    if canary and pools[:1] != [canary]:
        raise InputError(f"Nothing was changed: the canary, {canary}, is no GPU or TPU pool of this rollout.")
    rollout = Rollout(
        target=str(target),
        pools=tuple(pools),
        canary=first,
        driver=driver,
        downgrades=tuple(
            name for name in named if max(rollouts.versions_in(cluster.pools[name], fleet)) > target
        ),
        rollback=rollback,
        maintenance_first=bool(form.get("maintenance_first")),
        waive_repairs=bool(form.get("waive_repairs")),
        **afresh,
    )
    if text and not rollouts.steps_left(rollout, cluster, fleet, ctx.policy, now):
        # An upgrade to a pool's own version applies the changes that an exclusion has held back.
        return rollout.replace(to_recreate=rollout.pools)
    return rollout


def _resumed(ctx: ClusterContext, afresh: dict[str, Any]) -> Rollout:
    """The latest rollout's target, pools and canary.

    It is approved anew, and a soak that was cut off restarts.
    """
    form, latest = ctx.run.options, ctx.upgrades.read().rollout
    if given := [key for key in ("target", "pools", "canary", "gpu_driver") if form.get(key)]:
        raise InputError(
            f"Nothing was changed: {RESUME} goes on as the rollout began, so leave {given[0]} empty."
        )
    if latest is None or latest.ended == COMPLETE:
        raise InputError(Code.NOTHING_TO_DO.because("Nothing was changed: there is no unfinished rollout."))
    kept = latest.model_dump(include=_RESUMED)
    return Rollout(**kept, **afresh, waive_repairs=latest.waive_repairs or bool(form.get("waive_repairs")))


def _driver(ctx: ClusterContext, form: dict[str, Any], named: list[Pool]) -> str | None:
    driver = form.get("gpu_driver") or None
    if bool(driver) != (ctx.run.action == CHANGE_DRIVER) or (driver and form.get("target")):
        raise InputError(
            f"Nothing was changed: {CHANGE_DRIVER} and a GPU driver go together, with no target."
        )
    if driver and (others := [pool.name for pool in named if not pool.gpu_driver]):
        raise InputError(f"Nothing was changed: GKE does not install the GPU driver of {show_list(others)}.")
    return driver


def extent(case: Situation, step: RolloutStep) -> Extent:
    workloads = case.fleet.workloads_on(node.name for node in step.nodes)
    return Extent(size=len(step.nodes), workloads=tuple(str(each.ref) for each in workloads))


def described(ctx: ClusterContext, case: Situation) -> list[str]:
    """A line for each step that is left."""
    rollout, lines = case.rollout, []
    for step in case.steps:
        took = f"about {show_duration(step.duration(rollout, case.policy))}"
        before = f"GPU driver {step.pool.gpu_driver}" if step.pool and rollout.driver else step.before
        parts = [f"{str(step).capitalize()}, from {before} to {rollout.goal}: {took}"]
        if step.before == case.target and not rollout.driver:
            parts.append("The version stays, and its nodes are recreated with the changes that are pending")
        if step.pool and step.pool.short_lived:
            parts.append("Its nodes run on as they are, and only new ones get the change")
        elif step.pool and not step.drained:
            parts.append(f"GKE drains and replaces its {count(len(step.nodes), 'node')} by itself")
            parts.append(f"It evicts {show_list(extent(case, step).workloads, 50) or 'nothing'}")
        elif step.pool:
            parts += _of_gpu_pool(case, step)
        if step.pool and step.pool.name == rollout.canary:
            checks = ctx.settings.health_check.all and any(node.has_gpus for node in step.nodes)
            proof = "passes the health checks" if checks else "has no health check"
            soak = show_duration(ctx.upgrade_rules.soak)
            parts.append(f"It is the canary: it {proof}, and soaks for {soak} before the others go")
        if step.held:
            parts.append("A workload holds it, so it waits for that to end")
        lines.append(". ".join(parts))
    return [*lines, *filter(None, [left_out(case).strip(" .")])]


def left_out(case: Situation) -> str:
    """A sentence for each pool that is behind, and that Pitstop refuses to upgrade."""
    return "".join(
        f" Pool {pool.name} is not upgraded: {reason}."
        for pool in case.cluster.pools.values()
        if (reason := rollouts.why_left_out(pool, case.policy) or _why_driver_stays(case, pool))
        if (pool.gpu_driver if case.rollout.driver else pool.version < case.target)
    )


def _why_driver_stays(case: Situation, pool: Pool) -> str | None:
    if case.rollout.driver and pool.pins_driver and pool.name not in case.rollout.pools:
        return f"it is pinned to GPU driver {pool.gpu_driver}, which changes only if you name the pool"
    return None


def _of_gpu_pool(case: Situation, step: RolloutStep) -> list[str]:
    size = len(step.nodes)
    limit = case.policy.capacity(case.fleet).exceeded_by([each.name for each in step.nodes])
    over = f", which exceeds the budget of {limit}" if limit else ""
    parts = [
        f"All {count(size, 'node')} go out together{over}",
        f"It stops {show_list(extent(case, step).workloads, 50) or 'nothing'}",
    ]
    turns = stopping.in_turns(case.fleet, [node.name for node in step.nodes], case.policy)
    if turns:
        parts.append(f"GKE evicts {show_list(turns)} in turns, as their PodDisruptionBudget allows")
        parts.append("Nodes return one by one, so other work may take them before a suspended job does")
    if due := set(step.due) - {pod.node for pod in turns}:
        done = (
            "is done first, in the same stop"
            if case.rollout.maintenance_first
            else "is left, though maintenance_first would do it in the same stop"
        )
        parts.append(f"Host maintenance of {count(len(due), 'node')} {done}")
    if waived := [node.name for node in step.nodes if case.in_care(node)]:
        parts.append(f"Cordoned, in repair or in quarantine: {show_list(waived)}")
    return parts


def _check_pools(ctx: ClusterContext, named: list[str], cluster: Cluster, fleet: Fleet) -> None:
    canary = ctx.upgrade_rules.canary_pool
    for name in (*named, *filter(None, [canary])):
        if name not in cluster.pools:
            source = "" if name in named else " (upgrades.canary_pool)"
            raise InputError(
                "The cluster has no pool called "
                f"{name!r}{source}{suggestion(name, list(cluster.pools)) or '.'}"
            )
    for name in named:
        if reason := rollouts.why_left_out(cluster.pools[name], ctx.policy):
            raise InputError(f"Nothing was changed. Pool {name} is not upgraded: {reason}.")
    if unmanaged := [name for name in named if _is_left_out(ctx, fleet, name)]:
        raise InputError(
            f"The node selectors leave out nodes of {show_list(unmanaged)}, so Pitstop does not upgrade it."
        )


def _is_left_out(ctx: ClusterContext, fleet: Fleet, pool: str) -> bool:
    return any(
        node.has_accelerators and not ctx.policy.manages(node) for node in rollouts.nodes_of(fleet, pool)
    )
