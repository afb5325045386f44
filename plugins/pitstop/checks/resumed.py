"""Whether a paused job could run elsewhere, and whether one that was resumed is running again."""

from datetime import timedelta
from functools import partial

from pitstop.checks import survey
from pitstop.checks.site import ClusterContext, Progress
from pitstop.core.claims import Claim
from pitstop.core.draining import fits_elsewhere
from pitstop.core.fleet import Workload
from pitstop.core.marks import RESERVED_TAINT, reservation_of
from pitstop.core.workloads import Controller, Pod, Ref


def still_suspended(ctx: ClusterContext, claim: Claim) -> list[Controller]:
    found = []
    for name, suspension in claim.pauses.items():
        switch = ctx.kube.controller(Ref.parse(suspension.switch))
        lost_annotation = switch and switch.suspended and switch.uid == claim.suspended.get(suspension.switch)
        if switch and (lost_annotation or (switch.suspended_by and claim.id in switch.suspended_by.holders)):
            found.append(switch if suspension.switch == name else ctx.kube.controller(Ref.parse(name)))
    return list(filter(None, found))


def with_room_elsewhere(ctx: ClusterContext, claim: Claim) -> list[str]:
    jobs = [job for job in still_suspended(ctx, claim) if job.placement]
    if not jobs:
        return []
    fleet = ctx.shared(
        "survey",
        ctx.settings.polling.pod_interval,
        lambda: survey.with_workloads(ctx.clients, ctx.policy, survey.read_nodes(ctx.clients, ctx.policy)),
    )
    stopped = [job for job in jobs if job.ref not in fleet.workloads]
    return [
        str(job.ref)
        for job in fits_elsewhere(fleet, stopped, claim, ctx.ledger.read(), ctx.policy, ctx.now())
    ]


def as_it_is(ctx: ClusterContext, job: Ref, lasts: timedelta) -> Workload | None:
    """With its unbound pods, if it has any pods at all."""
    read = partial(survey.in_namespace, ctx.kube, job.namespace, waiting=True)
    return ctx.shared(f"namespace {job.namespace}, with waiting pods", lasts, read).workloads.get(job)


def why_not_running(ctx: ClusterContext, job: Ref, pods: int, found: Workload | None) -> str | None:
    """None too for a job that has finished, or that somebody has deleted or suspended since."""
    placed = sum(bool(pod.node) and not pod.ends_by for pod in found.pods) if found else 0
    controller = (found and found.controller) or ctx.kube.controller(job)
    if placed >= pods or controller is None or controller.ended == "finished":
        return None
    return f"{job} has failed" if controller.ended else f"{job} has {placed} of its {pods} pods on nodes"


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
