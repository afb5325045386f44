"""The cap on faulty nodes. A storm of signals is more often a bad driver or detector than bad hardware."""

from collections.abc import Set
from dataclasses import dataclass
from datetime import datetime, timedelta

from pitstop.core.casebook import Casebook, Trip
from pitstop.core.policy import Budget
from pitstop.core.text import count, show_duration, show_list

FLOOR = 3  # a share of a small cluster would trip on two unrelated faults


@dataclass(frozen=True)
class Breaker:
    max_new: Budget
    window: timedelta
    max_out: Budget

    def admitting(
        self, book: Casebook, nodes: Set[str], faulty: Set[str], size: int, now: datetime
    ) -> Casebook:
        """The casebook with all of `nodes` let through, or with none of them and the breaker tripped.

        `faulty` names the nodes that are out for a fault already, and `size` counts the managed ones.
        """
        new = nodes - faulty
        if book.trip or not new:
            return book
        recent = {name: at for name, at in book.incidents.items() if now - at < self.window}
        incidents = dict.fromkeys(sorted(new), now) | recent
        if len(incidents) > (limit := _limit(self.max_new, size)):
            reason = f"{count(len(incidents), 'node')} had faults within {show_duration(self.window)}"
        elif len(faulty | new) > (limit := _limit(self.max_out, size)):
            reason = f"{count(len(faulty | new), 'node')} would be out for faults"
        else:
            return book.but(incidents=incidents)
        return book.but(
            trip=Trip(at=now, reason=f"{reason} (latest: {show_list(sorted(new))}), and the limit is {limit}")
        )


def _limit(budget: Budget, size: int) -> int:
    return max(FLOOR, budget.of(size)) if budget.percent else budget.amount
