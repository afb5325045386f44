"""The plan for one window: which batches, in which order, and why every other node is left.

1. An idle node goes as soon as the budget allows.
2. A busy node waits while there is time, since its job may end first.
3. Near its deadline it is drained, with every other node of the same job that has maintenance pending.

The fourth rule, the last call, is in `last_call`.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from pitstop.core import eligibility
from pitstop.core.fleet import Fleet
from pitstop.core.groups import Group, find_groups
from pitstop.core.plans import Batch, Plan
from pitstop.core.policy import Policy
from pitstop.core.text import count, show_duration, show_list
from pitstop.core.urgency import Urgency, rank, rounds_in
from pitstop.core.windows import Window

MAX_IDLE_BATCH = 32  # one straggler holds up its whole batch
MAX_BATCHES = 200  # each is a DAG run, and a line in the ledger
# A run plans a moment after its window opens, and that moment should not cost it a whole round.
_PLANNING_DELAY = timedelta(minutes=10)


@dataclass
class _Rounds:
    """The window as rounds of `expected_duration`, in each of which `room` nodes may be out."""

    room: int
    free: list[int]
    idle: dict[int, list[list[Urgency]]] = field(default_factory=dict)

    def place(self, cost: int, *, alone: bool, sharing: bool) -> int | None:
        if cost == 0 and sharing and self.idle:  # it is out already, so it need not start a batch of its own
            return min(self.idle)
        for index, free in enumerate(self.free):
            if free == self.room if alone else cost <= free:
                self.free[index] = -1 if alone else free - cost
                return index
        return 0 if cost == 0 and self.free and not alone else None

    def share(self, index: int, urgency: Urgency) -> list[Urgency] | None:
        """Put a lone idle node in with others. Returns the batch if it had to start a new one."""
        batches = self.idle.setdefault(index, [])
        if batches and len(batches[-1]) < MAX_IDLE_BATCH:
            batches[-1].append(urgency)
            return None
        batches.append([urgency])
        return batches[-1]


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
    room = max(0, limit - len(down))
    fits = window.end - at >= policy.expected_duration
    length = window.end - max(window.start, at - _PLANNING_DELAY)
    most_rounds = 0 if not fits else 1 if idle_now else MAX_BATCHES
    rounds = _Rounds(room, [room] * min(most_rounds, rounds_in(length, policy)))

    taken: list[list[Urgency]] = []
    for urgency in sorted(rank(groups, policy, window, at, room), key=lambda each: not each.due):
        group = urgency.group
        cost = len(set(group.nodes) - down)
        oversized = len(group.nodes) > limit
        sharing = group.idle and not group.by_sub_block
        reason = None
        if only and set(only).isdisjoint(group.nodes):
            reason = "not among the nodes that were asked for"
        elif not group.idle and (idle_now or not urgency.due):
            reason = f"busy with {show_list(group.workloads)}, which may end first; {urgency.reason}"
        elif cost > room and not oversized:
            reason = no_budget(cost, limit, down)
        elif len(taken) >= MAX_BATCHES:
            reason = f"the limit of {MAX_BATCHES} batches in one plan is reached"
        elif (
            index := rounds.place(cost, alone=oversized, sharing=sharing)
        ) is None and not urgency.last_window:
            reason = _no_room(policy, limit, fits=fits)
        elif index is not None and sharing:
            taken += filter(None, [rounds.share(index, urgency)])
        else:
            taken.append([urgency])
        if reason:
            pending = (name for name in group.nodes if eligibility.has_notice(fleet.nodes[name]))
            skipped |= dict.fromkeys(pending, reason)

    return Plan(
        window=window,
        at=now,
        limit=limit,
        out=out,
        batches=tuple(_batch(parts, policy, limit) for parts in taken),
        skipped=skipped,
        warnings=tuple(filter(None, [eligibility.version_warning(fleet, policy)])),
    )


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
    left = {name: skipped.get(name, "it has no maintenance pending") for name in names if name not in nodes}

    batches = []
    if len(chosen) > 1 and len(nodes) > limit:
        reason = f"these {len(nodes)} nodes need not go together, and the budget is {limit}: name fewer"
        left |= dict.fromkeys(nodes, reason)
    elif chosen:
        parts = [
            replace(each, reason="asked for by a person") for each in rank(chosen, policy, window, now, limit)
        ]
        batch = _batch(parts, policy, limit)
        if added := sorted(nodes - set(names)):
            reason = f"{batch.reason}; {show_list(added)} must go too, and nobody has agreed to that yet"
            batch = batch.model_copy(update={"needs_approval": True, "reason": reason})
        batches.append(batch)
    return Plan(window, now, limit, out, tuple(batches), left)


def batch_of(groups: list[Group], reason: str) -> Batch:
    return Batch(
        nodes=tuple(sorted(name for group in groups for name in group.nodes)),
        workloads=tuple(sorted({str(ref) for group in groups for ref in group.workloads})),
        method="sub_block" if any(group.by_sub_block for group in groups) else "label",
        reason=reason,
        deadline=min(group.deadline for group in groups),
    )


def _batch(parts: list[Urgency], policy: Policy, limit: int) -> Batch:
    first = parts[0]
    groups = [part.group for part in parts]
    size = sum(len(group.nodes) for group in groups)
    if all(group.idle for group in groups):
        reason = f"idle, so nothing is stopped (deadline {policy.local(first.group.deadline)})"
    else:
        reason = first.reason
    if first.group.by_sub_block:
        reason += "; a sub-block goes down as one"
    elif len(first.group.nodes) > 1:
        reason += "; these nodes share a job, which is paused once"
    oversized = len(groups) == 1 and size > limit
    allowed = size <= policy.max_oversized_batch
    if oversized:
        reason += f"; {size} nodes exceed the budget of {limit}, "
        reason += "within max_oversized_batch" if allowed else "so it needs approval"
    return batch_of(groups, reason).model_copy(
        update={
            "deadline": first.deadline,
            "due": first.due,
            "urgent": first.last_window,
            "oversized": oversized,
            "needs_approval": oversized and not allowed,
        }
    )


def no_budget(cost: int, limit: int, out: Collection[str]) -> str:
    return (
        f"the budget is {count(limit, 'node')}, with {len(out)} out already ({show_list(sorted(out))}), "
        f"and this needs {cost} more"
    )


def _no_room(policy: Policy, limit: int, *, fits: bool) -> str:
    duration = show_duration(policy.expected_duration)
    if not fits:
        return f"a batch takes about {duration}, which does not fit in what is left of the window"
    return f"the window is full, at a budget of {count(limit, 'node')} and about {duration} a batch"
