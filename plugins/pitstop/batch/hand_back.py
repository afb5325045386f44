"""Giving suspended jobs their nodes back.

The scheduler serves older pods first, so a backlog would take freed nodes ahead of a resumed job.
Each cordon therefore gives way to a taint that only that job's new pods are made to tolerate.
"""

from functools import partial

from pitstop.batch import cordon, health
from pitstop.batch.holding import enter, holding
from pitstop.batch.release import free_for_jobs
from pitstop.batch.resume import as_it_is, why_not_running
from pitstop.model.annotations import RESERVED_TAINT, reservation_of
from pitstop.model.reasons import Code
from pitstop.model.text import show_list
from pitstop.model.workloads import Pod, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.batch.recovery import State
from pitstop.runtime.context import ClusterContext, Progress
from pitstop.state.claims import Claim, Phase


def hand_back_nodes(ctx: ClusterContext) -> Progress:
    """Resumes the suspended jobs, and keeps their nodes for them until their pods have landed."""
    with holding(ctx, Phase.VERIFYING) as claim:
        jobs = [name for name, each in claim.pauses.items() if each.nodes]
        if not jobs:
            return Progress("No node is kept for a job")
        if not claim.reached(Phase.HANDING_BACK):
            _, found = health.look(ctx, claim)
            if not all(each.state is State.BACK for name, each in found.items() if name in claim.nodes):
                return Progress("Not every node is back, so none is kept for a job")
            for name in claim.nodes:
                cordon.patch_node(ctx.kube, name, partial(node_patches.reserving, claim))
            free_for_jobs(ctx, claim, found)
            claim = enter(ctx, Phase.HANDING_BACK, ctx.now() + ctx.settings.workloads.resume_timeout)
        notes, barred = handing_back(ctx, claim)
        for pod in barred:
            ctx.kube.tolerate(pod, toleration(claim))
        if not notes:
            return Progress(f"No node needs keeping any longer for {show_list(jobs)}")
        if ctx.now() >= claim.deadline:
            return Progress(Code.OUT_OF_TIME.because(f"The nodes are kept no longer: {'; '.join(notes)}"))
        return Progress(f"Waiting: {'; '.join(notes)}", claim.deadline)


def toleration(claim: Claim) -> dict[str, str]:
    return {
        "key": RESERVED_TAINT,
        "operator": "Equal",
        "value": reservation_of(claim.id),
        "effect": "NoSchedule",
    }


def handing_back(ctx: ClusterContext, claim: Claim) -> tuple[list[str], list[Pod]]:
    """Which jobs have yet to take the nodes that are kept for them, and their pods that cannot do so yet."""
    notes, barred = [], []
    for name, suspension in claim.pauses.items():
        job = Ref.parse(name)
        found = as_it_is(ctx, job, ctx.settings.polling.drain_interval / 2) if suspension.nodes else None
        switch = ctx.kube.controller(job) if suspension.nodes else None
        if (
            switch
            and not (switch.suspended or switch.ended)
            and (note := why_not_running(ctx, job, suspension.pods, found))
        ):
            notes.append(note)
            barred += [
                pod
                for pod in (found.pods if found else ())
                if not pod.node and pod.annotations.get(RESERVED_TAINT) != reservation_of(claim.id)
            ]
    return notes, barred


def jobs_have_news(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    notes, barred = handing_back(ctx, claim)
    return (
        Progress(f"Waiting: {'; '.join(notes)}", claim.deadline)
        if notes and not barred
        else Progress("There is news of the jobs")
    )
