"""The reasons to keep upgrades away: a standing scope, dated freezes, and workloads that hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from pitstop.core import stopping
from pitstop.core.clusters import Scope
from pitstop.core.exclusions import OURS, STANDING, Want
from pitstop.core.fleet import Workload
from pitstop.core.records import Record
from pitstop.core.selectors import Selector
from pitstop.core.text import show_list
from pitstop.core.windows import DAY, Window


class Freeze(Record, frozen=True):
    scope: Scope
    first: date
    last: date
    blacks_out: bool = False  # host maintenance too
    by: str | None = None
    reason: str = ""

    @property
    def days(self) -> list[date]:
        return [self.first + offset * DAY for offset in range((self.last - self.first).days + 1)]

    def span(self, zone: tzinfo) -> Window:
        return Window(
            *(datetime.combine(day, time(), zone).astimezone(UTC) for day in (self.first, self.last + DAY))
        )


@dataclass(frozen=True)
class Hold:
    labels: Selector | None  # None stands for pitstop/do-not-disturb
    scope: Scope

    def applies(self, workload: Workload, now: datetime) -> bool:
        if self.labels is None:
            return stopping.protection(workload, workload.pods, now) is not None
        labels = [pod.labels for pod in workload.pods] + [each.labels for each in workload.controllers]
        labels += [template for each in workload.controllers for template in each.pod_labels]
        return any(map(self.labels.matches, labels))


def freeze_name(name: str) -> str:
    return f"{OURS}freeze-{name}"


def standing_want(scope: Scope, now: datetime) -> Want:
    return Want(STANDING, scope, now, None, "the standing scope")


def freeze_wants(freezes: Mapping[str, Freeze], zone: tzinfo) -> list[Want]:
    return [
        Want(
            freeze_name(name),
            each.scope,
            each.span(zone).start,
            each.span(zone).end,
            f"freeze {name} ({each.first} to {each.last})",
        )
        for name, each in freezes.items()
    ]


def hold_wants(
    holds: Iterable[Hold], workloads: Iterable[Workload], now: datetime, lookahead: timedelta
) -> list[Want]:
    """One for each scope, as a cluster may have only so many exclusions."""
    holders = defaultdict(set)
    for workload in workloads:
        for hold in holds:
            if hold.applies(workload, now):
                holders[hold.scope].add(workload.ref)
    end = (now + lookahead).replace(microsecond=0)
    return [
        Want(
            f"{OURS}hold-{scope.lower().replace('_', '-')}",
            scope,
            now,
            end,
            f"the hold for {show_list(sorted(refs))}",
            rolling=True,
        )
        for scope, refs in holders.items()
    ]
