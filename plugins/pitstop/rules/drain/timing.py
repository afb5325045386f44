"""Stopping a job at the moment that costs least: once it has finished, or just after a checkpoint."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from pitstop.model.annotations import EXPECTED_END, LAST_CHECKPOINT
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import parse_time
from pitstop.model.workload_kinds import Stop
from pitstop.rules.drain import stopping
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim, Downtime, Suspension
from pitstop.state.faults import Impact

# A checkpoint this young is as good as one that is asked for. It also allows for clock skew.
FRESH = timedelta(minutes=2)
LONGEST_HEAD_START = timedelta(days=1)  # the patrol looks at no pods for a deadline that is further off
_OVERRUN = timedelta(minutes=10)


def expected_end(workload: Workload, now: datetime) -> datetime | None:
    """None if it names no time, or one that has passed."""
    end = max(_times(workload.annotated(EXPECTED_END)), default=None)
    return end if end and end > now else None


def falls_due(fleet: Fleet, names: Iterable[str], now: datetime) -> datetime | None:
    """When Compute Engine may take the first of these nodes down."""
    nodes = filter(None, map(fleet.nodes.get, names))
    return min(filter(None, (node.falls_due(now) for node in nodes)), default=None)


def last_call_lead(fleet: Fleet, names: Collection[str], policy: Policy) -> timedelta:
    """How long before Compute Engine's own start the work on these nodes must begin to stop."""
    return policy.last_call_lead + _head_start(fleet.workloads_on(names), policy)


def _head_start(workloads: Iterable[Workload], policy: Policy) -> timedelta:
    """The last third of `last_call_lead` is for the grace period. A longer one brings everything forward."""
    grace = max((pod.grace for each in workloads for pod in each.pods), default=timedelta())
    return min(max(timedelta(), grace - policy.last_call_lead / 3), LONGEST_HEAD_START)


def latest_stop(
    fleet: Fleet, workload: Workload, waits_for: str | None, claim: Claim, policy: Policy, now: datetime
) -> datetime:
    """No wait runs past this. A checkpoint is worth half of the lead that a last call has."""
    last_call = claim.traits.forced
    lead = policy.last_call_lead / (1 if waits_for == "end" and not last_call else 2)
    lead += _head_start([workload], policy)
    own = claim.batch.deadline - lead if last_call else claim.trigger_by - policy.drain_timeout / 2
    due = falls_due(fleet, workload.nodes.union(claim.nodes), now)
    return min(own, due - lead) if due else own


def plan_suspension(
    fleet: Fleet, workload: Workload, claim: Claim, policy: Policy, now: datetime
) -> Suspension:
    """How this claim will suspend the job, and what it waits for first."""
    brief = not claim.traits.takes_days
    keeps_nodes = brief and stopping.keeps_its_place(workload, policy)
    pods = [pod for pod in workload.pods if pod.node in claim.nodes or not fleet.is_stranded(pod)]
    suspension = Suspension(
        switch=str((workload.admission or workload).ref),
        pods=len(pods),
        queue=stopping.queue_of(workload, policy) if brief else None,
        nodes=tuple(sorted({pod.node for pod in pods})) if keeps_nodes else (),
        by_topology=bool(workload.admission and workload.admission.kueue.by_topology),
    )
    if claim.faulty in workload.nodes and claim.require_fault.impact is Impact.FATAL:
        return suspension  # it is unlikely to get any further
    end, latest = expected_end(workload, now), latest_stop(fleet, workload, "end", claim, policy, now)
    if end and end <= min(now + policy.finish_wait, latest):
        return suspension.replace(waits_for="end", until=min(end + _OVERRUN, latest))
    latest = latest_stop(fleet, workload, "checkpoint", claim, policy, now)
    if workload.annotated(LAST_CHECKPOINT) and (until := min(now + policy.checkpoint_wait, latest)) > now:
        return suspension.replace(waits_for="checkpoint", until=until)
    return suspension


def why_not_yet(
    workload: Workload, suspension: Suspension, announced: datetime, now: datetime
) -> Reason | None:
    if suspension.until is None or now >= suspension.until:
        return None
    if suspension.waits_for == "end":
        return Code.JOB_FINISHING.because(f"{workload.ref} is about to finish")
    saved = any(announced - FRESH <= at <= now + FRESH for at in _times(workload.annotated(LAST_CHECKPOINT)))
    return (
        None if saved else Code.AWAITING_CHECKPOINT.because(f"{workload.ref} has yet to write a checkpoint")
    )


def _times(texts: Iterable[str]) -> list[datetime]:
    found = []
    for text in set(texts):
        try:
            found.append(parse_time(text, default_zone=UTC))
        except ValueError:
            continue  # as `never`, before the first checkpoint
    return found


def downtime(
    fleet: Fleet, workload: Workload, nodes: Collection[str], policy: Policy, now: datetime
) -> Downtime:
    """As a stop begins. A job's time is taken when it is suspended, which may be later, or never."""
    stop, whole = stopping.how_to_stop(workload, policy), stopping.stops_whole(workload, policy)
    return Downtime(
        gpus=fleet.gpus_of(pod for pod in workload.pods if whole or pod.node in nodes),
        restart=policy.restart_cost,
        stopped_at=None if stop is Stop.SUSPEND else now,
    )
