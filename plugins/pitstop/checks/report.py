"""The questions of a faulty-host report: may it be made, how far has it got, is the VM back?"""

from datetime import timedelta

from pitstop.checks.faults import faulty_node
from pitstop.checks.site import ClusterContext, Progress
from pitstop.clients.errors import NotFound, Refused
from pitstop.core import reports, stopping
from pitstop.core.claims import Claim
from pitstop.core.fault_history import MONTH, FaultHistory
from pitstop.core.fleet import Fleet
from pitstop.core.nodes import Node
from pitstop.core.reports import ReservationMode, Stage
from pitstop.core.screening import GONE
from pitstop.core.text import count

_ONWARD = timedelta(days=1)  # these waits never run out: each look moves the limit on


def obstacles(ctx: ClusterContext, fleet: Fleet, name: str) -> list[str]:
    """Everything that stands in the way of reporting this node."""
    node = fleet.nodes[name]
    found = [
        *requirements(ctx, node),
        node.defect if node.vm else None,
        stopping.blocker(fleet, name, ctx.policy, ctx.now()),
        over_allowance(ctx, ctx.fault_history.read(), node, reservation_mode(ctx, node)[0]),
    ]
    return list(filter(None, found))


def requirements(ctx: ClusterContext, node: Node) -> list[str]:
    return reports.unmet(node, ctx.clients.container.version(), ctx.settings.reports.machine_types)


def reservation_mode(ctx: ClusterContext, node: Node) -> tuple[ReservationMode, str]:
    """The mode, and a sentence on how it is known."""
    reservation = node.vm.reservation if node.vm else None
    try:
        mode = ctx.clients.compute.reservation(reservation).mode if reservation else ""
        doubt = "the reservation does not state one"
    except (Refused, NotFound) as error:
        mode, doubt = "", f"the reservation could not be read: {error}"
    if mode in set(ReservationMode):
        return ReservationMode(mode), f"The mode of {reservation} is {mode}"
    usual = ReservationMode.usual_for(node)
    return usual, f"The mode is inferred to be {usual}, as is usual for {node.machine_type}, since {doubt}"


def over_allowance(
    ctx: ClusterContext, fault_history: FaultHistory, node: Node, mode: ReservationMode
) -> str | None:
    reservation = node.vm.reservation if node.vm else None
    if mode is ReservationMode.ALL_CAPACITY or reservation is None:
        return None
    made, allowed = fault_history.reports(reservation, ctx.now()), ctx.settings.reports.allowance(reservation)
    if len(made) < allowed:
        return None
    renewal = f"; the next is free on {ctx.policy.local(made[-allowed].at + MONTH)}" if allowed else ""
    return (
        f"reservation {reservation.rsplit('/', 1)[-1]} has used its allowance of {count(allowed, 'report')} "
        f"in 30 days (reports.monthly_allowance){renewal}"
    )


def stage_of(ctx: ClusterContext, claim: Claim, node: Node) -> Stage:
    return reports.stage(node, claim, ctx.policy, ctx.now())


def status_reached(ctx: ClusterContext, status: str) -> Progress:
    claim = ctx.claim()
    if (node := faulty_node(ctx, claim)) is None:
        return Progress(GONE)
    stage = stage_of(ctx, claim, node)
    if stage.reached(Stage(status)):
        return Progress(f"The status is {stage}")
    note = "GKE has not answered yet" if stage is Stage.REQUESTED else f"The status is {stage}"
    return waiting(ctx, f"{note}; waiting for {status}")


def vm_is_back(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    return _repair(ctx, claim, faulty_node(ctx, claim))


def repair_has_news(ctx: ClusterContext) -> Progress:
    """Whether the VM is back, or has been left for somebody to start."""
    claim = ctx.claim()
    node = faulty_node(ctx, claim)
    return (
        Progress("Its VM has stayed TERMINATED")
        if node and needs_start(ctx, node)
        else _repair(ctx, claim, node)
    )


def needs_start(ctx: ClusterContext, node: Node) -> bool:
    """A VM that is on its way to another host is TERMINATED too, for a while."""
    if node.vm is None or node.vm.status != "TERMINATED":
        return False
    return node.vm.stopped_at is None or ctx.now() - node.vm.stopped_at >= ctx.settings.reports.start_after


def start_can_move(ctx: ClusterContext) -> Progress:
    claim = ctx.claim()
    node, report = faulty_node(ctx, claim), claim.report
    assert report is not None
    if node and node.vm and node.vm_name and not is_started(node):
        if node.vm.status != "TERMINATED":  # a start can still fail from here
            return waiting(ctx, f"The VM is {node.vm.status}")
        if report.start and report.start.operation:
            if not ctx.clients.compute.operation(*node.vm_name[:2], report.start.operation).done:
                return waiting(ctx, f"Waiting for operation {report.start.operation}")
        elif report.start_after and ctx.now() < report.start_after:
            return waiting(ctx, f"The next try is at {ctx.policy.local(report.start_after)}")
    return Progress("There is news of the start")


def is_started(node: Node) -> bool:
    """Whether nothing is left for a start to do."""
    return node.vm is None or node.vm.status in {"RUNNING", "REPAIRING"}


def waiting(ctx: ClusterContext, note: str) -> Progress:
    return Progress(note, ctx.now() + _ONWARD)


def _repair(ctx: ClusterContext, claim: Claim, node: Node | None) -> Progress:
    if node is None:
        return Progress(GONE)
    if (stage := stage_of(ctx, claim, node)).failed:
        return Progress(f"The status has become {stage}")
    if reason := reports.why_in_repair(node, claim):
        return waiting(ctx, f"Waiting for the repair: {reason}")
    member = claim.members[node.name]
    where = "on another host" if member.moved(node) else "on the same host"
    return Progress(
        f"The VM runs {where}, {'after a restart' if member.restarted(node) else 'with no restart'}"
    )
