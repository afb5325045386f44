"""Which nodes go down together: those of a reservation's sub-block, and those of a multi-host TPU slice."""

from collections import defaultdict
from collections.abc import Callable, Collection
from datetime import datetime

from pitstop.model import gke
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.rules.planning import eligibility
from pitstop.rules.policy import Policy
from pitstop.state.claims import Method

Domains = dict[str, list[Node]]  # for each node that does not go alone, all that go with it


def of_maintenance(fleet: Fleet, policy: Policy) -> Domains:
    return find(fleet, policy.by_sub_block)


def find(fleet: Fleet, by_sub_block: Callable[[Node], bool]) -> Domains:
    """A slice may span sub-blocks, or share one with other slices, and all of those then go as one."""
    parts: dict[tuple[str, str], list[Node]] = defaultdict(list)
    # Nobody waits for a host that is away for repair, and nothing runs on it that could be hurt.
    for node in (each for each in fleet.nodes.values() if not each.in_repair):
        if by_sub_block(node) and (sub_block := _sub_block_of(node)):
            parts["sub-block", sub_block].append(node)
        if node.slice:
            parts["slice", node.slice].append(node)
    found: Domains = {}
    for part in parts.values():
        known = {id(some): some for node in part if (some := found.get(node.name))}
        whole = {node.name: node for some in (*known.values(), part) for node in some}
        members = list(whole.values())
        found |= dict.fromkeys(whole, members)
    return found


def method_of(nodes: Collection[Node], policy: Policy) -> Method:
    if any(node.slice for node in nodes):
        return "slice"
    return "sub_block" if any(map(policy.by_sub_block, nodes)) else "label"


def refusal(fleet: Fleet, members: list[Node], policy: Policy, at: datetime) -> Reason | None:
    """Why the maintenance of a domain cannot be started for exactly these nodes."""
    slices: dict[str, list[Node]] = defaultdict(list)
    sub_blocks: dict[str | None, list[Node]] = defaultdict(list)
    for node in members:
        if node.slice:
            slices[node.slice].append(node)
        if policy.by_sub_block(node):
            sub_blocks[_sub_block_of(node)].append(node)
    reasons = [
        *(slice_refusal(hosts, policy, at) for hosts in slices.values()),
        *(sub_block_refusal(fleet, some, policy) for some in sub_blocks.values()),
    ]
    return next(filter(None, reasons), None)


def why_incomplete(hosts: list[Node]) -> Reason | None:
    if len(hosts) == hosts[0].slice_size:
        return None
    return Code.SLICE_INCOMPLETE.because(
        f"slice {hosts[0].slice} has {len(hosts)} of its {hosts[0].slice_size} hosts"
    )


def slice_refusal(
    hosts: list[Node], policy: Policy, at: datetime, faulty: str | None = None
) -> Reason | None:
    """GKE recreates a slice that has an unhealthy host, so only the remedy for that host may start one."""
    for host in hosts:
        reason = eligibility.why_not_startable(host, policy, at) if host.event else None
        reason = reason or (None if faulty else eligibility.why_left_alone(host, policy))
        if reason:
            return reason.within(f"its slice goes down as one, and {host.name} cannot: ")
    nothing = (
        None if any(host.event for host in hosts) else eligibility.why_not_startable(hosts[0], policy, at)
    )
    return why_incomplete(hosts) or nothing


def sub_block_refusal(fleet: Fleet, members: list[Node], policy: Policy) -> Reason | None:
    """Why the sub-block call might take down more than `members`. Silent without Compute Engine's data."""
    vms = [node.vm for node in members if node.vm]
    names = {vm.sub_block for vm in vms}
    if not names:
        return None
    name = names.pop()
    if name is None or names:
        return Code.SUB_BLOCK_UNKNOWN.because(
            "Compute Engine does not place these VMs in one reservation sub-block"
        )
    short = name.rsplit("/", 1)[-1]
    in_use = fleet.sub_block_use.get(name, "it was not asked")
    if isinstance(in_use, str):
        return Code.SUB_BLOCK_UNKNOWN.because(f"cannot tell who else uses sub-block {short}: {in_use}")
    ours = sum(vm.uses_reservation for vm in vms)
    if in_use > ours:
        only_by_call = any(node.is_tpu or policy.goes_down_together(node) for node in members)
        way_out = "" if only_by_call else " (see maintenance.grouped)"
        shared = f"sub-block {short} holds {in_use} VMs, only {ours} of them ours"
        return Code.SUB_BLOCK_SHARED.because(f"{shared}; the call would stop all{way_out}")
    return None


def _sub_block_of(node: Node) -> str | None:
    return node.labels.get(gke.SUB_BLOCK_ID) or (node.vm.sub_block if node.vm else None)
