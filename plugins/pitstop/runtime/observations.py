"""Reading what the detectors look at besides a node's status: its log, its Events and its host's errors."""

from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.model.nodes import Node
from pitstop.rules.faults import health
from pitstop.rules.faults.detectors import Evidence, LogLine
from pitstop.runtime import serial_logs
from pitstop.runtime.context import ClusterContext
from pitstop.state.fault_history import FaultHistory
from pitstop.state.faults import Signal


class Observations:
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
            events=self._events.get(node.name, ()),
            host_errors=self._host_errors.get(node.name, ()),
        )
        return health.signals_of(seen, fault_history)
