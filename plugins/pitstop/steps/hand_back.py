"""Giving paused jobs their nodes back.

The scheduler serves older pods first, so a backlog would take freed nodes ahead of a resumed job.
Each cordon therefore gives way to a taint that only that job's new pods are made to tolerate.
"""

from functools import partial

from pitstop.checks import batch, resumed
from pitstop.checks.site import ClusterContext, Progress
from pitstop.core.claims import Phase
from pitstop.core.recovery import State
from pitstop.core.text import show_list
from pitstop.steps import cordons
from pitstop.steps.holding import enter, holding
from pitstop.steps.release import free_for_jobs


def hand_back(ctx: ClusterContext) -> Progress:
    with holding(ctx, Phase.VERIFYING) as claim:
        jobs = [name for name, each in claim.pauses.items() if each.nodes]
        if not jobs:
            return Progress("No node is kept for a job")
        if not claim.reached(Phase.HANDING_BACK):
            _, found = batch.look(ctx, claim)
            if not all(each.state is State.BACK for name, each in found.items() if name in claim.nodes):
                return Progress("Not every node is back, so none is kept for a job")
            for name in claim.nodes:
                cordons.change(ctx.kube, name, partial(cordons.reserving, claim))
            free_for_jobs(ctx, claim, found)
            claim = enter(ctx, Phase.HANDING_BACK, ctx.now() + ctx.settings.workloads.resume_timeout)
        notes, barred = resumed.handing_back(ctx, claim)
        for pod in barred:
            ctx.kube.tolerate(pod, resumed.toleration(claim))
        if not notes:
            return Progress(f"No node needs keeping any longer for {show_list(jobs)}")
        if ctx.now() >= claim.deadline:
            return Progress(f"The nodes are kept no longer: {'; '.join(notes)}")
        return Progress(f"Waiting: {'; '.join(notes)}", claim.deadline)
