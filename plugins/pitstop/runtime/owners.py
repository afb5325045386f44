"""Telling a job's owner what becomes of it: an Event on the workload, in its own namespace."""

from collections.abc import Iterator
from datetime import timedelta

from pitstop.model.fleet import Fleet, Workload
from pitstop.model.workload_kinds import Switch
from pitstop.model.workloads import Controller, Ref
from pitstop.runtime import events
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim, Phase

_JUST_BEFORE = timedelta(minutes=10)


def tell(ctx: ClusterContext, workload: Workload, reason: str, message: str, kind: str) -> None:
    """Once for each message. The triggerer leaves that to a worker."""
    if ctx.polling:
        return
    if top := workload.controller or next(iter(workload.controllers), None):
        ref, uid = top.ref, top.uid
    else:
        pod = workload.pods[0]
        ref, uid = Ref("Pod", pod.namespace, pod.name), pod.uid
    about = {
        "apiVersion": ctx.kube.api_version(ref.kind),
        "kind": ref.kind.partition(".")[0],
        "namespace": ref.namespace,
        "name": ref.name,
        "uid": uid,
    }
    events.create(ctx.kube.api, about, reason, f"{message}. Run: {ctx.run.ref}", kind, once=True)


def tell_of_fault(ctx: ClusterContext, claim: Claim, fleet: Fleet) -> None:
    """To each workload on the faulty node, and each job whose pod has just failed there."""
    for job in [] if ctx.polling else [*fleet.workloads_on(claim.nodes), *_crashed(ctx, claim)]:
        tell(ctx, job, "NodeFault", f"Node {claim.faulty} has a fault: {claim.batch.reason}", "Warning")


def _crashed(ctx: ClusterContext, claim: Claim) -> Iterator[Workload]:
    since = claim.times[Phase.QUEUED] - _JUST_BEFORE
    for ref in {pod.owner for pod in ctx.kube.failed_pods(claim.faulty) if pod.at >= since}:
        chain: list[Controller] = []
        while ref and ref not in [each.ref for each in chain] and (owner := _readable(ctx, ref)):
            chain.append(owner)
            ref = owner.owner
        yield from (Workload(top.ref, (), (top,)) for top in chain[-1:])


def _readable(ctx: ClusterContext, ref: Ref) -> Controller | None:
    """Pitstop may get only the kinds that it suspends."""
    return ctx.kube.controller(ref) if isinstance(ctx.kube.kinds.get(ref.kind), Switch) else None
