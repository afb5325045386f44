"""Pods, what owns them, and their disruption budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

from pitstop.core.marks import Pause
from pitstop.core.selectors import Selector


class Ref(NamedTuple):
    """A workload's identity. Outside the built-in API groups, `kind` is `Kind.group`."""

    kind: str
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(*text.split("/", 2))

    def __str__(self) -> str:
        return "/".join(self)


@dataclass(frozen=True, slots=True)
class Pod:
    """A workload pod that is bound to a node: not finished, not a mirror, and not a DaemonSet's."""

    namespace: str
    name: str
    node: str
    uid: str = ""
    owner: Ref | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    ready: bool = True
    do_not_disturb: str | None = None
    ends_by: datetime | None = None  # set once it is terminating: when its grace period runs out

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Controller:
    """A Job, ReplicaSet or any other object that owns pods."""

    ref: Ref
    resource_version: str = ""
    owner: Ref | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    do_not_disturb: str | None = None
    suspended: bool = False
    suspended_by_other: bool = False  # another field manager owns the suspension
    pause: Pause | None = None
    parallelism: int = 1
    placement: tuple[Selector, ...] = (Selector(),)  # a node must match one; empty if it cannot be told
    defect: str | None = None


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Selector | None  # None matches no pod
    allowed: int
    desired_healthy: int = 0
    at_full_health: bool = False

    def covers(self, pod: Pod) -> bool:
        return (
            pod.namespace == self.namespace
            and self.selector is not None
            and self.selector.matches(pod.labels)
        )

    def __str__(self) -> str:
        return f"PodDisruptionBudget {self.namespace}/{self.name}"
