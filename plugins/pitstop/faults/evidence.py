"""The signals of one node, and the remedy that they call for."""

from collections.abc import Iterable

from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.faults import remedies, signals
from pitstop.rules.faults.detectors import Evidence, LogLine, detect
from pitstop.runtime import inventory, serial_logs
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim
from pitstop.state.fault_history import FaultHistory
from pitstop.state.faults import Signal
from pitstop.state.ledger import Ledger


def signals_on(
    ctx: ClusterContext, node: Node, fault_history: FaultHistory, lines: list[LogLine]
) -> list[Signal]:
    return detect(Evidence(node, ctx.policy, ctx.now(), lines, fault_history.without_gpus.get(node.name)))


def signals_of_boot(ctx: ClusterContext, node: Node, known: Iterable[Signal] = ()) -> list[Signal]:
    """All that speaks of a fault in this node's present boot, whether or not it is news."""
    logged = serial_logs.read(ctx, [node], ctx.now() - ctx.settings.faults.log_lookback)
    found = signals_on(ctx, node, ctx.fault_history.read(), logged.of(node))
    return signals.serious([*known, *found, *signals.of_booking(node)])


def choice_for(ctx: ClusterContext, node: Node, found: list[Signal]) -> remedies.Choice:
    past = ctx.fault_history.read().past(node, ctx.now() - ctx.settings.faults.memory)
    return remedies.choose(node, found, past, ctx.clients.container.version(), ctx.policy, ctx.now())


def faulty_node(ctx: ClusterContext, claim: Claim) -> Node | None:
    """A fresh read of the node that the claim is a remedy for; None if it has gone or been replaced."""
    return claim.same_node(
        claim.require_fault.node,
        inventory.members(ctx, [claim.require_fault.node]).get(claim.require_fault.node),
    )


def out_for_faults(fleet: Fleet, ledger: Ledger) -> set[str]:
    return {name for name, node in fleet.nodes.items() if node.quarantined}.union(ledger.faulty)
