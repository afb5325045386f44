"""Keeping a suspended job's Kueue quota for it, and giving it back ahead of the backlog."""

import logging
from collections.abc import Callable
from functools import partial

import tenacity

from pitstop.batch import cordon
from pitstop.clients.errors import Refused, Unavailable
from pitstop.model.annotations import SuspendedBy
from pitstop.model.text import Json
from pitstop.model.workload_kinds import CLUSTER_QUEUE
from pitstop.model.workloads import Controller, Ref
from pitstop.rules.batch import node_patches
from pitstop.rules.drain import job_patches, quota
from pitstop.runtime.context import ClusterContext
from pitstop.runtime.events import alert_once, announce_action
from pitstop.state.claims import Claim, Suspension

log = logging.getLogger(__name__)
_REQUEUE_TIMEOUT = 15  # seconds, and so the longest that a queue is held


def cluster_queue(name: str) -> Ref:
    return Ref(CLUSTER_QUEUE, "", name)


def withhold(ctx: ClusterContext, claim: Claim, suspension: Suspension) -> None:
    """Before the job is deactivated. If that is refused, the job has only its priority to go by."""
    workload = ctx.kube.controller(Ref.parse(suspension.switch)) if suspension.queue else None
    if not (suspension.queue and workload) or workload.suspended:
        return
    usage, queue = workload.kueue.usage, cluster_queue(suspension.queue)
    try:
        if ctx.kube.change_controller(
            queue, lambda found: quota.withholding(found.quota, suspension.switch, claim.id, usage)
        ):
            announce_action(ctx, [None], "QuotaWithheld", f"Took the quota of {workload.owner} off {queue}")
    except Refused as error:
        message = f"The quota of {workload.owner} is not kept for it, so other jobs may take it: {error}"
        alert_once(
            ctx,
            f"quota:{claim.id}:{suspension.switch}",
            None,
            "QuotaNotKept",
            message,
            about=[suspension.switch],
        )


def readmit(
    ctx: ClusterContext, claim: Claim, suspension: Suspension, reactivate: Callable[[bool], str | None]
) -> str | None:
    """`reactivate` is told whether to put the job first, and returns the refusal if there is one."""
    assert suspension.queue
    queue, switch = ctx.kube.controller(cluster_queue(suspension.queue)), Ref.parse(suspension.switch)
    workload = ctx.kube.controller(switch)
    holders = workload.suspended_by.holders if workload and workload.suspended_by else ()
    if queue is None or set(holders) - {claim.id}:  # the last to let go of the job gives the quota back
        return reactivate(False)
    way = quota.readmission(queue.quota, suspension.switch)
    if suspension.by_topology:
        cordon.patch_nodes(ctx.kube, suspension.nodes, partial(node_patches.unreserving, claim))
    if way.quota_first:
        give_back(ctx, queue.ref, suspension.switch, claim.id)
    elif way.hold and holders:
        way = way if _hold(ctx, queue.ref, claim.id) else way._replace(first=False)
    refusal = reactivate(way.first)
    if not refusal and (holders or suspension.switch in queue.quota.withheld.shares):
        _await_requeue(ctx, switch)
    return give_back(ctx, queue.ref, suspension.switch, claim.id) or refusal


def give_back(ctx: ClusterContext, queue: Ref, workload: str, holder: str) -> str | None:
    """The quota, and the end of any Hold, in one patch: a cohort can borrow from a queue that is held.

    Returns the refusal, if there is one. The patrol then tries again.
    """
    overwritten: dict[str, int] = {}

    def giving_back(found: Controller) -> Json | None:
        restoring = quota.restoring(found.quota, workload)
        overwritten.update(quota.overwritten(found.quota) if restoring else {})
        lifting = job_patches.letting_go(ctx.kube.switch(CLUSTER_QUEUE), holder, ctx.now(), found)
        return job_patches.merged(restoring, lifting) or None

    try:
        if ctx.kube.change_controller(queue, giving_back):
            announce_action(ctx, [None], "QuotaRestored", f"Gave the quota of {workload} back to {queue}")
    except (Refused, Unavailable) as error:
        message = f"{queue} has yet to get the quota of {workload} back: {error}. The patrol tries again."
        alert_once(ctx, give_back_key(queue, holder), None, "ResumeFailed", message)
        return f"{queue} could not be given its quota back: {error}"
    if overwritten:
        full = ", ".join(f"{amount} of {key}" for key, amount in overwritten.items())
        message = (
            f"Somebody changed the quota of {queue} while Pitstop had lowered it, so it is left as it is. "
            f"It was {full} before; check that it is right."
        )
        alert_once(ctx, f"quota:{holder}:{queue}", None, "QuotaNotKept", message)
    return None


def give_back_key(queue: Ref, holder: str) -> str:
    return f"resume:{queue}:{holder}"


def _hold(ctx: ClusterContext, queue: Ref, holder: str) -> bool:
    holding = partial(job_patches.suspending, ctx.kube.switch(CLUSTER_QUEUE), holder, SuspendedBy(holders=()))
    try:
        ctx.kube.change_controller(queue, holding)
    except Refused as error:
        log.warning("%s could not be held: %s", queue, error)
        return False
    return True


def _await_requeue(ctx: ClusterContext, workload: Ref) -> None:
    """Until then Kueue passes the job over, and would give its quota to the next in the queue."""

    def is_back() -> bool:
        found = ctx.kube.controller(workload)
        return found is None or found.suspended or bool(found.ended) or found.kueue.requeued

    tenacity.Retrying(
        retry=tenacity.retry_if_not_result(bool),
        stop=tenacity.stop_after_delay(_REQUEUE_TIMEOUT),
        wait=tenacity.wait_fixed(0.2),
        retry_error_callback=lambda _: log.warning("Kueue has not taken %s back into its queue", workload),
    )(is_back)
