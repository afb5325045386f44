"""GPUs that are offered through Dynamic Resource Allocation: ResourceSlices, and the claims on them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from pitstop.clients.kubernetes.objects import name_of
from pitstop.model.nodes import Node
from pitstop.model.text import Json
from pitstop.model.workloads import Pod

DRIVER = "gpu.nvidia.com"  # other drivers offer NICs and NVLink domains
_DEVICE_CLASSES = (DRIVER, "mig.nvidia.com")
_GPU_ATTRIBUTE = {"gpu": "uuid", "mig": "parentUUID"}  # which names a device's GPU, by the device's type
_LOST = f"{DRIVER}/gpu-lost"  # a device's taint


class OfferedDevice(NamedTuple):
    gpu: str  # that it is, or is a part of
    whole: bool
    lost: bool


class Slice(NamedTuple):
    name: str
    node: str
    pool: str
    generation: int
    devices: tuple[OfferedDevice, ...]


class ResourceClaim(NamedTuple):
    namespace: str
    name: str
    gpus: int


def resource_slice(raw: Json) -> Slice | None:
    spec = raw["spec"]
    if spec.get("driver") != DRIVER or not spec.get("nodeName"):
        return None
    name = name_of(raw["metadata"])
    devices = (_device(each, f"{name}/{index}") for index, each in enumerate(spec.get("devices") or ()))
    return Slice(
        name,
        spec["nodeName"],
        spec["pool"]["name"],
        int(spec["pool"].get("generation", 0)),
        tuple(filter(None, devices)),
    )


def _device(raw: Json, place: str) -> OfferedDevice | None:
    """A GPU under static MIG has no device of its own, and one that is split on demand has both kinds."""
    raw = raw.get("basic", raw)
    attributes = {key: value.get("string") for key, value in raw.get("attributes", {}).items()}
    kind = attributes.get("type", "")
    gpu = attributes.get(_GPU_ATTRIBUTE.get(kind)) or (place if kind == "gpu" else None)
    lost = any(taint.get("key") == _LOST for taint in raw.get("taints") or ())
    return OfferedDevice(gpu, kind == "gpu", lost) if gpu else None


def resource_claim(raw: Json) -> ResourceClaim:
    """What it was allocated; or until then, what it asks for."""
    if allocation := (raw.get("status") or {}).get("allocation"):
        results = allocation.get("devices", {}).get("results") or ()
        gpus = sum(each["driver"] == DRIVER and not each.get("adminAccess") for each in results)
    else:
        asked = [each.get("exactly", each) for each in raw["spec"].get("devices", {}).get("requests") or ()]
        gpus = sum(
            int(each.get("count", 1)) for each in asked if each.get("deviceClassName") in _DEVICE_CLASSES
        )
    return ResourceClaim(raw["metadata"].get("namespace", "default"), name_of(raw["metadata"]), gpus)


def with_slices(nodes: Iterable[Node], slices: list[Slice] | None) -> list[Node]:
    """`slices` is None if they could not be read. A DRA node then counts as whole, and says so."""
    newest: dict[str, int] = {}
    for each in slices or ():
        newest[each.pool] = max(each.generation, newest.get(each.pool, 0))
    offered: dict[str, list[OfferedDevice]] = defaultdict(list)
    for each in slices or ():
        if each.generation == newest[each.pool]:
            offered[each.node] += each.devices

    def counted(node: Node) -> Node:
        if slices is None:
            return replace(node, gpus=node.expected_gpus, gpus_counted=False)
        devices = offered[node.name]
        gpus, lost = {each.gpu for each in devices}, {each.gpu for each in devices if each.lost}
        all_split = devices and not any(each.whole for each in devices)
        units = len(devices) // len(gpus) if all_split else 1
        return replace(node, gpus=len(gpus - lost), gpu_capacity=len(gpus), units_per_gpu=units)

    return [counted(node) if node.uses_dra else node for node in nodes]


def with_claims(pods: Iterable[Pod], claims: Iterable[ResourceClaim]) -> list[Pod]:
    """A claim that several pods share counts for the first of them."""
    left = {(each.namespace, each.name): each.gpus for each in claims}
    return [replace(pod, gpus=pod.gpus + _take(left, pod)) if pod.claims else pod for pod in pods]


def _take(left: dict[tuple[str, str], int], pod: Pod) -> int:
    return sum(left.pop((pod.namespace, name), 0) for name in pod.claims)
