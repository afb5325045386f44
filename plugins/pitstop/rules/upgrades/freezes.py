"""The reasons to keep upgrades away: a standing scope, dated freezes, and workloads that hold."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum

from pitstop.model.clusters import Scope
from pitstop.model.fleet import Workload
from pitstop.model.selectors import Selector
from pitstop.model.text import show_list
from pitstop.model.workloads import Ref
from pitstop.rules.drain import stopping
from pitstop.rules.policy import Policy
from pitstop.rules.upgrades.exclusions import OURS, STANDING, Want
from pitstop.state.upgrades import Freeze


class HoldScope(StrEnum):
    """GKE's scopes for a whole cluster, and its exclusion of a single pool."""

    NO_UPGRADES = Scope.NO_UPGRADES.value
    NO_MINOR_UPGRADES = Scope.NO_MINOR_UPGRADES.value
    NO_MINOR_OR_NODE_UPGRADES = Scope.NO_MINOR_OR_NODE_UPGRADES.value
    NODE_POOL = "NODE_POOL"


@dataclass(frozen=True)
class Hold:
    labels: Selector | None  # None stands for pitstop/do-not-disturb, and the annotations like it
    scope: HoldScope

    def applies(self, workload: Workload, policy: Policy, now: datetime) -> bool:
        if self.labels is None:
            return stopping.protection(workload, workload.pods, policy, now) is not None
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
    holds: Iterable[Hold],
    workloads: Iterable[tuple[Workload, set[str]]],
    policy: Policy,
    now: datetime,
    lookahead: timedelta,
) -> list[Want]:
    """One for each scope, as a cluster may have only so many exclusions.

    Each workload comes with its pools.
    """
    holders: dict[HoldScope, dict[Ref, set[str]]] = defaultdict(lambda: defaultdict(set))
    for workload, pools in workloads:
        for hold in holds:
            if hold.applies(workload, policy, now):
                holders[hold.scope][workload.ref] |= pools
    end = (now + lookahead).replace(microsecond=0)
    return [
        Want(
            f"{OURS}hold-{scope.lower().replace('_', '-')}",
            Scope.NO_MINOR_OR_NODE_UPGRADES if scope is HoldScope.NODE_POOL else Scope(scope),
            now,
            end,
            f"the hold for {show_list(sorted(refs))}",
            rolling=True,
            pools=frozenset().union(*refs.values()),
            in_doubt=not all(refs.values()),
            by_pool=scope is HoldScope.NODE_POOL,
        )
        for scope, refs in holders.items()
    ]
