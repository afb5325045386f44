"""Giving suspended jobs their nodes back.

The scheduler serves older pods first, so a backlog would take freed nodes ahead of a resumed job.
Each cordon therefore gives way to a taint that only that job's new pods are made to tolerate.
"""

from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial

import tenacity

from pitstop.batch import cordon, health
from pitstop.batch.jobs.resume import as_it_is, why_not_running
from pitstop.batch.ownership import amend, enter, owning
from pitstop.batch.release import free_for_jobs
from pitstop.clients import permit
from pitstop.model.annotations import RESERVED_TAINT, reservation_of
from pitstop.model.fleet import Fleet
from pitstop.model.reasons import Code
from pitstop.model.text import show_list
from pitstop.model.workloads import Pod, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.batch.recovery import State
from pitstop.rules.drain import spares
from pitstop.rules.policy import Policy
from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.claims import Claim, Phase

# A worker looks this often within two drain intervals before it defers, which would cost the job more.
_LOOKS = 20


def hand_back_nodes(ctx: ClusterContext) -> Progress:
    """Resumes the suspended jobs, and keeps their nodes for them until their pods have landed."""
    with owning(ctx, Phase.VERIFYING) as claim:
        jobs = [name for name, each in claim.suspensions.items() if each.nodes]
        if not jobs:
            return Progress("No node is kept for a job")
        if not claim.reached(Phase.HANDING_BACK):
            _, found = health.look(ctx, claim)
            if not all(each.state is State.BACK for name, each in found.items() if name in claim.nodes):
                return Progress("Not every node is back, so none is kept for a job")
            cordon.patch_nodes(ctx.kube, claim.nodes, partial(node_patches.reserving, claim))
            cordon.patch_nodes(ctx.kube, claim.spares, partial(node_patches.unreserving, claim))
            fleet = inventory.recent(ctx, vms=False)
            claim = amend(ctx, lambda each: with_excluded(each.replace(spares=()), jobs, fleet, ctx.policy))
            free_for_jobs(ctx, claim, found)
            claim = enter(ctx, Phase.HANDING_BACK, ctx.now() + ctx.settings.workloads.resume_timeout)
        notes, excluded = handing_back(ctx, claim)
        _let_in(ctx, claim, excluded)
        if not notes:
            return Progress(f"No node needs keeping any longer for {show_list(jobs)}")
        if ctx.now() >= claim.deadline:
            return Progress(Code.OUT_OF_TIME.because(f"The nodes are kept no longer: {'; '.join(notes)}"))
        return Progress(f"Waiting: {'; '.join(notes)}", claim.deadline)


def with_excluded(claim: Claim, jobs: Iterable[str], fleet: Fleet, policy: Policy) -> Claim:
    for job in jobs:
        suspension = claim.suspensions[job]
        excluded = dict.fromkeys([*suspension.excluded, *spares.to_exclude(fleet, suspension.nodes, policy)])
        claim = claim.suspending(job, excluded=tuple(excluded))
    return claim


def await_scheduling(ctx: ClusterContext, claim: Claim, job: str) -> str | None:
    """Lets one resumed job's pods onto the nodes that are kept for it. Returns why it does not run yet."""
    notes, excluded = handing_back(ctx, claim.replace(suspensions={job: claim.suspensions[job]}))
    _let_in(ctx, claim, excluded)
    return notes[0] if notes else None


def _let_in(ctx: ClusterContext, claim: Claim, pods: list[Pod]) -> None:
    permit.in_parallel(lambda pod: ctx.kube.tolerate(pod, toleration(claim)), pods)


def short_polls_last(ctx: ClusterContext) -> timedelta:
    return min(2 * ctx.settings.polling.drain_interval, timedelta(seconds=_LOOKS))


def with_short_polls(ctx: ClusterContext, advance: Callable[[ClusterContext], list[str]]) -> list[str]:
    """Advances until nothing is waited for, or for a few seconds. Returns what still is."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_attempt(1 if ctx.polling else _LOOKS)
        | tenacity.stop_after_delay(short_polls_last(ctx)),
        wait=tenacity.wait_fixed(short_polls_last(ctx) / _LOOKS),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(advance, ctx)


def toleration(claim: Claim) -> dict[str, str]:
    return {
        "key": RESERVED_TAINT,
        "operator": "Equal",
        "value": reservation_of(claim.id),
        "effect": "NoSchedule",
    }


def handing_back(ctx: ClusterContext, claim: Claim) -> tuple[list[str], list[Pod]]:
    """Which jobs have yet to take the nodes that are kept for them, and their pods that cannot do so yet."""
    notes, excluded = [], []
    for name, suspension in claim.suspensions.items():
        job = Ref.parse(name)
        found = as_it_is(ctx, job, ctx.settings.polling.drain_interval / 2) if suspension.nodes else None
        switch = ctx.kube.controller(Ref.parse(suspension.switch)) if suspension.nodes else None
        if (
            switch
            and not (switch.suspended or switch.ended)
            and (note := why_not_running(ctx, job, suspension.pods, found))
        ):
            notes.append(note)
            excluded += [
                pod
                for pod in (found.pods if found else ())
                if not pod.node and pod.annotations.get(RESERVED_TAINT) != reservation_of(claim.id)
            ]
    return notes, excluded
