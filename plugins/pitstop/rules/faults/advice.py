"""The signs that only advise. Each is one function in `ADVISERS`, and none ever takes a node out."""

import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from propcache.api import cached_property

from pitstop.model import gke
from pitstop.model.nodes import Node


@dataclass(frozen=True)
class Hints:
    """All that an adviser may look at."""

    nodes: Collection[Node]
    degraded: Set[str] = frozenset()  # the resource names of reservations and sub-blocks
    predicted: Set[str] = frozenset()  # VM IDs
    stragglers: Set[str] = frozenset()  # VM IDs
    failed_jobs: Mapping[str, int] = field(default_factory=dict)  # by node
    too_many_failed_jobs: int = 3

    @cached_property
    def usual_failed_jobs(self) -> float:
        return statistics.median(self.failed_jobs.get(node.name, 0) for node in self.nodes)

    @cached_property
    def with_a_node_out(self) -> set[str | None]:
        return {capacity_of(node) for node in self.nodes if node.quarantined or node.unhealthy_reason}


class Suspicion(NamedTuple):
    key: str  # the nodes with one key share one alert
    text: str


def capacity_of(node: Node) -> str | None:
    """The smallest thing around its host whose health Compute Engine states."""
    return (node.vm.sub_block or node.vm.reservation) if node.vm else None


def degraded_capacity(node: Node, hints: Hints) -> Iterator[Suspicion]:
    """It names no host, so a node that is out already is taken to explain it."""
    name = capacity_of(node)
    if name and name in hints.degraded and name not in hints.with_a_node_out:
        yield Suspicion(
            f"degraded:{name}", f"Compute Engine calls {name.rsplit('/', 1)[-1]} degraded, and names no host"
        )


def predicted_failure(node: Node, hints: Hints) -> Iterator[Suspicion]:
    labels = (value for key, value in node.labels.items() if key.rpartition("/")[2] == gke.LARGE_TRAINING)
    if node.vm_id in hints.predicted or any(value.lower() == "false" for value in labels):
        yield Suspicion(f"predicted:{node.uid}", "Google predicts that its GPUs will degrade")


def straggler(node: Node, hints: Hints) -> Iterator[Suspicion]:
    if node.vm_id in hints.stragglers:
        yield Suspicion(
            f"straggler:{node.uid}",
            "Google suspects it of slowing a job, which matters only if the job is slow",
        )


def under_failed_jobs(node: Node, hints: Hints) -> Iterator[Suspicion]:
    """A bug fails jobs everywhere, so the node must stand out."""
    number = hints.failed_jobs.get(node.name, 0)
    if number >= hints.too_many_failed_jobs and number > 2 * hints.usual_failed_jobs:
        yield Suspicion(
            f"failed-jobs:{node.uid}", f"{number} different jobs have had a pod fail on it in a day"
        )


ADVISERS: tuple[Callable[[Node, Hints], Iterator[Suspicion]], ...] = (
    degraded_capacity,
    predicted_failure,
    straggler,
    under_failed_jobs,
)


def suspects(hints: Hints) -> dict[Suspicion, list[str]]:
    """The nodes in service that each suspicion falls on."""
    found: dict[Suspicion, list[str]] = {}
    for node in (each for each in hints.nodes if not each.out):
        for suspicion in (each for adviser in ADVISERS for each in adviser(node, hints)):
            found.setdefault(suspicion, []).append(node.name)
    return found
