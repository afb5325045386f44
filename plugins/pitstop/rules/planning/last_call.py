"""The fourth rule: when Compute Engine is about to start anyway, stop the work gracefully first."""

from collections.abc import Collection
from datetime import datetime

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.planning import domains
from pitstop.rules.planning.groups import batch_of, tie
from pitstop.rules.policy import Policy
from pitstop.state.claims import Batch


def is_imminent(node: Node, policy: Policy, now: datetime) -> bool:
    """Whether the node is about to be shut down for maintenance, and has not been yet."""
    return node.falls_due_within(policy.last_call_lead, now) and policy.manages(node) and not node.defect


def plan_last_calls(fleet: Fleet, policy: Policy, now: datetime, held: Collection[str]) -> list[Batch]:
    """One batch for each set of nodes that is about to go down together."""
    together = domains.find(fleet, policy.goes_down_together)
    units = {}
    for node in fleet.nodes.values():
        emptied = node.quarantined and not fleet.workloads_on([node.name]) and not node.slice
        if node.name not in held and not emptied and is_imminent(node, policy, now):
            members = together.get(node.name, [node])
            units[members[0].name] = [
                each for each in members if each.name not in held and policy.manages(each) and not each.defect
            ]
    groups = sorted(tie(fleet, policy, units.values(), now), key=lambda group: (group.deadline, group.nodes))
    return [
        batch_of([group], f"last call: Compute Engine starts at {policy.local(group.deadline)} in any case")
        for group in groups
    ]
