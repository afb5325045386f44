"""Emptying fenced nodes: pods are evicted, whole jobs are paused, and nothing is forced."""

import logging

from pitstop.checks import survey
from pitstop.checks.site import Progress, Site
from pitstop.clients.kube_api import EvictionDenied
from pitstop.core import stopping, timing
from pitstop.core.claims import Claim, Phase, Status
from pitstop.core.draining import Drain, assess
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import Kind
from pitstop.core.screening import GONE
from pitstop.core.text import grouped, show_list
from pitstop.core.workload_kinds import Stop
from pitstop.core.workloads import Pod, Ref
from pitstop.steps import pause
from pitstop.steps.fence import drop, rescreen
from pitstop.steps.holding import alert_once, amend, announce_action, end, enter, holding, why_too_late

log = logging.getLogger(__name__)

_PASSES = 4  # evict, pause, look again; and one to spare for a dropped node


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
            stopped = [_what_became_of(site, claim, workload) for workload in claim.stopped]
            stuck = [pod for name in claim.nodes for pod in site.kube.pods(node=name)] if claim.report else []
            left = (
                f"The node is not Ready, and cannot end {show_list(stuck)}"
                if stuck
                else "No workload pod is left"
            )
            return Progress(f"{left}; {show_list(stopped) or 'the nodes were idle'}")

        deadline = drain.deadline(claim.deadline)
        if site.now() < deadline:
            return Progress(f"Waiting: {drain.note}", deadline)
        if claim.kind is not Kind.LAST_CALL:
            end(site, Status.FAILED, f"the drain did not finish in time: {drain.note}")
        enter(site, Phase.DRAINED, trouble=f"the last call could not finish: {drain.note}")
        return Progress(f"Out of time, and the nodes stay fenced: {drain.note}")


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
            pauses[str(workload.ref)] = timing.plan_pause(workload, claim, site.policy, now)
    waited = max([now, *(each.until for each in pauses.values() if each.until)])
    deadline = claim.trigger_by if claim.kind is Kind.LAST_CALL else waited + site.policy.drain_timeout
    return enter(site, Phase.DRAINING, deadline, stopped=stopped, pauses=pauses)


def _one_pass(site: Site, claim: Claim) -> tuple[Claim, Drain, bool]:
    fleet = survey.around(site, claim)
    drain = assess(fleet, claim, site.policy, site.now())
    if drain.lost:
        taken_back = {name: reason for name, reason in drain.lost.items() if reason != GONE}
        if taken_back and claim.kind is not Kind.LAST_CALL:
            end(site, Status.FAILED, "; ".join(grouped(taken_back)))
        return drop(site, claim, drain.lost), drain, True
    for workload in fleet.workloads_on(claim.nodes):
        paused = claim.pauses.get(str(workload.ref))
        if (
            paused
            and paused.waits_for == "checkpoint"
            and workload not in drain.pause
            and not (workload.switch and workload.switch.suspended)
        ):
            pause.announce(site, workload, paused.until)
    for job in drain.pause:
        pause.pause(site, claim, job.ref)
    refusals = [reason for pod in drain.evict if (reason := _evict(site, fleet, pod))]
    drain.blocked += refusals
    return claim, drain, bool(drain.pause or drain.evict) and not refusals


def _evict(site: Site, fleet: Fleet, pod: Pod) -> str | None:
    """Returns the refusal, if there is one."""
    budgets = fleet.budgets_of(pod)
    if len(budgets) > 1:
        return stopping.eviction_refusal(fleet, pod)
    try:
        site.kube.evict(pod)
    except EvictionDenied as denial:
        return f"{budgets[0] if budgets else denial} does not allow pod {pod} to be evicted"
    log.info("Evicted pod %s from %s", pod, pod.node)
    announce_action(site, [pod.node], "PodEvicted", f"Evicted {pod}")
    return None


def _note_blocked(site: Site, claim: Claim, drain: Drain) -> None:
    trouble = f"the last call was blocked: {drain.note}" if drain.blocked else None
    amend(site, lambda each: each.but(trouble=trouble))
    if drain.blocked:
        when = site.policy.local(claim.batch.deadline)
        message = (
            f"Compute Engine takes {show_list(claim.nodes)} down at {when}, "
            f"but {drain.note}. Stop that work by hand, or it will be killed. Run: {claim.holder}"
        )
        alert_once(site, f"blocked:{claim.id}", claim.nodes[0], "LastCallBlocked", message)
