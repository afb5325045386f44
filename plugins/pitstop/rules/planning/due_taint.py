"""The taints that keep new work off nodes with maintenance pending, so that they fall idle by themselves.

One is only a preference. The other is opt-in, for a cluster that is never idle: it bars a node that is due.
"""

from collections.abc import Callable, Mapping
from datetime import datetime

from pitstop.model.annotations import DUE_TAINT
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Reason
from pitstop.rules.drain import self_draining
from pitstop.rules.planning.groups import find_groups
from pitstop.rules.policy import Policy
from pitstop.rules.pools import over_pool_budget


def is_avoided(node: Node, policy: Policy) -> bool:
    """Whether it should have the taint that makes the scheduler prefer other nodes."""
    pending = node.event is not None and not node.event.ongoing
    return policy.prefer_clean_nodes and pending and policy.manages(node)


def tainted(fleet: Fleet) -> set[str]:
    return {name for name, node in fleet.nodes.items() if DUE_TAINT in node.taints}


def is_near(node: Node, policy: Policy, now: datetime) -> bool:
    return bool(policy.taint_lead is not None and node.event and node.event.start - now <= policy.taint_lead)


def wanted(
    fleet: Fleet,
    policy: Policy,
    now: datetime,
    claimed: Mapping[str, Reason],
    may_taint: Callable[[Node], bool],
) -> set[str]:
    """Tainted nodes count as out, so they take at most half of the budget. `claimed` names the claimed nodes.

    No taint keeps Slurm from starting jobs, so its nodes get none.
    """
    if policy.taint_lead is None:
        return set()
    limit, present = policy.limit(fleet), tainted(fleet)
    out = (policy.out(fleet) - present).union(claimed)
    share, chosen = max(1, limit // 2), set[str]()
    budgets = policy.pool_budgets(fleet)
    groups = [
        group
        for group in find_groups(fleet, policy, now, claimed)[0]
        if all(may_taint(fleet.nodes[name]) for name in group.nodes)
        if not any(self_draining.applies(each, policy) for each in fleet.workloads_on(group.nodes, idle=True))
    ]
    for group in sorted(groups, key=lambda each: (present.isdisjoint(each.nodes), each.deadline, each.nodes)):
        more = chosen | (set(group.nodes) - out)
        # One that is tainted already stays so when others fail, or its wait would have been for nothing.
        has_room = present.issuperset(group.nodes) or (
            len(out | more | present) <= limit
            and not over_pool_budget(budgets, group.nodes, out | chosen | present)
        )
        if group.deadline - now <= policy.taint_lead and len(more) <= share and has_room:
            chosen = more
    return chosen
