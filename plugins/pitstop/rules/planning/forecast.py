"""Looking ahead: the planner's rules, applied to each later window in turn."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code, code_of
from pitstop.model.windows import Window
from pitstop.rules.drain import stopping
from pitstop.rules.planning.groups import batch_of
from pitstop.rules.planning.plans import Forecast
from pitstop.rules.planning.urgency import Backlog, Why, ranked
from pitstop.rules.planning.waves import FULL, MAX_BATCHES, Filling, fill
from pitstop.rules.policy import Policy
from pitstop.rules.pools import Capacity

AtRisk = dict[str, tuple[datetime, str]]


def look_further(
    waiting: list[Backlog],
    first: Window,
    at: datetime,
    tonight: Filling,
    policy: Policy,
    capacity: Capacity,
    at_risk: AtRisk,
) -> Forecast:
    """Windows of several pools that open at one moment are one night. Those open at `at` are the first."""
    opening: dict[datetime, list[tuple[Backlog, int]]] = defaultdict(list)
    for backlog in waiting:
        for night, own in enumerate(backlog.windows):
            opening[first.start if night == 0 and own.start <= at else own.start].append((backlog, night))
    nights = []
    for start, some in sorted(opening.items(), key=lambda item: item[0]):
        window, filling = first, tonight
        if start != first.start:
            window = Window(start, max(backlog.windows[night].end for backlog, night in some))
            filling = fill(ranked(some, start, takeable=True), policy, window, start, capacity)
        capped, full = set(filling.no_room), len(filling.taken) >= MAX_BATCHES
        unplaced = [each for each in (*filling.no_room, *filling.over_budget) if each.why is Why.LAST_WINDOW]
        last = f"its last window, on {policy.local(window.start)}, has no room for it"
        for each in (*filling.overflow, *unplaced):
            reason = (
                Code.WINDOW_FULL.because(f"{last}: {FULL}")
                if full and each in capped
                else Code.OVER_BUDGET.because(
                    f"{last} within the budget of {capacity.tightest(each.group.nodes)}"
                )
            )
            at_risk |= dict.fromkeys(each.group.nodes, (each.group.deadline, reason))
        settled = {each.group.nodes[0] for parts in (*filling.taken, unplaced) for each in parts}
        for backlog, _ in some:
            backlog.remove(settled)
        if filling.taken:
            batches = tuple(batch_of([each.group for each in parts], "") for parts in filling.taken)
            nights.append((window, batches))
            at_risk |= _too_late(filling, window, policy)
    return Forecast(tuple(nights), at_risk)


def unplannable(fleet: Fleet, blocked: Mapping[str, str], policy: Policy) -> AtRisk:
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
                and not stopping.blocker(
                    fleet, node.name, policy, node.event.start - policy.horizon_of(node.pools)
                )
            )
            or (node.receipt and node.receipt.event_start == node.event.start)
        )
    }


def _too_late(filling: Filling, window: Window, policy: Policy) -> AtRisk:
    """The groups whose pool has no window before their deadline, or whose own work will outlast it."""
    found: AtRisk = {}
    for group in (each.group for parts in filling.taken for each in parts):
        if group.deadline <= window.start:
            reason = Code.POOL_WINDOW.because("its pool has no window before its deadline")
        elif group.drained_at and group.drained_at > group.deadline:
            reason = Code.DRAINING_ITSELF.because(f"its work runs until {policy.local(group.drained_at)}")
        else:
            continue
        found |= dict.fromkeys(group.nodes, (group.deadline, reason))
    return found
