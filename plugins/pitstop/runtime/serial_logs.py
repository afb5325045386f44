"""What the nodes' serial logs say. "No Xid" needs evidence, so there is a third answer: unknown."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from pitstop.clients.errors import NotFound, RateLimited, Refused, Unavailable
from pitstop.model.nodes import Node
from pitstop.rules.faults.detectors import LogLine
from pitstop.runtime.context import ClusterContext

OFF = "its serial-port logging is off"
SILENT = "Cloud Logging has no line from its serial port, which an exclusion filter may be dropping"
_BEFORE_START = timedelta(minutes=10)
_SEARCHES = 5  # for any line at all. Each hears from at least one more VM.


@dataclass
class Logged:
    lines: dict[str, list[LogLine]] = field(default_factory=dict)  # by node
    unknown: dict[str, str] = field(default_factory=dict)  # the nodes whose lines may be missing, and why

    search_failed: bool = False
    rate_limited: bool = False  # was the cause of that

    def of(self, node: Node) -> list[LogLine]:
        return self.lines.get(node.name, [])


def read(ctx: ClusterContext, nodes: Collection[Node], since: datetime) -> Logged:
    """One search for each project. A TPU has no Xids, so its log is not needed."""
    found, nodes = Logged(), [node for node in nodes if not node.is_tpu]
    if not ctx.live_settings.faults.logs:
        return found
    found.unknown |= {node.name: OFF for node in nodes if node.vm and node.vm.serial_logging is False}
    found.unknown |= {node.name: "its VM is not known" for node in nodes if not (node.vm_id and node.vm_name)}
    for project, names in by_project([node for node in nodes if node.name not in found.unknown]).items():
        search = ctx.clients.logs.fault_lines(project, names, since)
        found.lines |= {name: search.lines.get(vm_id, []) for vm_id, name in names.items()}
        if search.unfinished:
            found.search_failed, found.rate_limited = True, isinstance(search.unfinished, RateLimited)
            found.unknown |= dict.fromkeys(names.values(), f"its log cannot be read: {search.unfinished}")
    return found


def read_with_proof(ctx: ClusterContext, nodes: Collection[Node], since: datetime) -> Logged:
    """As `read`, but a node must also be heard from. After a restart, its kernel's banner does that."""
    found = read(ctx, nodes, since)
    quiet = [node for node in nodes if found.lines.get(node.name) == [] and node.name not in found.unknown]
    try:
        for _ in range(_SEARCHES):
            if not quiet or not (heard := heard_from(ctx, quiet)):
                break
            quiet = [node for node in quiet if node.name not in heard]
        reason = SILENT
    except (Refused, NotFound, Unavailable) as error:
        reason = f"its log cannot be read: {error}"
    found.unknown |= {node.name: reason for node in quiet}
    return found


def heard_from(ctx: ClusterContext, nodes: Collection[Node]) -> set[str]:
    """Some of the nodes that have logged any line since their VMs started; none only if none has."""
    starts = [node.vm.started_at for node in nodes if node.vm and node.vm.started_at]
    since = min(starts, default=ctx.now() - ctx.settings.faults.memory) - _BEFORE_START
    return {
        names[vm_id]
        for project, names in by_project(nodes).items()
        for vm_id in ctx.clients.logs.heard_from(project, names, since)
    }


def xid_events(ctx: ClusterContext, lasts: timedelta | None = None) -> dict[str, list[LogLine]]:
    """What the device plugin has passed on from the driver, by node. With `lasts`, waits share one list."""
    found = defaultdict(list)
    for event in ctx.shared("events", lasts, ctx.kube.xid_events) if lasts else ctx.kube.xid_events():
        found[event.node].append(LogLine(event.at, event.message))
    return found


def by_project(nodes: Collection[Node]) -> dict[str, dict[str, str]]:
    """The nodes' names, by VM ID."""
    projects: dict[str, dict[str, str]] = defaultdict(dict)
    for node in nodes:
        if node.vm_name and node.vm_id:
            projects[node.vm_name.project][node.vm_id] = node.name
    return projects
