"""The plan for one window: which batches, in which order, and why every other node is left.

1. An idle node goes as soon as the budget allows.
2. A busy node waits while there is time, since its job may end first.
3. Near its deadline it is drained, with every other node of the same job that has maintenance pending. The
   job moves to spares if there are any.

The fourth rule, the last call, is in `last_call`.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from pitstop.model.fleet import Fleet, without_collections
from pitstop.model.reasons import Code, code_of, reworded
from pitstop.model.text import count, show_duration, show_list
from pitstop.model.windows import Window
from pitstop.rules.drain import gathering, spares, stopping
from pitstop.rules.planning import eligibility
from pitstop.rules.planning.groups import Group, find_groups
from pitstop.rules.planning.plans import Forecast, Plan
from pitstop.rules.planning.urgency import Backlog, Urgency, Why
from pitstop.rules.planning.waves import MAX_BATCHES, Filling, fill
from pitstop.rules.policy import Policy
from pitstop.state.claims import Batch

_FULL = Code.WINDOW_FULL.because(f"the limit of {MAX_BATCHES} batches in one plan is reached")


@without_collections()
def plan_window(
    fleet: Fleet,
    policy: Policy,
    window: Window,
    now: datetime,
    *,
    held: Mapping[str, str] | None = None,
    down: frozenset[str] | None = None,
    only: Collection[str] = (),
    idle_now: bool = False,
    look_ahead: bool = False,
) -> Plan:
    """Plan `window` as seen at `now`.

    `held` gives the reason for each node that is spoken for, and `down` names the nodes to count against
    the budget, if not simply those that are out. With `only`, just the groups that hold one of those
    nodes are taken; with `idle_now`, just the idle ones that fit the budget at once.
    """
    at = max(now, window.start)
    groups, skipped = find_groups(fleet, policy, at, held or {})
    limit, out = policy.limit(fleet), policy.out(fleet)
    down = out if down is None else down
    backlog = Backlog(groups, policy, window, max(0, limit - len(down)))
    left, wanted = [], []
    for urgency in backlog.rank(0, at):
        group = urgency.group
        if only and set(only).isdisjoint(group.nodes):
            left.append((group, Code.NOT_ASKED_FOR.because("not among the nodes that were asked for")))
        elif urgency.why is Why.POSTPONED:
            left.append((group, urgency.reason(policy, at)))
        elif not group.idle and (idle_now or not urgency.due):
            left.append(
                (
                    group,
                    Code.BUSY.because(
                        f"busy with {show_list(group.workloads)}, which may end first; "
                        f"{urgency.reason(policy, at)}"
                    ),
                )
            )
        else:
            wanted.append(urgency)
    filling = fill(wanted, policy, window, at, limit, down, one_wave=idle_now)
    no_room = _no_room(
        policy, limit, fits=window.end - at >= policy.expected_duration, batches=len(filling.taken)
    )
    left += [(each.group, no_room) for each in filling.no_room]
    left += [
        (each.group, no_budget(len(set(each.group.nodes) - down), limit, down))
        for each in filling.over_budget
    ]

    forecast = None
    if look_ahead:
        blocked = {name: why for name, why in skipped.items() if name not in (held or {})}
        forecast = _forecast(backlog, filling, policy, limit, down, _unplannable(fleet, blocked, policy))
    skipped |= {
        name: why for group, why in left for name in group.nodes if eligibility.has_notice(fleet.nodes[name])
    }
    batches = tuple(_batch(parts, policy, limit, at) for parts in filling.taken)
    batches = _with_spares(batches, fleet, policy, at, held or {})
    return Plan(window, now, limit, out, batches, skipped, _warnings(fleet, policy, batches), forecast)


def _with_spares(
    batches: Sequence[Batch], fleet: Fleet, policy: Policy, at: datetime, held: Collection[str]
) -> tuple[Batch, ...]:
    """From the nodes that are free now. A batch that finds too few here gathers more when it runs."""
    if not any(batch.workloads for batch in batches):
        return tuple(batches)
    free = gathering.free_nodes(
        fleet, {*held, *(name for each in batches for name in each.nodes)}, (), policy, at
    )

    def with_spares(batch: Batch) -> Batch:
        jobs = spares.running_on(fleet, batch.nodes, policy)
        if not (found := spares.match(fleet, jobs, batch.nodes, free, policy)):
            return batch
        taken = set(found.values())
        free[:] = [node for node in free if node.name not in taken]
        stops, lost = dict(batch.stops), batch.gpu_hours_lost
        for job in (each for each in jobs if each.can_move(batch.nodes, found)):
            name, pods = str(job.controller.ref), fleet.workloads[job.controller.ref].pods
            idle = fleet.gpus_of(pod for pod in pods if pod.node not in batch.nodes)
            lost -= idle * (stops[name].waits / timedelta(hours=1))
            stops[name] = stops[name].model_copy(update={"waits": timedelta()})
        changes = {"spares": tuple(sorted(found.values())), "stops": stops, "gpu_hours_lost": round(lost, 1)}
        return batch.model_copy(update=changes)

    return tuple(map(with_spares, batches))


def _forecast(
    backlog: Backlog,
    tonight: Filling,
    policy: Policy,
    limit: int,
    down: frozenset[str],
    at_risk: dict[str, tuple[datetime, str]],
) -> Forecast:
    """The same rules, applied to each later window in turn."""
    nights = []
    for night, window in enumerate(backlog.windows):
        ranked = backlog.rank(night, window.start, takeable=True)
        filling = fill(ranked, policy, window, window.start, limit, down) if night else tonight
        capped = set(filling.no_room)
        unplaced = [each for each in (*filling.no_room, *filling.over_budget) if each.why is Why.LAST_WINDOW]
        last = f"its last window, on {policy.local(window.start)}, has no room for it"
        full = len(filling.taken) >= MAX_BATCHES
        at_risk |= {
            name: (
                each.group.deadline,
                Code.WINDOW_FULL.because(f"{last}: {_FULL}")
                if full and each in capped
                else Code.OVER_BUDGET.because(f"{last} within the budget of {limit}"),
            )
            for each in (*filling.overflow, *unplaced)
            for name in each.group.nodes
        }
        backlog.remove({each.group.nodes[0] for parts in (*filling.taken, unplaced) for each in parts})
        if filling.taken:
            nights.append(
                (window, tuple(batch_of([each.group for each in parts], "") for parts in filling.taken))
            )
    return Forecast(tuple(nights), at_risk)


def _unplannable(fleet: Fleet, blocked: Mapping[str, str], policy: Policy) -> dict[str, tuple[datetime, str]]:
    nodes = [fleet.nodes[name] for name in blocked]
    return {
        node.name: (node.event.start, blocked[node.name])
        for node in nodes
        if node.event
        and not (
            node.event.ongoing
            or node.reported
            or (
                code_of(blocked[node.name]) is Code.ON_HOLD  # which may lapse in good time
                and not stopping.blocker(fleet, node.name, policy, node.event.start - policy.horizon)
            )
            or (node.receipt and node.receipt.event_start == node.event.start)
        )
    }


def _warnings(fleet: Fleet, policy: Policy, batches: tuple[Batch, ...]) -> tuple[str, ...]:
    stopped = fleet.workloads_on(name for batch in batches for name in batch.nodes)
    found = [
        *fleet.gaps,
        eligibility.version_warning(fleet, policy),
        eligibility.count_warning(fleet, policy),
    ]
    return tuple(filter(None, [*found, *map(stopping.loss_warning, stopped)]))


def plan_request(
    fleet: Fleet,
    policy: Policy,
    window: Window,
    now: datetime,
    names: Collection[str],
    held: Mapping[str, str],
) -> Plan:
    """One batch of the nodes that a person named, due or not, with the nodes that are tied to them."""
    groups, skipped = find_groups(fleet, policy, now, held, try_evictions=True)
    chosen = [group for group in groups if not set(names).isdisjoint(group.nodes)]
    limit, out = policy.limit(fleet), policy.out(fleet)
    nodes = {name for group in chosen for name in group.nodes}
    left = {
        name: skipped.get(name, Code.NO_MAINTENANCE.because("it has no maintenance pending"))
        for name in names
        if name not in nodes
    }

    batches: list[Batch] = []
    if len(chosen) > 1 and len(nodes) > limit:
        reason = Code.OVER_BUDGET.because(
            f"these {len(nodes)} nodes need not go together, and the budget is {limit}: name fewer"
        )
        left |= dict.fromkeys(nodes, reason)
    elif chosen:
        parts = list(Backlog(chosen, policy, window, limit).rank(0, now))
        batch = _batch(parts, policy, limit, now, asked=True)
        if added := sorted(nodes - set(names)):
            reason = f"{batch.reason}; {show_list(added)} must go too, which takes an approval"
            batch = batch.model_copy(
                update={"needs_approval": True, "reason": reworded(batch.reason, reason)}
            )
        batches += _with_spares([batch], fleet, policy, now, held)
    return Plan(window, now, limit, out, tuple(batches), left, _warnings(fleet, policy, tuple(batches)))


def batch_of(groups: list[Group], reason: str) -> Batch:
    return Batch(
        nodes=tuple(sorted(name for group in groups for name in group.nodes)),
        workloads=tuple(sorted({str(ref) for group in groups for ref in group.workloads})),
        method="sub_block" if any(group.by_sub_block for group in groups) else "label",
        reason=reason,
        deadline=min(group.deadline for group in groups),
        queues=tuple(sorted({queue for group in groups for queue in group.queues})),
        gpu_hours_lost=round(sum(group.gpu_hours_lost for group in groups), 1),
        stops={name: stop for group in groups for name, stop in group.stops.items()},
    )


def _batch(parts: list[Urgency], policy: Policy, limit: int, at: datetime, *, asked: bool = False) -> Batch:
    first = parts[0]
    groups = [part.group for part in parts]
    size = sum(len(group.nodes) for group in groups)
    if all(group.idle for group in groups):
        reason = Code.IDLE.because(
            f"idle, so nothing is stopped (deadline {policy.local(first.group.deadline)})"
        )
    else:
        reason = Code.ASKED_FOR.because("asked for by a person") if asked else first.reason(policy, at)
    cause = reason
    if first.group.by_sub_block:
        reason += "; a sub-block goes down as one"
    elif len(first.group.nodes) > 1:
        reason += "; these nodes share a job, which is suspended once"
    oversized = len(groups) == 1 and size > limit
    allowed = size <= policy.max_oversized_batch
    if oversized:
        reason += f"; {size} nodes exceed the budget of {limit}, "
        reason += "within max_oversized_batch" if allowed else "so it needs approval"
    gpus, most = sum(group.stopped_gpus for group in groups), policy.max_stopped_gpus
    if too_many := bool(most and gpus > most):
        reason += f"; it stops {gpus:g} GPUs, more than max_suspended_gpus, so it needs approval"
    return batch_of(groups, reason).model_copy(
        update={
            "reason": reworded(cause, reason),
            "deadline": first.deadline,
            "due": first.due,
            "urgent": first.why is Why.LAST_WINDOW,
            "may_wait": first.why is Why.HORIZON and not asked and not first.group.idle,
            "oversized": oversized,
            "needs_approval": too_many or (oversized and not allowed),
        }
    )


def no_budget(cost: int, limit: int, out: Collection[str]) -> str:
    return Code.OVER_BUDGET.because(
        f"the budget is {count(limit, 'node')}, with {len(out)} out already ({show_list(sorted(out))}), "
        f"and this needs {cost} more"
    )


def _no_room(policy: Policy, limit: int, *, fits: bool, batches: int) -> str:
    if batches >= MAX_BATCHES:
        return _FULL
    duration = show_duration(policy.expected_duration)
    if not fits:
        return Code.WINDOW_TOO_SHORT.because(
            f"a batch takes about {duration}, which does not fit in what is left of the window"
        )
    return Code.WINDOW_FULL.because(
        f"the window is full, at a budget of {count(limit, 'node')} and about {duration} a batch"
    )
