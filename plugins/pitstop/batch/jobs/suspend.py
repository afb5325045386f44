"""Stopping work: evicting a pod, or suspending a job as a whole and keeping its nodes or its quota for it."""

import logging
from datetime import datetime
from functools import partial

from pitstop.batch import cordon
from pitstop.batch.jobs import kueue
from pitstop.batch.ownership import amend
from pitstop.clients import permit
from pitstop.clients.kubernetes.api import EvictionDenied, NamespaceTerminating
from pitstop.model.annotations import STOP_BY, SuspendedBy
from pitstop.model.fleet import Fleet, Workload
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import json_time
from pitstop.model.workloads import Pod, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import job_patches, stopping
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import announce_action
from pitstop.state.claims import Claim

log = logging.getLogger(__name__)


def announce(ctx: ClusterContext, workload: Workload, until: datetime | None) -> None:
    """Tell the job and its pods by when it will be stopped. None withdraws that."""
    value = json_time(until.replace(microsecond=0)) if until else None
    patch = {"metadata": {"annotations": {STOP_BY: value}}}
    if (
        ctx.kube.change_controller(
            workload.ref, lambda job: None if job.annotations.get(STOP_BY) == value else patch
        )
        and value
    ):
        log.info("Asked %s for a checkpoint by %s", workload.ref, value)
    untold = (pod for pod in workload.pods if pod.annotations.get(STOP_BY) != value and not pod.ends_by)
    permit.in_parallel(lambda pod: ctx.kube.annotate_pod(pod, {STOP_BY: value}), untold)


def suspend_job(ctx: ClusterContext, claim: Claim, job: Ref) -> None:
    """What it holds is kept first, or a backlog would take it the moment that the job stops."""
    kube, suspension = ctx.kube, claim.suspensions[str(job)]
    # A job that is applied again loses its annotations, so the claim notes whose suspension it is.
    switch = Ref.parse(suspension.switch)
    if (found := kube.controller(switch)) and (found.suspended_by or not found.suspended):
        ours = {suspension.switch: found.uid}
        amend(
            ctx,
            lambda each: each.replace(suspended=each.suspended | ours).timing(
                str(job), "stopped_at", ctx.now()
            ),
        )
    cordon.patch_nodes(
        kube, set(suspension.nodes).difference(claim.nodes), partial(node_patches.reserving, claim)
    )
    kueue.withhold(ctx, claim, suspension)
    annotation = SuspendedBy(holders=(), job=str(job), pods=suspension.pods)
    if kube.change_controller(
        switch, partial(job_patches.suspending, kube.switch(switch.kind), claim.id, annotation)
    ):
        log.info("Suspended %s", job)
        announce_action(ctx, claim.nodes[:1], "JobPaused", f"Suspended {job}")


def evict(ctx: ClusterContext, fleet: Fleet, pod: Pod) -> Reason | None:
    """Returns the refusal, if there is one. A worker asks even where the budget's status foretells one."""
    budgets, foretold = fleet.budgets_of(pod), stopping.eviction_refusal(fleet, pod)
    if foretold and (ctx.polling or len(budgets) > 1):
        return foretold
    try:
        ctx.kube.evict(pod)
    except EvictionDenied as denial:
        return foretold or Code.DISRUPTION_BUDGET.because(
            f"{budgets[0] if budgets else denial} does not allow pod {pod} to be evicted"
        )
    except NamespaceTerminating:
        return Reason(f"pod {pod} is going with its namespace")
    log.info("Evicted pod %s from %s", pod, pod.node)
    announce_action(ctx, [pod.node], "PodEvicted", f"Evicted {pod}")
    return None
