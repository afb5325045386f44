"""The cap on faulty nodes. A storm of signals is more often a bad driver or detector than bad hardware."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime, timedelta

from pitstop.model.text import count, show_duration, show_list
from pitstop.rules.pools import Budget
from pitstop.state.fault_history import FaultHistory, Trip

FLOOR = 3  # a share of a small cluster would trip on two unrelated faults


@dataclass(frozen=True)
class Breaker:
    max_new: Budget
    window: timedelta
    max_out: Budget

    def admitting(
        self, fault_history: FaultHistory, nodes: Set[str], faulty: Set[str], size: int, now: datetime
    ) -> FaultHistory:
        """The history with all of `nodes` let through, or with none of them and the breaker tripped.

        `faulty` names the nodes that are out for a fault already, and `size` counts the managed ones.
        """
        new = nodes - faulty
        if fault_history.trip or not new:
            return fault_history
        incidents = dict.fromkeys(sorted(new), now) | self.recent(fault_history, now)
        if len(incidents) > (limit := _limit(self.max_new, size)):
            reason = f"{count(len(incidents), 'node')} had faults within {show_duration(self.window)}"
        elif len(faulty | new) > (limit := _limit(self.max_out, size)):
            reason = f"{count(len(faulty | new), 'node')} would be out for faults"
        else:
            return fault_history.replace(incidents=incidents)
        return fault_history.replace(
            trip=Trip(at=now, reason=f"{reason} (latest: {show_list(sorted(new))}), and the limit is {limit}")
        )

    def recent(self, fault_history: FaultHistory, now: datetime) -> dict[str, datetime]:
        return {name: at for name, at in fault_history.incidents.items() if now - at < self.window}

    def way_on(
        self, fault_history: FaultHistory, name: str, faulty: Set[str], size: int, now: datetime
    ) -> str:
        """All that a person must do before this node is let through."""
        reset = bool(fault_history.trip) or len({name, *self.recent(fault_history, now)}) > _limit(
            self.max_new, size
        )
        full = len({name, *faulty}) > _limit(self.max_out, size)
        steps = ["run gke_recover_node with reset_breaker"] if reset else []
        if full:
            steps.append("return a faulty node to service, or raise faults.breaker.max_out")
        return ", and also ".join(steps)


def _limit(budget: Budget, size: int) -> int:
    return max(FLOOR, budget.of(size)) if budget.percent else budget.amount
