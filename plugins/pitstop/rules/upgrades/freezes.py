"""The reasons to keep upgrades away: a standing scope, dated freezes, and workloads that hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

from pitstop.model.clusters import Scope
from pitstop.model.fleet import Workload
from pitstop.model.selectors import Selector
from pitstop.model.text import show_list
from pitstop.rules.drain import stopping
from pitstop.rules.upgrades.exclusions import OURS, STANDING, Want
from pitstop.state.upgrades import Freeze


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
