"""Looking for faults: on every node for the patrol, and on one for triage."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial

from propcache.api import cached_property

from pitstop.checks import logs, survey
from pitstop.checks.site import ClusterContext, Progress
from pitstop.clients import quota
from pitstop.clients.errors import NotFound, Refused, Unavailable
from pitstop.config.settings import Mode
from pitstop.core import gke, last_call, signals, triage
from pitstop.core.claims import Claim, Ledger, Phase
from pitstop.core.fault_history import FaultHistory
from pitstop.core.faults import Signal
from pitstop.core.fleet import Fleet
from pitstop.core.kinds import OperationType
from pitstop.core.nodes import Node
from pitstop.core.outcomes import History, Result
from pitstop.core.recovery import was_released
from pitstop.core.signals import LogLine
from pitstop.core.text import digest, grouped, show_list
from pitstop.reporting.alerts import Notice

_HEARD_LASTS = timedelta(minutes=5)


def signals_on(
    ctx: ClusterContext, node: Node, fault_history: FaultHistory, lines: list[LogLine]
) -> list[Signal]:
    return [
        *signals.of_conditions(node, ctx.policy),
        *signals.of_log(node, lines),
        *signals.of_gpus(node, ctx.policy, ctx.now(), fault_history.without_gpus.get(node.name)),
    ]


def evidence(ctx: ClusterContext, node: Node, known: Iterable[Signal] = ()) -> list[Signal]:
    """All that speaks of a fault in this node's present boot, whether or not it is news."""
    logged = logs.read(ctx, [node], ctx.now() - ctx.settings.faults.log_lookback)
    found = signals_on(ctx, node, ctx.fault_history.read(), logged.of(node))
    return signals.serious([*known, *found, *signals.of_booking(node)])


def choice_for(ctx: ClusterContext, node: Node, found: list[Signal]) -> triage.Choice:
    past = ctx.fault_history.read().past(node, ctx.now() - ctx.settings.faults.memory)
    return triage.choose(node, found, past, ctx.clients.container.version(), ctx.policy, ctx.now())


def faulty_node(ctx: ClusterContext, claim: Claim) -> Node | None:
    """A fresh read of the node that the claim is a remedy for; None if it has gone or been replaced."""
    assert claim.faulty is not None
    return claim.same_node(claim.faulty, survey.members(ctx, [claim.faulty]).get(claim.faulty))


def out_for_faults(fleet: Fleet, ledger: Ledger) -> set[str]:
    return {name for name, node in fleet.nodes.items() if node.quarantined}.union(ledger.faulty)


def booking_settled(ctx: ClusterContext) -> Progress:
    """Whether triage still has a reason to wait for Google to book a repair."""
    claim = ctx.claim()
    node = faulty_node(ctx, claim)
    if node is None or node.reported or not node.quarantined:
        return Progress("There is nothing to wait for")
    if signals.of_booking(node):
        return Progress("Google has booked a repair")
    if last_call.is_imminent(node, ctx.policy, ctx.now()):
        return Progress("Compute Engine is about to take the node down, so its work cannot wait")
    until = claim.times[Phase.CORDONED] + ctx.settings.faults.booking_wait
    if ctx.now() >= until:
        return Progress("Google has booked no repair in time")
    return Progress("Waiting for Google to book a repair, which saves a report", until)


class FaultWatch:
    """One look at every managed node's signals."""

    def __init__(self, ctx: ClusterContext, fleet: Fleet, ledger: Ledger, history: History) -> None:
        self._ctx = ctx
        self._history = history
        self.fault_history = ctx.fault_history.read()
        self.faulty = out_for_faults(fleet, ledger)
        # A node that a run holds is out of service already, and is looked at when that run has ended.
        held = set(ledger.faulty) | {
            name
            for claim in ledger.live
            for name in claim.nodes
            if name in fleet.nodes and not was_released(fleet.nodes[name], claim)
        }
        self._nodes = [
            node
            for node in fleet.nodes.values()
            if ctx.policy.manages(node) and not node.defect and node.name not in held
        ]

    @cached_property
    def external(self) -> list[Node]:
        """Nodes that somebody has reported without Pitstop."""
        waiting = self._history.back_offs(OperationType.REPORT, self._ctx.now())
        return [node for node in self._nodes if _has_external_report(node) and node.name not in waiting]

    @cached_property
    def incidents(self) -> dict[str, list[Signal]]:
        waiting = self._history.back_offs(OperationType.TRIAGE, self._ctx.now())
        found = {}
        for node in self._nodes:
            if node.name not in waiting and not _has_external_report(node):
                present = signals_on(self._ctx, node, self.fault_history, self._logs.of(node))
                found[node.name] = signals.news(node, present, self.fault_history.seen.get(node.name))
        return {name: news for name, news in found.items() if news}

    @cached_property
    def without_gpus(self) -> dict[str, datetime]:
        since = self.fault_history.without_gpus
        return {
            node.name: since.get(node.name, self._ctx.now())
            for node in self._nodes
            if signals.has_no_gpus(node)
        }

    @property
    def gpu_changes(self) -> set[str]:
        return self.without_gpus.keys() ^ self.fault_history.without_gpus.keys()

    @cached_property
    def notices(self) -> list[Notice]:
        found = []
        if unknown := self._unknown_logs():
            causes = show_list(grouped(unknown), 3)
            message = f"Xids in Cloud Logging go unseen. Mend that, or turn faults.logs off. {causes}"
            period = f"{self._ctx.now():%FT%H}" if self.search_failed else f"{self._ctx.now():%F}"
            found.append(Notice(f"logs:{period}", None, "LogsUnreadable", message))
        if trip := self.fault_history.trip:
            message = (
                f"The breaker has tripped: {trip.reason}. No node is quarantined until a person resets it. "
                "Look for a common cause, then run gke_recover_node with reset_breaker."
            )
            found.append(Notice(f"breaker:{trip.at.isoformat()}", None, "BreakerTripped", message))
        elif self.incidents and self._ctx.mode(OperationType.TRIAGE) is Mode.DRY_RUN:
            lines = [f"{name}: {news[0].meaning}" for name, news in self.incidents.items()]
            message = f"{show_list(lines)}. Quarantine is paused or in dry_run, so work can still land there."
            boots = sorted(
                f"{node.name} {node.boot_id}" for node in self._nodes if node.name in self.incidents
            )
            key = f"faults:{digest(' '.join(boots))}"
            found.append(Notice(key, next(iter(self.incidents)), "FaultLeftAlone", message))
        return found

    @property
    def search_failed(self) -> bool:
        return self._logs.search_failed

    def _unknown_logs(self) -> dict[str, str]:
        """Where there is not one line from any node, their silence is no evidence."""
        unknown = {
            node.name: self._logs.unknown[node.name]
            for node in self._nodes
            if node.vm_id and node.name in self._logs.unknown
        }
        if unknown or not self._logs.lines or any(self._logs.lines.values()):
            return unknown
        try:
            with quota.as_patrol():
                heard = self._ctx.shared(
                    "heard", _HEARD_LASTS, partial(logs.heard_from, self._ctx, self._nodes)
                )
        except (Refused, NotFound, Unavailable):
            return {}  # the search for Xids has just worked, so this is a passing failure
        return {} if heard else dict.fromkeys(self._logs.lines, logs.SILENT)

    @cached_property
    def _logs(self) -> logs.Logged:
        """Further back than usual for a while after any time in which faults went unheeded."""
        now, lookback = self._ctx.now(), self._ctx.settings.faults.log_lookback
        gaps = [(self.fault_history.trip.at, now) if self.fault_history.trip else self.fault_history.blind]
        gaps += [
            (each.claim.times[Phase.QUEUED], each.not_before or each.ended_at)
            for each in self._history.outcomes
            if each.named(Result.LEFT) and (each.claim.fault or each.claim.reached(Phase.CLAIMED))
        ]
        since = min([now, *(start for start, end in filter(None, gaps) if now - end < lookback)])
        with quota.as_patrol():
            return logs.read(self._ctx, self._nodes, since - lookback)


def _has_external_report(node: Node) -> bool:
    return node.reported or (gke.REPORT_FAILED in node.taints and node.quarantine is None)
