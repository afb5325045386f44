"""Whether a host may be reported: Google's requirements, and the reservation's allowance."""

from contextlib import suppress

from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.model.fleet import Fleet
from pitstop.model.machine_families import ReservationMode
from pitstop.model.nodes import Node
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import count
from pitstop.rules.drain import stopping
from pitstop.rules.faults import reports
from pitstop.rules.permissions import REPORT_TPU_HOST
from pitstop.runtime.context import ClusterContext
from pitstop.state.fault_history import MONTH, FaultHistory


def obstacles(ctx: ClusterContext, fleet: Fleet, name: str) -> list[Reason]:
    """Everything that stands in the way of reporting this node."""
    node = fleet.nodes[name]
    hosts = fleet.slice_of(node)
    found = [
        *map(Code.NOT_REPORTABLE.because, requirements(ctx, node)),
        node.defect if node.vm else None,
        next(
            filter(None, (stopping.blocker(fleet, each.name, ctx.policy, ctx.now()) for each in hosts)), None
        ),
        over_allowance(ctx, ctx.fault_history.read(), node, reservation_mode(ctx, node)[0]),
    ]
    return list(filter(None, found))


def requirements(ctx: ClusterContext, node: Node) -> list[str]:
    if not node.is_tpu:
        return reports.unmet(node, ctx.clients.container.version(), ctx.settings.reports.machine_types)
    if unmet := reports.unmet_by_tpu(node, reservation_mode(ctx, node)[0]):
        return unmet
    with suppress(Refused, NotFound, Unavailable):  # the call itself will tell, if only after the drain
        if node.vm_name and not ctx.clients.container.granted([REPORT_TPU_HOST], node.vm_name.project):
            return [f"Pitstop lacks {REPORT_TPU_HOST} (see include/iam/tpu-reports.yaml)"]
    return []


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
) -> Reason | None:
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
