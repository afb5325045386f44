"""Judging a planned batch again, against the cluster as it is now."""

from datetime import datetime

from pitstop.model import gke
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.rules.drain import floors, losses, stopping
from pitstop.rules.faults import remedies, signals
from pitstop.rules.planning import domains, eligibility
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim, Phase

GONE = Code.NODE_GONE.because("the node was deleted, or replaced by a new one of the same name")
_IS_BACK = Code.NO_FAULT.because("it has come back by itself, so it needs a check and no reset")
_NO_SUB_BLOCK = Code.SUB_BLOCK_UNKNOWN.because("Compute Engine does not name its sub-block")
MOVED = Code.NODE_MOVED.because("its VM has moved to another host since the fault")


def revalidate(fleet: Fleet, claim: Claim, policy: Policy, now: datetime) -> dict[str, Reason]:
    """The members that can no longer go, each with the reason."""
    reasons = {name: GONE for name in claim.nodes if not claim.same_node(name, fleet.nodes.get(name))}
    nodes = [fleet.nodes[name] for name in claim.nodes if name not in reasons]
    workloads = fleet.workloads_on(node.name for node in nodes)
    added = [workload for workload in workloads if str(workload.ref) not in claim.batch.workloads]
    if added and claim.approved:
        return dict.fromkeys(
            claim.nodes, Code.APPROVAL_VOID.because(f"the approval is void: it does not name {added[0].ref}")
        )
    if claim.traits.forced or claim.external:
        return reasons
    postponed = {node.name: why for node in nodes if (why := _postponed_since(node, claim))}
    if postponed and workloads:  # all of a job's nodes wait, or it would stop twice
        return dict.fromkeys(claim.nodes, next(iter(postponed.values())))
    reasons |= postponed

    for node in nodes:
        reason = (
            why_not_now(node, claim, policy, now)
            or _newcomer(fleet, claim, policy, [each for each in added if node.name in each.nodes], now)
            or stopping.blocker(fleet, node.name, policy, now, even_if_silent=claim.traits.call != "maintain")
            or (None if claim.approved else losses.of_nodes(fleet, [node.name], claim.traits, policy))
        )
        if reason:
            reasons[node.name] = reason
    for sub_block in {claim.members[node.name].sub_block for node in nodes}:
        members = [node for node in nodes if node.name in claim.in_sub_block(sub_block)]
        if members and (reason := why_not_sub_block(fleet, members, claim, policy, now)):
            reasons.setdefault(members[0].name, reason)

    for pool in set(filter(None, (claim.members[node.name].slice for node in nodes))):
        if reason := why_not_slice(fleet.slices.get(pool, []), claim, policy, now):
            reasons.setdefault(claim.in_slice(pool)[0], reason)
    left = claim.without(reasons).nodes
    may_wait = claim.traits.nightly and not (claim.batch.urgent or claim.origin.by_person)
    no_room = losses.service_without_room(fleet, left, policy) if may_wait else None
    if reason := stopping.joint_refusal(fleet, left, policy) or no_room:
        reasons |= dict.fromkeys(left, reason)
    return reasons


def _postponed_since(node: Node, claim: Claim) -> Reason | None:
    """The plan has weighed any earlier postponement, and none holds in the last window."""
    request = node.postponement if claim.traits.nightly and not claim.batch.urgent else None
    if request and request.at >= claim.times[Phase.QUEUED]:
        return Code.POSTPONED.because(f"{request.by} has postponed {node.name}: {request.reason}")
    return None


def why_not_now(node: Node, claim: Claim, policy: Policy, now: datetime) -> Reason | None:
    """Why this member's own state rules out taking it down."""
    faulty = node.name == claim.faulty
    if not claim.traits.forced and (reason := stopping.why_held(node, now)):
        return reason
    if faulty and not (node.quarantined or claim.origin.by_person):
        return Code.UNCORDONED.because("somebody lifted its quarantine")
    if faulty and claim.members[node.name].moved(node):
        return MOVED
    if claim.traits.label == gke.PERFORM_REBOOT:
        return remedies.why_not_reboot(node)
    if claim.traits.call == "reset":
        is_back = node.ready and signals.only_an_outage(claim.require_fault.signals)
        return _IS_BACK if is_back else remedies.why_not_reset(node, policy)
    if claim.traits.call == "report":
        return (
            eligibility.why_not_member(node, policy) if claim.members[node.name].sub_block else _NO_SUB_BLOCK
        )
    if claim.traits.takes_days or not (claim.traits.host_event or claim.upgrade):
        return node.defect
    if (
        node.slice
        and not claim.upgrade
        and policy.by_sub_block(node) != bool(claim.members[node.name].sub_block)
    ):
        return _NO_SUB_BLOCK
    if claim.target_of(node.name) or claim.upgrade:
        return eligibility.why_not_member(node, policy)
    if policy.by_sub_block(node):
        return Code.SUB_BLOCK_UNKNOWN.because(
            "it can be maintained only with its whole sub-block, which Compute Engine does not name"
        )
    reason = eligibility.why_not_startable(node, policy, now)
    return reason if reason or faulty else eligibility.why_left_alone(node, policy)


def why_not_slice(hosts: list[Node], claim: Claim, policy: Policy, now: datetime) -> Reason | None:
    """`hosts` is the slice as it is now, which must be just what the claim has of it."""
    if not hosts:
        return GONE
    if stranger := next((host for host in hosts if host.name not in claim.nodes), None):
        return Code.SLICE_INCOMPLETE.because(f"{stranger.name} is in its slice, and not in the batch")
    return domains.slice_refusal(hosts, policy, now, claim.faulty) if claim.traits.label else None


def why_not_sub_block(
    fleet: Fleet, members: list[Node], claim: Claim, policy: Policy, now: datetime
) -> Reason | None:
    """Why the sub-block call may not be made for exactly these nodes."""
    for node in members:
        if node.event and node.event.ongoing and node.ready:
            return Code.UNDER_WAY.because(f"maintenance is already under way on {node.name}")
    reasons = [eligibility.why_not_startable(node, policy, now) for node in members]
    nothing_to_start = claim.traits.call == "maintain" and all(reasons)
    return reasons[0] if nothing_to_start else domains.sub_block_refusal(fleet, members, policy)


def _newcomer(
    fleet: Fleet, claim: Claim, policy: Policy, added: list[Workload], now: datetime
) -> Reason | None:
    """Why workloads that the plan did not know keep the node. A node that is due goes in spite of most."""
    for workload in added if claim.traits.nightly else ():
        if not claim.batch.workloads or not (claim.batch.due or claim.origin.by_person):
            return Code.NEW_WORKLOAD.because(f"it is no longer idle: {workload.ref} has landed on it")
        if set(floors.among(fleet, [workload], claim.nodes, policy)).difference(claim.batch.floors):
            return Code.NEW_WORKLOAD.because(f"{workload.ref} has landed on it, and has a floor of replicas")
        if stopping.stops_whole(workload, policy):
            for name in sorted(workload.nodes.intersection(fleet.nodes).difference(claim.nodes)):
                if not eligibility.why_not_startable(fleet.nodes[name], policy, now):
                    return Code.NEW_WORKLOAD.because(
                        f"{workload.ref} has landed on it, and would be suspended a second time for {name}"
                    )
    return None
