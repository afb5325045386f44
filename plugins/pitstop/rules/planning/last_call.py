"""The fourth rule: when Compute Engine is about to start anyway, stop the work gracefully first."""

from collections.abc import Collection
from datetime import datetime, timedelta

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.drain import timing
from pitstop.rules.planning import domains
from pitstop.rules.planning.groups import batch_of, tie
from pitstop.rules.policy import Policy
from pitstop.state.claims import Batch


def may_be_imminent(node: Node, policy: Policy, now: datetime) -> bool:
    """Whether its deadline is so near that its pods' grace periods must be looked at."""
    is_near = node.falls_due_within(policy.last_call_lead + timing.LONGEST_HEAD_START, now)
    return is_near and policy.manages(node) and not node.defect


def is_imminent(fleet: Fleet, going: Collection[Node], policy: Policy, now: datetime) -> bool:
    """Whether these nodes, which go down together, are about to be shut down for maintenance."""
    near = [node for node in going if may_be_imminent(node, policy, now)]
    lead = timing.last_call_lead(fleet, [node.name for node in going], policy) if near else timedelta()
    return any(node.falls_due_within(lead, now) for node in near)


def plan_last_calls(fleet: Fleet, policy: Policy, now: datetime, claimed: Collection[str]) -> list[Batch]:
    """One batch for each set of nodes that is about to go down together."""
    together = domains.find(fleet, policy.goes_down_together)
    units, looked_at = [], set[str]()
    for node in fleet.nodes.values():
        emptied = node.quarantined and not fleet.workloads_on([node.name]) and not node.slice
        members = together.get(node.name, [node])
        if (
            node.name in claimed
            or emptied
            or node.name in looked_at
            or not may_be_imminent(node, policy, now)
        ):
            continue
        looked_at.update(each.name for each in members)
        going = [
            each for each in members if each.name not in claimed and policy.manages(each) and not each.defect
        ]
        if is_imminent(fleet, going, policy, now):
            units.append(going)
    groups = sorted(tie(fleet, policy, units, now), key=lambda group: (group.deadline, group.nodes))
    return [
        batch_of([group], f"last call: Compute Engine starts at {policy.local(group.deadline)} in any case")
        for group in groups
    ]
