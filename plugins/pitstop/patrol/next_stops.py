"""Keeping `pitstop/next-stop` on each workload that Pitstop plans to stop, and on no other."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice

from pitstop.config.modes import Mode
from pitstop.model.annotations import NEXT_STOP
from pitstop.model.fleet import Workload
from pitstop.model.text import json_time, show_list
from pitstop.model.workload_kinds import Switch
from pitstop.model.workloads import Ref
from pitstop.patrol.scan import PatrolScan
from pitstop.rules.planning import eligibility, schedule
from pitstop.runtime import owners
from pitstop.runtime.context import ClusterContext
from pitstop.state.operation_types import OperationType

_CHANGES_A_RUN = 200  # the soonest first, so that a wave of notices does not hold up the patrol

Stops = dict[str, tuple[datetime, frozenset[str]]]


def keep_up(scan: PatrolScan) -> None:
    """A scan that has missed something would withdraw what is still planned."""
    if scan.failures or scan.ctx.settings.read_only:
        return
    stops, marked = _planned(scan), scan.history.next_stops_set
    if not (stops or marked):
        return  # so a quiet patrol lists no pods
    if not marked:
        scan.ctx.history.update(lambda history: history.replace(next_stops_set=True))
    changes = list(islice(_changes(scan, stops), _CHANGES_A_RUN))
    for change in changes:
        change()
    if not stops and len(changes) < _CHANGES_A_RUN:
        scan.ctx.history.update(lambda history: history.replace(next_stops_set=False))


def _planned(scan: PatrolScan) -> Stops:
    ctx = scan.ctx
    if ctx.set_mode(OperationType.MAINTENANCE) is Mode.DRY_RUN:
        return {}
    ledger, until = ctx.ledger.read(), scan.now + ctx.settings.workloads.notice
    if not (ledger.claims or any(map(eligibility.has_notice, scan.nodes.nodes.values()))):
        return {}
    fleet = scan.plannable
    ahead = schedule.schedule(fleet, ledger, scan.policy, scan.now, ctx.why_no_nights())
    stops = schedule.next_stops(ahead, fleet, ledger, scan.policy)
    return {
        name: stop for name, stop in sorted(stops.items(), key=lambda item: item[1][0]) if stop[0] <= until
    }


def _changes(scan: PatrolScan, stops: Stops) -> Iterator[Callable[[], object]]:
    """Pitstop may change only the kinds that it suspends. Of any other, the pods that go are annotated."""
    ctx, fleet = scan.ctx, scan.fleet
    bearers: set[object] = set()
    for name, (at, nodes) in stops.items():
        if (workload := fleet.workloads.get(Ref.parse(name))) is None:
            continue
        value, job = json_time(at), workload.controller
        if job and isinstance(scan.policy.kinds.get(job.ref.kind), Switch):
            bearers.add(job.ref)
            writes = (
                [partial(_annotate, ctx, job.ref, value)] if job.annotations.get(NEXT_STOP) != value else []
            )
        else:
            pods = [pod for pod in workload.pods if pod.node in nodes]
            bearers.update(pod.uid for pod in pods)
            writes = [
                partial(ctx.kube.annotate_pod, pod, {NEXT_STOP: value})
                for pod in pods
                if pod.annotations.get(NEXT_STOP) != value
            ]
        if writes:
            yield partial(_announce, ctx, workload, at, nodes, writes)
    for ref, each in fleet.controllers.items():
        if (
            NEXT_STOP in each.annotations
            and ref not in bearers
            and isinstance(scan.policy.kinds.get(ref.kind), Switch)
        ):
            yield partial(_annotate, ctx, ref, None)
    for pod in fleet.pods:
        if NEXT_STOP in pod.annotations and pod.uid not in bearers:
            yield partial(ctx.kube.annotate_pod, pod, {NEXT_STOP: None})


def _announce(
    ctx: ClusterContext, workload: Workload, at: datetime, nodes: frozenset[str], writes: list[partial[None]]
) -> None:
    for write in writes:
        write()
    where = show_list(sorted(nodes & workload.nodes))
    owners.tell(
        ctx, workload, "JobStopPlanned", f"Pitstop plans to stop it from {ctx.policy.local(at)}, for {where}"
    )


def _annotate(ctx: ClusterContext, job: Ref, value: str | None) -> None:
    ctx.kube.change_controller(job, lambda _: {"metadata": {"annotations": {NEXT_STOP: value}}})
