"""What a workload's pod templates say: how many pods it has, and where they may run."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from pitstop.clients.kubernetes.objects import gpu_count
from pitstop.model import gke
from pitstop.model.selectors import Requirement, Selector
from pitstop.model.text import Json

# Each names a node label, all of whose pods must share one value: for Kueue, and for JobSet.
_TOPOLOGY_ANNOTATIONS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
)
_MULTIPLIERS = ("replicas", "parallelism", "numOfHosts")
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class PodTemplate(NamedTuple):
    metadata: Json
    spec: Json
    pods: int

    @property
    def has_accelerators(self) -> bool:
        return bool(gpus(self.spec) or self.spec.get("resourceClaims"))


def within(value: Any, pods: int = 1, depth: int = 8) -> Iterator[PodTemplate]:
    """Every pod template inside a spec, wherever its kind keeps them."""
    if isinstance(value, dict) and isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
        yield PodTemplate(value.get("metadata") or {}, value["spec"], pods)
    elif depth and isinstance(value, dict):
        pods *= math.prod(value[key] for key in _MULTIPLIERS if isinstance(value.get(key), int))
        for each in value.values():
            yield from within(each, pods, depth - 1)
    elif depth and isinstance(value, list):
        for each in value:
            yield from within(each, pods, depth - 1)


def placement(raw: Json, templates: list[PodTemplate]) -> tuple[tuple[Selector, ...], tuple[str, ...]]:
    """The terms of which a node must match one, and the labels in which it must match a pod's last node.

    Templates that disagree are not told apart, so their pods stay in the same sub-block.
    """
    terms = {_node_terms(each.spec) for each in templates}
    keys = {key for each in templates for key in _topology_keys(each.spec)}
    keys.update(_annotated_topology(raw) if templates else (), [gke.SUB_BLOCK_ID] if len(terms) > 1 else ())
    return terms.pop() if len(terms) == 1 else (Selector(),), tuple(sorted(keys))


def _node_terms(spec: Json) -> tuple[Selector, ...]:
    required = ((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}
    labels = (spec.get("nodeSelector") or {}) | (
        {gke.HOSTNAME: spec["nodeName"]} if spec.get("nodeName") else {}
    )
    found = []
    for term in required.get("nodeSelectorTerms") or [{}]:
        by_name = [each | {"key": gke.HOSTNAME} for each in term.get("matchFields") or ()]
        found.append(
            selector(labels, {"matchExpressions": [*(term.get("matchExpressions") or ()), *by_name]})
        )
    return tuple(found)


def _topology_keys(spec: Json) -> Iterator[str]:
    """A mere preference binds no pod. Nor does a spread over nodes, as each spare takes one node's pods."""
    for term in ((spec.get("affinity") or {}).get("podAffinity") or {}).get(_REQUIRED) or ():
        yield term["topologyKey"]
    for term in spec.get("topologySpreadConstraints") or ():
        if term.get("whenUnsatisfiable") != "ScheduleAnyway" and term["topologyKey"] != gke.HOSTNAME:
            yield term["topologyKey"]


def _annotated_topology(value: Any, depth: int = 10) -> Iterator[str]:
    """On the job itself, on its Job templates and on its pod templates."""
    if isinstance(value, dict):
        annotations = (value.get("metadata") or {}).get("annotations") or {}
        yield from (annotations[key] for key in _TOPOLOGY_ANNOTATIONS if key in annotations)
        below = [each for key, each in value.items() if key not in {"metadata", "status", "containers"}]
    else:
        below = value if isinstance(value, list) else []
    for each in below if depth else ():
        yield from _annotated_topology(each, depth - 1)


def gpus(spec: Json) -> int:
    """As the scheduler counts: sidecars run beside the containers, and beside each later init container."""
    sidecars = peak = 0
    for each in spec.get("initContainers") or ():
        peak = max(peak, sidecars + _requested(each))
        sidecars += _requested(each) * (each.get("restartPolicy") == "Always")
    return max(peak, sidecars + sum(map(_requested, spec.get("containers") or ())))


def _requested(container: Json) -> int:
    resources = container.get("resources") or {}
    return gpu_count(resources.get("limits") or {}) or gpu_count(resources.get("requests") or {})


def selector(labels: dict[str, str] | None, term: Json) -> Selector:
    return Selector(
        tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())
        + tuple(
            Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
            for each in term.get("matchExpressions") or ()
        )
    )
