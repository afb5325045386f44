"""A job's page, and the list of jobs: when Pitstop will stop it, when it has, and which node to suspect."""

from dataclasses import dataclass
from datetime import datetime

from pitstop.config.modes import Mode
from pitstop.model.fleet import Workload
from pitstop.model.nodes import Node
from pitstop.model.reasons import Reason
from pitstop.model.runs import RunRef
from pitstop.model.text import show_list
from pitstop.model.workload_kinds import Stop
from pitstop.model.workloads import Ref
from pitstop.rules.drain import stopping, timing
from pitstop.state.claims import Claim
from pitstop.state.operation_types import OperationType
from pitstop.status import nodes, words
from pitstop.status.nodes import NodeRow
from pitstop.status.reading import Reading

_WAYS = {
    Stop.SUSPEND: "Pitstop suspends it whole, and resumes it",
    Stop.EVICT: "Pitstop evicts its pods one by one",
    Stop.DRAIN: "Pitstop cordons a node, waits until its own scheduler has drained the pod, and evicts that",
    Stop.GROUP: "Pitstop evicts this group's pods together",
}


@dataclass(frozen=True)
class JobRow:
    name: str  # KIND/NAMESPACE/NAME
    state: str
    gpus: float
    nodes: int
    deadline: datetime | None  # the first of its nodes'
    next_stop: datetime | None


@dataclass(frozen=True)
class Suspect:
    node: NodeRow
    reasons: list[str]


@dataclass(frozen=True)
class PastStop:
    what: str
    stopped_at: datetime
    resumed_at: datetime | None
    run: RunRef


@dataclass(frozen=True)
class JobPage:
    job: JobRow
    how_stopped: str
    plan: str
    killed_at: datetime | None  # by Compute Engine, where Pitstop will not stop it first
    nodes: list[Suspect]  # the most suspect first
    history: list[PastStop]


def workloads(found: Reading) -> dict[str, Workload]:
    """Those on nodes with accelerators, and those that Pitstop has suspended, which have no pods."""
    suspended = {name: Workload(Ref.parse(name), (), ()) for name in _suspended(found)}
    running = found.fleet.workloads_on(node.name for node in found.nodes)
    return suspended | {str(each.ref): each for each in running}


def rows(found: Reading) -> list[JobRow]:
    """The first to be stopped come first."""
    suspended = _suspended(found)
    every = (_row(found, each, suspended.get(name)) for name, each in workloads(found).items())
    return sorted(
        every, key=lambda each: (each.next_stop is None, each.next_stop or found.at, -each.gpus, each.name)
    )


def page(found: Reading, workload: Workload) -> JobPage:
    name, claim = str(workload.ref), _suspended(found).get(str(workload.ref))
    names = workload.nodes.union(claim.suspensions[name].nodes if claim else ()).intersection(
        found.fleet.nodes
    )
    ranked = sorted(
        ((*nodes.suspicion(found, node), node) for node in map(found.fleet.nodes.__getitem__, names)),
        key=lambda each: (-each[0], each[2].name),
    )
    way = stopping.how_to_stop(workload, found.policy) if workload.pods else Stop.SUSPEND
    protection = stopping.protection(workload, workload.pods, found.policy, found.at)
    claims = [*found.ledger.live, *(each.claim for each in reversed(found.history.outcomes))]
    kill = None if claim else _first_kill(found, workload)
    return JobPage(
        job=_row(found, workload, claim),
        how_stopped=str(protection or (way if isinstance(way, Reason) else _WAYS[way])),
        plan=_plan(found, workload, claim, kill),
        killed_at=kill[0] if kill else None,
        nodes=[Suspect(nodes.row(found, node), reasons) for _, reasons, node in ranked],
        history=[
            PastStop(words.title(each), downtime.stopped_at, downtime.resumed_at, each.owner)
            for each in claims
            if (downtime := each.downtimes.get(name)) and downtime.stopped_at
        ],
    )


def _suspended(found: Reading) -> dict[str, Claim]:
    return {
        job: claim
        for claim in found.ledger.live
        for job, each in claim.suspensions.items()
        if each.switch in claim.suspended
    }


def _row(found: Reading, workload: Workload, claim: Claim | None) -> JobRow:
    name, known = str(workload.ref), filter(None, map(found.fleet.nodes.get, workload.nodes))
    stop, downtime = found.next_stops.get(name), claim.downtimes.get(name) if claim else None
    return JobRow(
        name=name,
        state="suspended by Pitstop" if claim else "running",
        gpus=downtime.gpus if downtime else found.fleet.gpus_of(workload.pods),
        nodes=_size(claim, name) if claim else len(workload.nodes),
        deadline=min((node.event.start for node in known if node.event), default=None),
        next_stop=stop[0] if stop and not claim else None,
    )


def _size(claim: Claim, job: str) -> int:
    """In nodes, before it was suspended."""
    planned, suspension = claim.batch.stops.get(job), claim.suspensions[job]
    return planned.nodes if planned else len(suspension.nodes) or suspension.pods


def _first_kill(found: Reading, workload: Workload) -> tuple[datetime, str] | None:
    """The first deadline, with its node, before which the job gets neither a planned stop nor a last call."""

    def acts(kind: OperationType, node: Node, at: datetime) -> bool:
        in_dry_run = found.settings.mode_for(kind, node.pools) is Mode.DRY_RUN
        return found.policy.manages(node) and not (in_dry_run or node.defect or found.ledger.paused(at))

    kills = []
    for node in filter(None, map(found.fleet.nodes.get, workload.nodes)):
        if (due := node.falls_due(found.at)) is None or node.name in found.claims:
            continue
        start = None if node.name in found.schedule.forecast.at_risk else found.planned.get(node.name)
        is_planned = start is not None and acts(OperationType.MAINTENANCE, node, start)
        gets_last_call = acts(OperationType.LAST_CALL, node, due) and not found.patrol_is_paused
        if not (is_planned or gets_last_call):
            kills.append((due, node.name))
    return min(kills, default=None)


def _plan(found: Reading, workload: Workload, claim: Claim | None, kill: tuple[datetime, str] | None) -> str:
    if claim:
        return f"{words.title(claim)}: {words.progress(claim).lower()}"
    local, forecast = found.policy.local, found.schedule.forecast
    if kill:
        at, name = kill
        why = forecast.at_risk[name][1] if name in forecast.at_risk else "its maintenance is in dry run"
        return (
            f"Compute Engine will kill it from {local(at)}, when {name} goes down. Pitstop will make no last "
            f"call, and does not take that node before: {why}"
        )
    if (stop := found.next_stops.get(str(workload.ref))) is None:
        if deadline := timing.falls_due(found.fleet, workload.nodes, found.at):
            return f"No stop is planned yet. At the latest it gets a last call before {local(deadline)}"
        return "No stop is planned"
    at, going = stop
    where = sorted(going & workload.nodes)
    if risk := next(filter(None, map(forecast.at_risk.get, where)), None):
        return f"It gets a last call at {local(at)}, unless it ends first: {risk[1]}"
    return f"It is to stop from {local(at)}, for {show_list(where)}, unless it ends first{found.caveat}"
