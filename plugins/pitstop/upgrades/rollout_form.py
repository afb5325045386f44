"""From the form of gke_upgrade_cluster to a rollout, and from that to the words that a person approves."""

import re
from typing import Any

from pitstop.config.fields import suggestion
from pitstop.model.clusters import Cluster
from pitstop.model.errors import InputError
from pitstop.model.fleet import Fleet
from pitstop.model.text import count, show_duration, show_list
from pitstop.model.versions import Version
from pitstop.rules.drain import stopping
from pitstop.rules.upgrades import rollouts
from pitstop.rules.upgrades.gates import Situation
from pitstop.rules.upgrades.rollouts import RolloutStep
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Origin
from pitstop.state.upgrades import Extent, Rollout

UPGRADE, ROLL_BACK = UPGRADE_ACTIONS = ("upgrade", "roll_back")


def draft(ctx: ClusterContext, *, proposal: bool = False) -> Rollout:
    """A proposal takes the defaults: the channel's target, every pool, and host maintenance first."""
    run, now, container = ctx.run, ctx.now(), ctx.clients.container
    form: dict[str, Any] = {"maintenance_first": True} if proposal else run.options
    cluster, fleet = container.cluster(), inventory.read_nodes(ctx.clients, ctx.policy)
    named = [name for line in form.get("pools") or () for name in re.split(r"[\s,]+", line) if name]
    _check_pools(ctx, named, cluster, fleet)
    rollback, text = run.action == ROLL_BACK, str(form.get("target") or "").strip()
    if rollback:
        if len(named) != 1 or text:
            raise InputError(
                "A rollback takes exactly one pool, and no target: GKE goes back to the version before."
            )
        before = ctx.upgrades.read().versions_before.get(named[0])
        target = Version.of(before) if before else min(rollouts.versions_in(cluster.pools[named[0]], fleet))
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
        if not (pool.unsupported or _is_left_out(ctx, fleet, name))
    ]
    pools, canary = rollouts.in_order(names, fleet, ctx.policy, ctx.upgrade_rules.canary_pool)
    return Rollout(
        target=str(target),
        pools=tuple(pools),
        canary=canary,
        downgrades=tuple(
            name for name in named if max(rollouts.versions_in(cluster.pools[name], fleet)) > target
        ),
        rollback=rollback,
        maintenance_first=bool(form.get("maintenance_first")),
        waive_repairs=bool(form.get("waive_repairs")),
        origin=Origin(
            run=run.ref,
            user=run.user,
            reason="proposed by the upgrade gate" if proposal else run.reason,
            by_person=not proposal,
            window_overridden=run.override_window and not proposal,
        ),
        began=now,
        expires=now + ctx.upgrade_rules.rollout_timeout,
        holder=run.ref,
    )


def extent(case: Situation, step: RolloutStep) -> Extent:
    workloads = case.fleet.workloads_on(node.name for node in step.nodes)
    return Extent(size=len(step.nodes), workloads=tuple(str(each.ref) for each in workloads))


def described(ctx: ClusterContext, case: Situation) -> list[str]:
    """A line for each step that is left."""
    rollout, lines = case.rollout, []
    for step in case.steps:
        took = f"about {show_duration(step.duration(rollout, case.policy))}"
        parts = [f"{str(step).capitalize()}, from {step.before} to {rollout.target}: {took}"]
        if step.pool and not step.drained:
            parts.append(f"GKE drains and replaces its {count(len(step.nodes), 'node')} by itself")
        elif step.pool:
            parts += _of_gpu_pool(case, step)
        if step.pool and step.pool.name == rollout.canary:
            parts.append(
                f"It is the canary, and soaks for {show_duration(ctx.upgrade_rules.soak)} before the "
                "others go"
            )
        lines.append(". ".join(parts))
    return [*lines, *filter(None, [left_out(case).strip(" .")])]


def left_out(case: Situation) -> str:
    """A sentence for each pool that is behind, and that Pitstop refuses to upgrade."""
    return "".join(
        f" Pool {pool.name} is not upgraded: {pool.unsupported}."
        for pool in case.cluster.pools.values()
        if pool.unsupported and pool.version < case.target
    )


def _of_gpu_pool(case: Situation, step: RolloutStep) -> list[str]:
    size, limit = len(step.nodes), case.policy.limit(case.fleet)
    over = f", which exceeds the budget of {limit}" if size > limit else ""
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
        parts.append(f"In repair or quarantine: {show_list(waived)}")
    if cordoned := [
        node.name for node in step.nodes if node.cordoned and not (node.cordon or node.quarantined)
    ]:
        parts.append(f"Somebody's cordon is lost on {show_list(cordoned)}")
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
        if reason := cluster.pools[name].unsupported:
            raise InputError(f"Nothing was changed. Pool {name} is not upgraded: {reason}.")
    if unmanaged := [name for name in named if _is_left_out(ctx, fleet, name)]:
        raise InputError(
            f"The node selectors leave out GPU nodes of {show_list(unmanaged)}, so Pitstop does not "
            "upgrade it."
        )


def _is_left_out(ctx: ClusterContext, fleet: Fleet, pool: str) -> bool:
    return any(node.has_gpus and not ctx.policy.manages(node) for node in rollouts.nodes_of(fleet, pool))
