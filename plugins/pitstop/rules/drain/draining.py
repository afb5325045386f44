"""What a drain may do next."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count, show_list
from pitstop.model.workload_kinds import Stop
from pitstop.model.workloads import Pod, Ref
from pitstop.rules.batch.revalidation import GONE
from pitstop.rules.drain import floors, self_draining, stopping, timing
from pitstop.rules.policy import Policy
from pitstop.state.claims import Claim, Phase
from pitstop.state.moves import Move

KUBELET_LAG = timedelta(seconds=60)  # between the end of a grace period and the pod's removal
_TIME_TO_RESTART = timedelta(minutes=1)  # for the controller of a group that has lost a pod
_TIME_TO_RETURN = timedelta(minutes=5)


@dataclass
class Drain:
    lost: dict[str, Reason] = field(default_factory=dict)  # members that are no longer ours to drain
    busy: dict[str, Reason] = field(default_factory=dict)  # idle ones that got work before they were drained
    evict: list[Pod] = field(default_factory=list)
    suspend: list[Workload] = field(default_factory=list)
    blocked: list[Reason] = field(default_factory=list)
    waiting: list[Reason] = field(default_factory=list)  # jobs that are given time to finish or to checkpoint
    remaining: list[Pod] = field(default_factory=list)
    returned: list[Reason] = field(default_factory=list)  # evicted pods that are back, in spite of the cordon
    may_return: list[Reason] = field(default_factory=list)  # and those that have yet to land anywhere
    groups: list[Workload] = field(default_factory=list)  # of which one pod is evicted
    sooner: list[Workload] = field(default_factory=list)  # whose waits an event has moved into
    last_call_at: datetime | None = None  # from when a drain that is held up must make way for a last call

    @property
    def done(self) -> bool:
        return not (self.remaining or self.lost or self.suspend or self.may_return)

    @property
    def note(self) -> Reason:
        if waits := self.blocked + self.may_return + self.waiting:
            return Reason.joined(waits[:3])
        return Reason(f"{count(len(self.remaining), 'pod')} still there: {show_list(self.remaining)}")

    def must_give_way(self, now: datetime) -> bool:
        return bool((self.blocked or self.may_return) and self.last_call_at and now >= self.last_call_at)

    def deadline(self, limit: datetime) -> datetime:
        """`limit`, or later if all that is left to do is to let pods use their grace periods."""
        ends = [pod.ends_by + KUBELET_LAG for pod in self.remaining if pod.ends_by]
        return limit if self.blocked else max([limit, *ends])


def why_lost(fleet: Fleet, claim: Claim, name: str) -> Reason | None:
    node = claim.same_node(name, fleet.nodes.get(name))
    if node is None:
        return GONE
    return None if node.cordoned_by(claim.id) else Code.UNCORDONED.because("somebody uncordoned it")


def assess(fleet: Fleet, claim: Claim, moves: Mapping[str, Move], policy: Policy, now: datetime) -> Drain:
    drain = Drain(lost={name: why for name in claim.nodes if (why := why_lost(fleet, claim, name))})
    nodes = set(claim.without(drain.lost).nodes)
    if not claim.traits.forced and (due := timing.falls_due(fleet, nodes, now)):
        drain.last_call_at = due - timing.last_call_lead(fleet, nodes, policy)
    # A node that is not Ready may only be out of touch, so before a report its pods get a while to end.
    reports = claim.report is not None or claim.traits.call == "report"
    patient = reports and now < claim.times[Phase.DRAINING] + policy.unready_wait
    awake = {name for name, node in fleet.nodes.items() if node.ready or (patient and name in nodes)}
    jobs, groups = [], []
    for workload in fleet.workloads.values():
        here = [pod for pod in workload.pods if pod.node in nodes and pod.uid not in claim.staying]
        move, is_suspended = moves.get(str(workload.ref)), workload.switch and workload.switch.suspended
        move = move if move and claim.id in move.causes else None
        # A suspended job may need all of its pods to write a checkpoint. Those on dead nodes never leave.
        drain.remaining += [
            pod for pod in (workload.pods if move and is_suspended else here) if pod.node in awake
        ]
        staying = [pod for pod in here if not pod.ends_by]
        if is_suspended or not staying:
            continue
        stop = stopping.how_to_stop(workload, policy)
        if reason := _refusal(claim, workload, move, stop, staying, policy, now):
            drain.blocked += [reason] if any(pod.node in awake for pod in staying) else []
        elif stop is Stop.SUSPEND:
            jobs.append(workload)
        elif back := [pod for pod in staying if _has_returned(claim, pod)]:
            cordon = "the cordon, which it tolerates" if back[0].tolerates_cordon else "the cordon"
            drain.returned.append(
                Reason(f"pod {back[0]} of {workload.ref} came to {back[0].node} in spite of {cordon}")
            )
        elif stop is Stop.GROUP:
            groups += [workload] if any(pod.node in awake for pod in staying) else []
        else:
            choose = _let_drain if stop is Stop.DRAIN else _keep_floor
            choose(drain, fleet, claim, workload, [pod for pod in staying if pod.node in awake], policy, now)
    drain.blocked += drain.returned
    drain.may_return = _unplaced(fleet, claim, nodes, now)
    _choose_groups(drain, fleet, claim, groups, policy, now)
    _choose_suspensions(drain, fleet, claim, jobs)
    _time_suspensions(drain, fleet, claim, moves, policy, now)
    return drain


def _let_drain(
    drain: Drain,
    fleet: Fleet,
    claim: Claim,
    workload: Workload,
    pods: list[Pod],
    policy: Policy,
    now: datetime,
) -> None:
    """Even an idle pod must be drained first, or it could be given a job as it is evicted."""
    was_busy, forced = str(workload.ref) in claim.stopped, claim.traits.forced
    last_chance = timing.latest_stop(fleet, replace(workload, pods=tuple(pods)), None, claim, policy, now)
    for pod in pods:
        if pod.drained or pod.pending or (forced and now >= last_chance):
            if was_busy and (wait := self_draining.why_not_yet(claim, policy, now, drain.last_call_at)):
                drain.blocked.append(wait)
            else:
                drain.evict.append(pod)
        elif not (pod.idle or was_busy) and claim.traits.nightly:
            drain.busy[pod.node] = Code.NEW_WORKLOAD.because(f"it is no longer idle: pod {pod} has work")
        else:
            ends_in_time = forced and (self_draining.end_of([pod]) or last_chance) < last_chance
            (drain.waiting if pod.idle or ends_in_time else drain.blocked).append(
                self_draining.note(pod, policy)
            )


def _keep_floor(
    drain: Drain,
    fleet: Fleet,
    claim: Claim,
    workload: Workload,
    pods: list[Pod],
    policy: Policy,
    now: datetime,
) -> None:
    found = _floor(fleet, claim, workload, policy)
    serving = list(filter(floors.serves, pods))
    kept = serving[found.to_spare :] if found else []
    drain.evict += [pod for pod in pods if pod not in kept]
    drain.blocked += [found.refusal] if found and kept else []


def _floor(fleet: Fleet, claim: Claim, workload: Workload, policy: Policy) -> floors.Replicas | None:
    """Only work that Pitstop has chosen keeps to it."""
    return floors.replicas(fleet, workload, claim.nodes, policy) if claim.traits.planned else None


def _has_returned(claim: Claim, pod: Pod) -> bool:
    """Evicting it again would only go round in a circle."""
    replaces_one = bool(claim.pods_before) and not pod.system
    return pod.uid not in claim.pods_before and (pod.tolerates_cordon or replaces_one)


def _unplaced(fleet: Fleet, claim: Claim, nodes: set[str], now: datetime) -> list[Reason]:
    """A pod that tolerates the cordon is gone for good only once its successor is on another node.

    One that has not come within minutes may never come, as when its workload has been scaled down.
    """
    found = []
    for name, size in claim.replicas.items():
        workload = fleet.workloads.get(Ref.parse(name))
        placed = sum(pod.node not in nodes and not pod.ends_by for pod in workload.pods) if workload else 0
        leaving = workload is not None and not workload.nodes.isdisjoint(nodes)
        if placed < size and (leaving or now < claim.times[Phase.DRAINING] + _TIME_TO_RETURN):
            found.append(
                Reason(f"{name} tolerates the cordon, and has {placed} of its {size} pods elsewhere")
            )
    return found


def _time_suspensions(
    drain: Drain, fleet: Fleet, claim: Claim, moves: Mapping[str, Move], policy: Policy, now: datetime
) -> None:
    for job in list(drain.suspend):
        move = moves[str(job.ref)]
        if note := timing.why_not_yet(job, move, now):
            drain.waiting.append(note)
            drain.suspend.remove(job)
            if move.stop_by and move.stop_by > timing.latest_stop(
                fleet, job, move.waits_for, claim, policy, now
            ):
                drain.sooner.append(job)


def _choose_groups(
    drain: Drain, fleet: Fleet, claim: Claim, groups: list[Workload], policy: Policy, now: datetime
) -> None:
    """Evicting one pod of a group makes its controller delete the rest, which no budget is asked about."""
    taken = set()
    for group in groups:
        parent = str(group.ref).rpartition("/")[0]
        in_turn = None if claim.traits.forced else stopping.sibling_down(fleet, group)
        found = _floor(fleet, claim, group, policy)
        too_few = found.refusal if found and found.here and not found.to_spare else None
        here = [pod for pod in group.pods if pod.node in claim.nodes and not pod.ends_by]
        if since := claim.restarting_groups.get(str(group.ref)):
            drain.evict += here if now >= since + _TIME_TO_RESTART else []
            taken.add(parent)
        elif reason := in_turn or too_few or stopping.suspend_refusal(fleet, [group]):
            drain.blocked.append(reason)
        elif parent not in taken or claim.traits.forced:
            taken.add(parent)
            drain.evict += stopping.first_to_evict(here)
            drain.groups.append(group)


def _choose_suspensions(drain: Drain, fleet: Fleet, claim: Claim, jobs: list[Workload]) -> None:
    if claim.traits.forced:  # save whichever can be saved
        for job in jobs:
            if reason := stopping.suspend_refusal(fleet, [*drain.suspend, job]):
                drain.blocked.append(reason)
            else:
                drain.suspend.append(job)
    elif reason := stopping.suspend_refusal(fleet, jobs):
        drain.blocked.append(reason)
    elif not (drain.blocked or drain.evict or drain.may_return or drain.busy or drain.waiting):
        # Jobs go last, so that none is suspended for a drain that an eviction then holds up for good.
        drain.suspend += jobs


def _refusal(
    claim: Claim,
    workload: Workload,
    move: Move | None,
    stop: Stop | Reason,
    pods: list[Pod],
    policy: Policy,
    now: datetime,
) -> Reason | None:
    if isinstance(stop, Reason):
        return stop
    if str(workload.ref) not in claim.stopped and not (workload.system or stop is Stop.DRAIN):
        return Code.NEW_WORKLOAD.because(f"{workload.ref} arrived in spite of the cordon")
    if stop is Stop.SUSPEND and (move is None or move.has_stopped):
        return Reason(f"somebody resumed {workload.ref}")
    if claim.traits.forced:
        return None
    stopped = workload.pods if stop.whole else pods
    return stopping.protection(workload, stopped, policy, now, for_fault=claim.faulty in workload.nodes)
