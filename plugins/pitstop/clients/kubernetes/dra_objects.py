"""GPUs that are offered through Dynamic Resource Allocation: ResourceSlices, and the claims on them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from pitstop.clients.kubernetes.objects import name_of
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.model.workloads import Pod

DRIVER = "gpu.nvidia.com"  # other drivers offer NICs and NVLink domains


class Slice(NamedTuple):
    name: str
    node: str
    pool: str
    generation: int
    gpus: int


class ResourceClaim(NamedTuple):
    namespace: str
    name: str
    gpus: int


def resource_slice(raw: Json) -> Slice | None:
    spec = raw["spec"]
    if spec.get("driver") != DRIVER or not spec.get("nodeName"):
        return None
    types = [
        each.get("basic", each).get("attributes", {}).get("type", {}) for each in spec.get("devices") or ()
    ]
    gpus = sum(each.get("string") == "gpu" for each in types)
    return Slice(
        name_of(raw["metadata"]),
        spec["nodeName"],
        spec["pool"]["name"],
        int(spec["pool"].get("generation", 0)),
        gpus,
    )


def resource_claim(raw: Json) -> ResourceClaim:
    """What it was allocated; or until then, what it asks for."""
    if allocation := (raw.get("status") or {}).get("allocation"):
        results = allocation.get("devices", {}).get("results") or ()
        gpus = sum(each["driver"] == DRIVER and not each.get("adminAccess") for each in results)
    else:
        asked = [each.get("exactly", each) for each in raw["spec"].get("devices", {}).get("requests") or ()]
        gpus = sum(int(each.get("count", 1)) for each in asked if each.get("deviceClassName") == DRIVER)
    return ResourceClaim(raw["metadata"].get("namespace", "default"), name_of(raw["metadata"]), gpus)


def with_slices(nodes: Iterable[Node], slices: list[Slice] | None) -> list[Node]:
    """`slices` is None if they could not be read. A DRA node then counts as whole, and says so."""
    newest: dict[str, int] = {}
    for each in slices or ():
        newest[each.pool] = max(each.generation, newest.get(each.pool, 0))
    counts: Counter[str] = Counter()
    for each in slices or ():
        counts[each.node] += each.gpus * (each.generation == newest[each.pool])

    def counted(node: Node) -> Node:
        if slices is None:
            return replace(node, gpus=node.expected_gpus, gpus_counted=False)
        return replace(node, gpus=counts[node.name], gpu_capacity=counts[node.name])

    return [counted(node) if node.uses_dra else node for node in nodes]


def with_claims(pods: Iterable[Pod], claims: Iterable[ResourceClaim]) -> list[Pod]:
    """A claim that several pods share counts for the first of them."""
    left = {(each.namespace, each.name): each.gpus for each in claims}
    return [replace(pod, gpus=pod.gpus + _take(left, pod)) if pod.claims else pod for pod in pods]


def _take(left: dict[tuple[str, str], int], pod: Pod) -> int:
    return sum(left.pop((pod.namespace, name), 0) for name in pod.claims)
