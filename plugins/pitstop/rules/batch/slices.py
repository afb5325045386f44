"""A multi-host TPU slice through its recreation: GKE replaces all of its nodes, perhaps under new names."""

from collections.abc import Collection, Mapping

from pitstop.model.annotations import SLICE_TAINT
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.batch.recovery import MemberStatus, State
from pitstop.state.claims import Claim

INCOMPLETE = {"key": SLICE_TAINT, "effect": "NoSchedule"}


def successors(claim: Claim, pool: str, present: Collection[Node]) -> dict[str, Node]:
    """For each member that has gone, the new node that takes its place: that of the same name, if any."""
    uids = {node.uid for node in present}
    gone = [name for name in claim.in_slice(pool) if claim.members[name].uid not in uids]
    known = {member.uid for member in claim.members.values()}
    new = {node.name: node for node in present if node.uid not in known}
    same = {name: new.pop(name) for name in gone if name in new}
    return same | dict(zip((name for name in gone if name not in same), new.values(), strict=False))


def needs_cordon(node: Node, claim: Claim) -> bool:
    """A new node has none of Pitstop's annotations, and takes work before anybody has looked at it."""
    ours = node.name in claim.members and claim.same_node(node.name, node)
    settled = node.cordon or (node.receipt and node.receipt.claim == claim.id)
    return bool(ours) and claim.members[node.name].recreated and not settled


def left_incomplete(claim: Claim, found: Mapping[str, MemberStatus]) -> list[str]:
    """The hosts that are about to be released without all the others of their slice."""
    well = {name for name, each in found.items() if each.state in {State.BACK, State.UNTOUCHED}}
    slices = (claim.in_slice(pool) for pool in sorted(claim.followed_slices))
    return [name for hosts in slices if not well.issuperset(hosts) for name in hosts if name in well]


def taint_changes(fleet: Fleet) -> dict[str, bool]:
    """A job that lands on part of a slice never starts, so one quarantined host bars the others."""
    changes = {}
    for hosts in fleet.slices.values():
        broken = any(host.quarantined for host in hosts)
        whole = len(hosts) >= hosts[0].slice_size and not any(host.cordon for host in hosts)
        for host in hosts:
            if SLICE_TAINT in host.taints and whole and not broken:
                changes[host.name] = False
            elif broken and not (SLICE_TAINT in host.taints or host.cordoned):
                changes[host.name] = True
    return changes
