"""Turning a planned batch into a queued claim: its name and its time limits."""

import hashlib
import re
from datetime import datetime, timedelta

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import TERMINATION_NOTICE
from pitstop.model.runs import RunRef
from pitstop.model.windows import Window
from pitstop.model.workloads import Ref
from pitstop.rules.planning import eligibility, groups
from pitstop.rules.policy import Policy
from pitstop.state.claims import Batch, Claim, Decision, Member, Origin, Phase
from pitstop.state.faults import Fault
from pitstop.state.operation_types import OperationType

_TIME_TO_START = timedelta(hours=2)  # outside any window: for an approval and for room in the budget


def window_from(start: datetime, policy: Policy) -> Window:
    """A window for work outside the configured ones: an override, or idle nodes at any hour."""
    return Window(start, start + _TIME_TO_START + policy.expected_duration)


def last_call_window(batch: Batch, now: datetime) -> Window:
    return Window(now, max(now, batch.deadline) + TERMINATION_NOTICE)


def fault_batch(kind: OperationType, fault: Fault, fleet: Fleet, policy: Policy, now: datetime) -> Batch:
    """The faulty node alone; or with its whole sub-block, if its remedy can be started no other way."""
    domain = eligibility.domain_of(fleet.nodes[fault.node], policy) if kind.traits.by_sub_block else None
    others = eligibility.domains(fleet, policy).get(domain, []) if domain else []
    names = sorted({fault.node, *(node.name for node in others)})
    together, stops = len(names) > 1, kind.traits.drains
    return Batch(
        nodes=tuple(names),
        workloads=tuple(str(each.ref) for each in fleet.workloads_on(names) if stops),
        method="sub_block" if domain else "label",
        reason=fault.why + f"; all {len(names)} nodes of its sub-block go down for it" * together,
        deadline=now,
        oversized=together and len(names) > policy.limit(fleet),
        stops=groups.stops_on(fleet, names, policy) if stops else {},
        needs_approval=together or kind.traits.always_asks,
    )


def start_by(batch: Batch, kind: OperationType, window: Window, policy: Policy, now: datetime) -> datetime:
    if not kind.traits.nightly:
        return window.end
    if not batch.urgent:
        return window.end - policy.expected_duration
    # It need not finish inside the window, but its drain must, or it would stop jobs for nothing.
    return window.end - min(policy.drain_timeout, (window.end - now) / 2)


def run_id_stem(cluster: str, kind: OperationType, batch: Batch, fleet: Fleet) -> str:
    """The same nodes, not rebooted since, always give the same stem. The attempt number follows it."""
    nodes = [fleet.nodes[name] for name in batch.nodes]
    if batch.method == "sub_block" and nodes[0].vm and nodes[0].vm.sub_block:
        subject = nodes[0].vm.sub_block.rsplit("/", 1)[-1]
    elif batch.workloads and (kind.traits.nightly or kind.traits.forced):
        subject = Ref.parse(batch.workloads[0]).name
    else:
        subject = nodes[0].name if len(nodes) == 1 else f"{len(nodes)}-idle-nodes"
    digest = hashlib.sha256(" ".join(f"{node.uid}:{node.boot_id}" for node in nodes).encode()).hexdigest()
    return "__".join([cluster, kind, re.sub(r"[^A-Za-z0-9-]", "-", subject)[-60:], digest[:8]])


def queued_claim(
    run_id: str,
    kind: OperationType,
    batch: Batch,
    *,
    fleet: Fleet,
    policy: Policy,
    window: Window,
    origin: Origin,
    decision: Decision | None,
    fault: Fault | None,
    now: datetime,
) -> Claim:
    latest = start_by(batch, kind, window, policy, now)
    nodes = [fleet.nodes[name] for name in batch.nodes]
    return Claim(
        id=run_id,
        holder=RunRef(dag_id=kind.traits.dag_id, run_id=run_id),
        held_since=now,
        kind=kind,
        batch=batch,
        members={
            node.name: Member.of(node, kind, fault, by_sub_block=policy.by_sub_block(node)) for node in nodes
        },
        origin=origin,
        fault=fault,
        start_by=latest,
        trigger_by=window.end,
        decision=decision,
        times={Phase.QUEUED: now},
        deadline=latest,
    )
