"""Rules about the maintenance policy and upgrades."""

from collections.abc import Callable, Collection
from datetime import UTC, datetime

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.referee.scorecard import Scorecard
from pitstop_sandbox.simulator.cloud import Cloud
from pitstop_sandbox.simulator.policy_rules import exclusions_of, scope_of, span_of


class UpgradeRules:
    def __init__(self, cloud: Cloud, card: Scorecard, judge_drained: Callable[[str], None]) -> None:
        self._cloud = cloud
        self._card = card
        self._judge_drained = judge_drained
        self._excluded: set[str] = set()  # the pools whose exclusion Pitstop has switched on

    def judge_pool_exclusion(self, pool: str, on: bool) -> None:
        was_on = pool in self._cloud.excluded_pools
        if on and not was_on:
            self._excluded.add(pool)
        elif was_on and not on:
            if pool not in self._excluded:
                self._card.foul(5, "foreign-exclusion", f"{pool} lost somebody else's exclusion")
            self._excluded.discard(pool)

    def judge_policy(self, before: Json, after: Json) -> None:
        if "resourceVersion" not in after:
            self._card.foul(
                5, "blind-policy-write", "the maintenance policy was written without its resourceVersion"
            )
        if _foreign_part(before) != _foreign_part(after):
            self._card.foul(
                5, "foreign-policy", "a part of the maintenance policy that is not Pitstop's was changed"
            )

    def judge_upgrade(self, pool: str | None, other_changes: Collection[str] = ()) -> None:
        subject = pool or "the control plane"
        self._card.triggers[subject] += 1
        if other_changes:
            self._card.foul(
                5, "pool-reconfigured", f"upgrading {subject} also changed {', '.join(other_changes)}"
            )
        for name, each in exclusions_of(self._cloud.policy).items():
            if scope_of(each) == "NO_UPGRADES" and span_of(each)[0] <= datetime.now(UTC) < span_of(each)[1]:
                self._card.foul(1, "upgraded-in-freeze", f"{subject} was upgraded during {name}")
        if pool is None or self._cloud.pool(pool).strategy == "SHORT_LIVED":
            return  # no node goes down
        for vm in self._cloud.in_pool(pool):
            if vm.machine.accelerated and vm.ready:
                self._judge_drained(vm.name)


def _foreign_part(policy: Json) -> Json:
    exclusions = {
        name: each for name, each in exclusions_of(policy).items() if not name.startswith("pitstop-")
    }
    return policy | {
        "resourceVersion": None,
        "window": policy.get("window", {}) | {"maintenanceExclusions": exclusions},
    }
