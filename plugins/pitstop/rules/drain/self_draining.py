"""Work that drains itself, as Slurm's does: the cordon stops new jobs, and the rest run to their end."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from pitstop.model.annotations import EXPECTED_END
from pitstop.model.fleet import Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import parse_time
from pitstop.model.workload_kinds import SelfDrain
from pitstop.model.workloads import Pod
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim


def applies(workload: Workload, policy: Policy) -> bool:
    return isinstance(policy.kinds.get(workload.ref.kind), SelfDrain)


def busy_pods(workloads: Iterable[Workload], nodes: Collection[str], policy: Policy) -> list[Pod]:
    return [
        pod
        for workload in workloads
        if applies(workload, policy)
        for pod in workload.pods
        if pod.node in nodes and not (pod.idle or pod.pending or pod.ends_by)
    ]


def end_of(pods: Iterable[Pod]) -> datetime | None:
    """None unless each of them says when its work ends."""
    try:
        return max(
            (parse_time(pod.annotations[EXPECTED_END], default_zone=UTC) for pod in pods), default=None
        )
    except (KeyError, ValueError):
        return None


def time_limit(pods: list[Pod], claim: Claim, policy: Policy, now: datetime) -> datetime:
    """For the drain of nodes with these busy pods. Maintenance waits for as long as Compute Engine does."""
    if claim.traits.nightly:
        starts = (claim.members[name].event_start for name in claim.nodes)
        return min(filter(None, starts), default=claim.batch.deadline)  # which a blackout may have moved
    end = max(now, end_of(pods) or now)
    window = policy.calendar_of(claim.pools).window_at(end) if _keeps_to_windows(claim) else None
    return max(end, window.start if window else end) + policy.drain_timeout


def why_not_yet(claim: Claim, policy: Policy, now: datetime, due: datetime | None) -> Reason | None:
    """For work that has ended after its batch's window: the next one is awaited, if there is time."""
    if not _keeps_to_windows(claim):
        return None
    calendar = policy.calendar_of(claim.pools)
    window = calendar.window_at(now)
    any_hour = policy.idle_any_time and claim.traits.nightly and calendar.ahead_of_blackout(now) == now
    if (
        window is None
        or window.is_open(now)
        or any_hour
        or window.start >= min(due or claim.deadline, claim.deadline)
    ):
        return None
    return Code.WINDOW_NOT_OPEN.because(
        f"its work has ended, and a window opens at {policy.local(window.start)}"
    )


def note(pod: Pod, policy: Policy) -> Reason:
    end = None if pod.idle else end_of([pod])
    until = f", and its work runs until {policy.local(end)}" if end else ""
    return Code.DRAINING_ITSELF.because(f"pod {pod} is not drained yet{until}")


def _keeps_to_windows(claim: Claim) -> bool:
    return claim.traits.planned and not (claim.traits.reboots or claim.origin.window_overridden)
