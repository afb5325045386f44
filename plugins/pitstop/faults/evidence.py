"""The signals of nodes, and the remedy that they call for."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.faults import reportable
from pitstop.model.fleet import Fleet
from pitstop.model.nodes import Node
from pitstop.rules.batch.recovery import was_released
from pitstop.rules.faults import remedies, signals
from pitstop.rules.faults.detectors import Evidence, LogLine, detect
from pitstop.runtime import inventory, serial_logs
from pitstop.runtime.context import ClusterContext
from pitstop.state.claims import Claim
from pitstop.state.fault_history import FaultHistory
from pitstop.state.faults import Signal
from pitstop.state.ledger import Ledger
from pitstop.state.operation_types import OperationType


class Sightings:
    """All that the detectors look at, read once. A source that fails costs only its signals."""

    def __init__(self, ctx: ClusterContext, nodes: Collection[Node], since: datetime) -> None:
        self._ctx = ctx
        self.unread: dict[str, str] = {}  # the cause, by source
        self.logs = serial_logs.read(ctx, nodes, since)
        self._events: dict[str, list[LogLine]] = {}
        self._host_errors: dict[str, list[datetime]] = {}
        try:
            self._events = serial_logs.xid_events(ctx)
        except (Refused, Unavailable) as error:
            self.unread["XIDError Events"] = str(error)
        down = [node for node in nodes if node.not_ready_since and node.not_ready_since >= since]
        if ctx.live_settings.faults.logs and not self.logs.search_failed:
            with suppress(Refused, NotFound, Unavailable):  # the VM's own state says much the same
                for project, names in serial_logs.by_project(down).items():
                    found = ctx.clients.logs.host_errors(project, names, since)
                    self._host_errors |= {name: found.get(vm_id, []) for vm_id, name in names.items()}

    def signals_on(self, node: Node, fault_history: FaultHistory) -> list[Signal]:
        seen = Evidence(
            node,
            self._ctx.policy,
            self._ctx.now(),
            lines=self.logs.of(node),
            without_gpus_since=fault_history.without_gpus.get(node.name),
            events=self._events.get(node.name, ()),
            host_errors=self._host_errors.get(node.name, ()),
        )
        return detect(seen)


def signals_of_boot(ctx: ClusterContext, node: Node, known: Iterable[Signal] = ()) -> list[Signal]:
    """All that speaks of a fault in this node's present boot, whether or not it is news."""
    seen = Sightings(ctx, [node], ctx.now() - ctx.settings.faults.log_lookback)
    return signals.serious(
        [*known, *seen.signals_on(node, ctx.fault_history.read()), *signals.of_booking(node)]
    )


def choice_for(ctx: ClusterContext, node: Node, found: list[Signal]) -> remedies.Choice:
    past = ctx.fault_history.read().past(node, ctx.now() - ctx.settings.faults.memory)
    cluster, degraded = ctx.clients.container.cluster(), False
    if past and node.vm and node.vm.sub_block:
        with suppress(Refused, NotFound):
            degraded = bool(ctx.clients.compute.degraded([node.vm.sub_block]))
    auto_repair = node.pool not in cluster.pools or cluster.pools[node.pool].auto_repair
    choice = remedies.choose(
        node,
        found,
        past,
        str(cluster.version),
        ctx.policy,
        ctx.now(),
        auto_repair=auto_repair,
        degraded=degraded,
    )
    reports_a_tpu = node.is_tpu and choice.remedy is OperationType.REPORT
    return remedies.for_tpu(choice, reportable.requirements(ctx, node)) if reports_a_tpu else choice


def faulty_node(ctx: ClusterContext, claim: Claim) -> Node | None:
    """A fresh read of the node that the claim is a remedy for; None if it has gone or been replaced."""
    return claim.same_node(
        claim.require_fault.node,
        inventory.members(ctx, [claim.require_fault.node]).get(claim.require_fault.node),
    )


def out_for_faults(fleet: Fleet, ledger: Ledger) -> set[str]:
    return {name for name, node in fleet.nodes.items() if node.quarantined}.union(ledger.faulty)


def held_by_runs(fleet: Fleet, ledger: Ledger) -> set[str]:
    """These are out of service already, and are looked at when their run has ended."""
    followed = {host.name for pool in ledger.followed_slices for host in fleet.slices.get(pool, ())}
    return followed.union(ledger.faulty) | {
        name
        for claim in ledger.live
        for name in claim.nodes
        if name in fleet.nodes and not was_released(fleet.nodes[name], claim)
    }
