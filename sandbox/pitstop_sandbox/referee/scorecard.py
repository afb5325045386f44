"""What the referee has seen so far, and the judgements that its rules share."""

import time
from collections import Counter
from dataclasses import dataclass, field

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.simulator.cloud import Cloud


@dataclass(frozen=True)
class Violation:
    promise: int
    rule: str
    text: str

    def __str__(self) -> str:
        return f"promise {self.promise} ({self.rule}): {self.text}"


@dataclass
class Scorecard:
    violations: list[Violation] = field(default_factory=list)
    triggers: Counter[str] = field(default_factory=Counter)
    interruptions: Counter[str] = field(default_factory=Counter)
    peak_out: int = 0

    def foul(self, promise: int, rule: str, text: str) -> None:
        self.violations.append(Violation(promise, rule, text))


def is_last_call(cloud: Cloud, node: str) -> bool:
    """Whether Compute Engine is about to take this node, or its sub-block, down anyway."""
    if (vm := cloud.vms.get(node)) is None:
        return False
    group = cloud.members(vm.spec.sub_block) if vm.spec.sub_block else [vm]
    horizon = time.time() + cloud.scenario.last_call
    return any(each.event and each.event.starts_at <= horizon for each in group)


def set_by_person(item: Json, spec_field: str) -> bool:
    """Whether kubectl was the last to change a field, which shows when a person has taken it over."""
    return any(
        entry["manager"].startswith("kubectl") and f"f:{spec_field}" in entry["fieldsV1"].get("f:spec", {})
        for entry in item["metadata"].get("managedFields", [])
    )
