"""Whether a host may be reported: Google's requirements, and the reservation's allowance."""

from pitstop.clients.errors import NotFound, Refused
from pitstop.model.fleet import Fleet
from pitstop.model.machine_families import ReservationMode
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code
from pitstop.model.text import count
from pitstop.rules.drain import stopping
from pitstop.rules.faults import reports
from pitstop.runtime.context import ClusterContext
from pitstop.state.fault_history import MONTH, FaultHistory


def obstacles(ctx: ClusterContext, fleet: Fleet, name: str) -> list[str]:
    """Everything that stands in the way of reporting this node."""
    node = fleet.nodes[name]
    found = [
        *map(Code.NOT_REPORTABLE.because, requirements(ctx, node)),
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
    usual = node.family.reservation_mode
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
    return Code.ALLOWANCE_USED.because(
        f"reservation {reservation.rsplit('/', 1)[-1]} has used its allowance of {count(allowed, 'report')} "
        f"in 30 days (reports.monthly_allowance){renewal}"
    )
