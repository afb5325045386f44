"""Which workloads should bear `pitstop/next-stop`, and telling their owners when that changes."""

from collections.abc import Iterator
from datetime import datetime

from pitstop.model.annotations import NEXT_STOP
from pitstop.model.fleet import Workload
from pitstop.model.text import digest, json_time, show_list
from pitstop.model.workload_kinds import Switch
from pitstop.model.workloads import Controller, Pod, Ref
from pitstop.patrol.scan import PatrolScan
from pitstop.reconcile.marks import Difference
from pitstop.rules.planning import eligibility, schedule
from pitstop.runtime import owners
from pitstop.state.operation_types import Mode, OperationType

Stops = dict[str, tuple[datetime, frozenset[str]]]


def are_stale(scan: PatrolScan) -> bool:
    """Whether somebody has held, postponed or released a node, or thrown the stop switch, since."""
    return not scan.failures and _requests(scan) != scan.history.next_stops_for


def planned(scan: PatrolScan) -> Stops | None:
    """None if there is none to set or remove, so that a quiet patrol lists no pods.

    Also after a scan that has missed something, which would withdraw what is still planned.
    """
    ctx = scan.ctx
    if scan.failures:
        return None
    if are_stale(scan):
        ctx.history.update(lambda history: history.replace(next_stops_for=_requests(scan)))
    stops, is_set = _ahead(scan), scan.history.next_stops_set
    if stops and not is_set:
        ctx.history.update(lambda history: history.replace(next_stops_set=True))
    return stops if stops or is_set else None


def bearers(scan: PatrolScan, stops: Stops) -> dict[str, str]:
    return {name: json_time(at) for _, at, _, names in _each(scan, stops) for name in names}


def tell(scan: PatrolScan, stops: Stops, done: list[Difference], *, is_all: bool) -> None:
    ctx = scan.ctx
    patched = [
        each for each, change in done if NEXT_STOP in change.patch.get("metadata", {}).get("annotations", {})
    ]
    changed = {each.uid for each in patched if isinstance(each, Pod)}
    changed |= {str(each.ref) for each in patched if isinstance(each, Controller)}
    for workload, at, nodes, names in _each(scan, stops):
        if changed.intersection(names):
            where = show_list(sorted(nodes & workload.nodes))
            owners.tell(
                ctx,
                workload,
                "JobStopPlanned",
                f"Pitstop plans to stop it from {ctx.policy.local(at)}, for {where}",
            )
    if is_all and not stops:
        ctx.history.update(lambda history: history.replace(next_stops_set=False))


def _requests(scan: PatrolScan) -> str:
    if scan.ctx.set_mode(OperationType.MAINTENANCE) is Mode.DRY_RUN:
        return scan.history.next_stops_for
    nodes = scan.nodes.nodes.values()
    asked = [f"{node.name} {each.until}" for node in nodes for each in (node.hold, node.postponement) if each]
    asked += [str(pause)] if (pause := scan.ledger.paused(scan.now)) else []
    return digest(" ".join(sorted(asked))) if asked else ""


def _ahead(scan: PatrolScan) -> Stops:
    ctx, ledger = scan.ctx, scan.ledger
    if ctx.set_mode(OperationType.MAINTENANCE) is Mode.DRY_RUN:
        return {}
    if not (ledger.claims or any(map(eligibility.has_notice, scan.nodes.nodes.values()))):
        return {}
    fleet, until = scan.plannable, scan.now + ctx.settings.workloads.notice
    ahead = schedule.schedule(fleet, ledger, scan.policy, scan.now, ctx.why_no_nights())
    return {
        name: stop
        for name, stop in schedule.next_stops(ahead, fleet, ledger, scan.policy).items()
        if stop[0] <= until
    }


def _each(scan: PatrolScan, stops: Stops) -> Iterator[tuple[Workload, datetime, frozenset[str], list[str]]]:
    """Pitstop may change only the kinds that it suspends. Of any other, the pods that go are annotated."""
    for name, (at, nodes) in stops.items():
        if workload := scan.fleet.workloads.get(Ref.parse(name)):
            may_change = workload.controller and isinstance(scan.policy.kinds.get(workload.ref.kind), Switch)
            yield (
                workload,
                at,
                nodes,
                [name] if may_change else [pod.uid for pod in workload.pods if pod.node in nodes],
            )
