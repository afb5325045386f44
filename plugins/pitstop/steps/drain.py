"""Emptying fenced nodes: pods are evicted, whole jobs are paused, and nothing is forced."""

import logging

from pitstop.checks.batch import look_at_drain
from pitstop.checks.site import Progress, Site
from pitstop.clients.kube_api import EvictionDenied, NamespaceTerminating
from pitstop.core import stopping, timing
from pitstop.core.claims import Claim, Paused, Phase, Status
from pitstop.core.draining import Drain
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import Kind
from pitstop.core.screening import GONE
from pitstop.core.text import count, grouped, show_list
from pitstop.core.workload_kinds import Stop
from pitstop.core.workloads import Pod, Ref
from pitstop.steps import overtaken, pause
from pitstop.steps.fence import drop, rescreen
from pitstop.steps.holding import amend, announce_action, end, enter, holding, why_too_late

log = logging.getLogger(__name__)

_PASSES = 5  # evict, pause, look again; and two to spare, for a dropped node or a change of plan


def drain_nodes(site: Site) -> Progress:
    with holding(site, Phase.FENCED) as claim:
        if claim.reached(Phase.DRAINED):
            return Progress("Drained already")
        if claim.external:
            enter(site, Phase.DRAINED)
            return Progress("GKE drains the node itself, as it has been reported already")
        if reason := why_too_late(site, claim):
            end(site, Status.STOOD_DOWN, reason)
        if not claim.reached(Phase.DRAINING):
            claim = _begin(site, claim)

        for _ in range(_PASSES):
            claim, drain, moved = _one_pass(site, claim)
            if not moved:
                break
        if claim.kind is Kind.LAST_CALL and drain.remaining:
            _note_blocked(site, claim, drain)
        if drain.done:
            enter(site, Phase.DRAINED)
            return Progress(_summary(site, claim))

        deadline = drain.deadline(claim.deadline)
        if site.now() < deadline:
            return Progress(f"Waiting: {drain.note}", deadline)
        if claim.kind is not Kind.LAST_CALL:
            end(site, Status.FAILED, f"the drain did not finish in time: {drain.note}")
        enter(site, Phase.DRAINED, trouble=f"the last call could not finish: {drain.note}")
        return Progress(f"Out of time, and the nodes stay fenced: {drain.note}")


def _summary(site: Site, claim: Claim) -> str:
    if claim.staying:
        pods = count(len(claim.staying), "pod")
        return f"Only {pods} left, for GKE to evict in turns; the upgrade stops {show_list(claim.stopped)}"
    stopped = [_what_became_of(site, claim, workload) for workload in claim.stopped]
    stuck = [pod for name in claim.nodes for pod in site.kube.pods(node=name)] if claim.report else []
    left = f"The node is not Ready, and cannot end {show_list(stuck)}" if stuck else "No workload pod is left"
    return f"{left}; {show_list(stopped) or 'the nodes were idle'}"


def _what_became_of(site: Site, claim: Claim, workload: str) -> str:
    paused = claim.pauses.get(workload)
    switch = site.kube.controller(Ref.parse(paused.switch)) if paused and paused.waits_for else None
    if paused and paused.waits_for and not (switch and switch.pause):
        return f"{workload} ended by itself"
    return f"{claim.stopped[workload]} {workload}"


def _begin(site: Site, claim: Claim) -> Claim:
    """Judge again, now that nothing more can land, and put what is about to be stopped on record."""
    claim, fleet = rescreen(site, claim)
    stopped, pauses, now = {}, {}, site.now()
    for workload in fleet.workloads_on(claim.nodes):
        stop = stopping.how_to_stop(workload, site.policy)
        if isinstance(stop, Stop):
            stopped[str(workload.ref)] = "paused" if stop is Stop.PAUSE else "evicted"
        if stop is Stop.PAUSE:
            pauses[str(workload.ref)] = timing.plan_pause(fleet, workload, claim, site.policy, now)
    waited = max([now, *(each.until for each in pauses.values() if each.until)])
    deadline = claim.trigger_by if claim.kind is Kind.LAST_CALL else waited + site.policy.drain_timeout
    staying = tuple(pod.uid for pod in stopping.in_turns(fleet, claim.nodes, site.policy) if claim.upgrade)
    evicted = [
        (workload, [pod for pod in workload.pods if pod.node in claim.nodes and pod.uid not in staying])
        for workload in fleet.workloads_on(claim.nodes, system=True)
        if stopping.how_to_stop(workload, site.policy) in {Stop.EVICT, Stop.GROUP}
    ]
    replicas = {
        str(workload.ref): sum(not pod.ends_by for pod in workload.pods)
        for workload, pods in evicted
        if any(
            pod.tolerates_cordon and pod.owner and not pod.ends_by and fleet.nodes[pod.node].ready
            for pod in pods
        )
    }
    return enter(
        site,
        Phase.DRAINING,
        deadline,
        stopped=stopped,
        pauses=pauses,
        staying=staying,
        pods_before=tuple(pod.uid for _, pods in evicted for pod in pods),
        replicas=replicas,
    )


def _one_pass(site: Site, claim: Claim) -> tuple[Claim, Drain, bool]:
    fleet, drain = look_at_drain(site, claim)
    if drain.lost:
        taken_back = {name: reason for name, reason in drain.lost.items() if reason != GONE}
        if taken_back and claim.kind is not Kind.LAST_CALL:
            end(site, Status.FAILED, "; ".join(grouped(taken_back)))
        return drop(site, claim, drain.lost), drain, True
    if drain.sooner:
        claim = amend(
            site,
            lambda each: each.but(
                pauses=each.pauses
                | {name: _brought_forward(each.pauses[name], new) for name, new in drain.sooner.items()}
            ),
        )
    _ask_for_checkpoints(site, claim, fleet, drain)
    for job in drain.pause:
        pause.pause(site, claim, job.ref)
    refusals = [reason for pod in drain.evict if (reason := _evict(site, fleet, pod))]
    drain.blocked += refusals
    if drain.must_give_way(site.now()):
        return overtaken.give_way(site, claim, fleet.nodes, drain.note), drain, True
    if drain.returned and claim.kind is not Kind.LAST_CALL:
        end(site, Status.FAILED, f"the nodes cannot be drained: {'; '.join(drain.returned[:3])}")
    return claim, drain, bool(drain.pause or drain.evict) and not refusals


def _brought_forward(old: Paused, new: Paused) -> Paused:
    """A checkpoint that was asked for stays on record, as the request has to be withdrawn."""
    return old.but(waits_for=new.waits_for or old.waits_for, until=new.until)


def _ask_for_checkpoints(site: Site, claim: Claim, fleet: Fleet, drain: Drain) -> None:
    for workload in fleet.workloads_on(claim.nodes):
        paused = claim.pauses.get(str(workload.ref))
        if (
            paused
            and paused.waits_for == "checkpoint"
            and workload not in drain.pause
            and not (workload.switch and workload.switch.suspended)
        ):
            pause.announce(site, workload, paused.until)


def _evict(site: Site, fleet: Fleet, pod: Pod) -> str | None:
    """Returns the refusal, if there is one."""
    budgets = fleet.budgets_of(pod)
    if len(budgets) > 1 and not pod.pending:
        return stopping.eviction_refusal(fleet, pod)
    try:
        site.kube.evict(pod)
    except EvictionDenied as denial:
        return f"{budgets[0] if budgets else denial} does not allow pod {pod} to be evicted"
    except NamespaceTerminating:
        return f"pod {pod} is going with its namespace"
    log.info("Evicted pod %s from %s", pod, pod.node)
    announce_action(site, [pod.node], "PodEvicted", f"Evicted {pod}")
    return None


def _note_blocked(site: Site, claim: Claim, drain: Drain) -> None:
    trouble = f"the last call was blocked: {drain.note}" if drain.blocked else None
    amend(site, lambda each: each.but(trouble=trouble))
    if drain.blocked:
        overtaken.alert_blocked(site, claim, drain.note)
