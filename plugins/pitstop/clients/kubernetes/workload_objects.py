"""Pods, their owners and their disruption budgets, as parsed JSON, turned into the model's types."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from pitstop.clients.kubernetes import kueue_objects
from pitstop.clients.kubernetes.objects import gpu_count, name_of, read_annotation, set_by_other
from pitstop.model.annotations import (
    DO_NOT_DISTURB,
    EXPECTED_END,
    OTHER_PROTECTIONS,
    SAFE_TO_STOP,
    Resumed,
    SuspendedBy,
)
from pitstop.model.kueue import ClusterQueue, KueueWorkload
from pitstop.model.selectors import Requirement, Selector
from pitstop.model.text import Json, parse_time
from pitstop.model.workload_kinds import (
    CLUSTER_QUEUE,
    JOB_SET_LABEL,
    KUEUE_WORKLOAD,
    LEADER_WORKER_SET,
    NEVER_RESUME,
    RAY_JOB,
    Commands,
    Kinds,
    SelfDrain,
    Switch,
)
from pitstop.model.workloads import Controller, DisruptionBudget, LocalVolume, Pod, Ref

_BUILT_IN_GROUPS = frozenset({"", "apps", "batch"})
# Each names a node label, all of whose pods must share one value: for Kueue, and for JobSet.
_TOPOLOGY_ANNOTATIONS = (
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
)
# As `kubernetes.io/hostname`, and the keys by which local CSI drivers such as TopoLVM name a node.
_NAMES_A_NODE = re.compile(r"(/(hostname|node|nodename)|^metadata\.name)$")
_PAUSE_IMAGE = re.compile(r"(^|/)pause([:@]|$)")
_ONLY_SLEEPS = re.compile(r"(\S*sh -c )?(\S*/)?sleep \w+")
_LONGEST_GRACE = 366 * 86400  # seconds. Kubernetes allows more than a date can hold.
_SERVICES = {"Deployment", "StatefulSet"}
_VOLCANO_RETRIES = 3  # unless the job says otherwise
_FINISHED = {"Complete", "Completed", "Succeeded", "Finished"}


def self_drains(kinds: Kinds) -> dict[str, SelfDrain]:
    return {kind: way for kind, way in kinds.items() if isinstance(way, SelfDrain)}


def pod(raw: Json, ways: Mapping[str, SelfDrain] = {}) -> Pod | None:
    """None for a pod that does not keep a node busy."""
    meta = raw["metadata"]
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    annotations, labels = meta.get("annotations") or {}, meta.get("labels") or {}
    owner = _owner(meta)
    if (
        status.get("phase") in {"Succeeded", "Failed"}
        or "kubernetes.io/config.mirror" in annotations
        or (owner and owner.kind in {"DaemonSet", "Node"})
    ):
        return None
    own = _own_annotations(meta)
    idle = False
    drained = False
    true = {each["type"] for each in status.get("conditions") or () if each.get("status") == "True"}
    possible = [ways[owner.kind]] if owner and owner.kind in ways else ways.values()
    busy = any(not true.isdisjoint(way.busy) for way in possible)
    for way in possible:
        if not busy:
            drained = drained or way.drained in true
            idle = idle or drained or way.idle in true
        if way.deadline in annotations:
            own[EXPECTED_END] = str(annotations[way.deadline])
    placeholder = DO_NOT_DISTURB not in own and _is_placeholder(spec)
    return Pod(
        namespace=meta.get("namespace", "default"),
        name=name_of(meta),
        node=spec.get("nodeName") or "",
        uid=meta.get("uid", ""),
        owner=owner,
        labels=labels,
        ready=status.get("phase") == "Running" and _condition(status, "Ready") != "False",
        pending=status.get("phase") == "Pending",
        gpus=0 if placeholder else _gpus(spec),
        claims=() if placeholder else _claims(spec, status),
        tolerates_cordon=any(map(_tolerates_cordon, spec.get("tolerations") or ())),
        grace=timedelta(seconds=min(int(spec.get("terminationGracePeriodSeconds", 30)), _LONGEST_GRACE)),
        annotations=own,
        ends_by=parse_time(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
        placeholder=placeholder,
        idle=idle,
        drained=drained,
    )


def _is_placeholder(spec: Json) -> bool:
    """Real work can have a negative priority too, so it must also be seen to do nothing."""
    return (spec.get("priority") or 0) < 0 and all(
        _PAUSE_IMAGE.search(each.get("image", ""))
        or _ONLY_SLEEPS.fullmatch(" ".join([*(each.get("command") or ()), *(each.get("args") or ())]))
        for each in spec.get("containers") or ()
    )


def controller(raw: Json, kind: str, kinds: Kinds) -> Controller:
    meta = raw["metadata"]
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    annotations, switch = meta.get("annotations") or {}, kinds.get(kind)
    defects: list[str] = []
    # On resuming, KubeRay would poll an interactive job's old ID on an empty cluster for ever.
    resumes = kind not in NEVER_RESUME and spec.get("submissionMode") != "InteractiveMode"
    suspends_ray = kind == RAY_JOB and resumes
    if suspends_ray and (spec.get("clusterSelector") or not spec.get("shutdownAfterJobFinishes")):
        defects.append(
            "KubeRay fails it if it is suspended, unless it has shutdownAfterJobFinishes and a "
            "cluster of its own"
        )
    if suspends_ray and status.get("jobDeploymentStatus") == "Waiting":
        defects.append("KubeRay does not suspend it while it waits for a job to be submitted")
    by_command = isinstance(switch, Commands)
    suspended = isinstance(switch, Switch) and switch.is_stopped(raw)
    most = spec.get("maxRetry") or _VOLCANO_RETRIES
    if by_command and not suspended and status.get("retryCount", 0) + 1 >= most:
        defects.append(f"resuming it would use up its maxRetry of {most}, and Volcano would fail it")
    templates = list(_templates(spec)) if isinstance(switch, Switch) and kind != KUEUE_WORKLOAD else []
    inherited = {
        key: value
        for each in templates
        for key, value in _own_annotations(each.get("metadata") or {}).items()
        if key == DO_NOT_DISTURB or key in OTHER_PROTECTIONS
    }
    queue = (status.get("admission") or {}).get("clusterQueue")
    waits = kind == KUEUE_WORKLOAD and not queue and spec.get("active", True) and not _ended(status)
    return Controller(
        ref=Ref(kind, meta.get("namespace", "" if kind == CLUSTER_QUEUE else "default"), name_of(meta)),
        uid=meta.get("uid", ""),
        resource_version=meta.get("resourceVersion", ""),
        owner=_owner(meta),
        labels=meta.get("labels") or {},
        annotations=inherited | _own_annotations(meta),
        pod_labels=tuple((each.get("metadata") or {}).get("labels") or {} for each in templates),
        suspended=suspended,
        suspended_by_other=isinstance(switch, Switch) and not by_command and set_by_other(meta, *switch.path),
        suspended_by=read_annotation(SuspendedBy, annotations, defects),
        resumed=read_annotation(Resumed, annotations, []),
        ended=_ended(status),
        parallelism=int(spec.get("replicas" if kind == LEADER_WORKER_SET else "parallelism", 1)),
        replicas=spec["replicas"] if isinstance(spec.get("replicas"), int) else None,
        queue=queue,
        waiting_gpus=sum(
            each.get("count", 1) * _gpus(each["template"]["spec"]) for each in spec.get("podSets", ())
        )
        if waits
        else 0,
        placement=_common_placement(list(_templates(spec)) if kind in _SERVICES else templates),
        topology=tuple(sorted(set(_topology(raw)))) if templates else (),
        restarts_groups=(spec.get("leaderWorkerTemplate") or {}).get("restartPolicy")
        not in {"None", "Default"},
        resumes=resumes,
        kueue=kueue_objects.workload(raw) if kind == KUEUE_WORKLOAD else KueueWorkload(),
        quota=kueue_objects.cluster_queue(raw) if kind == CLUSTER_QUEUE else ClusterQueue(),
        defect="; ".join(defects) or None,
    )


class FailedPod(NamedTuple):
    node: str
    job: str  # the same for the retries of one job, and for the Jobs of one JobSet
    at: datetime
    owner: Ref | None


def failed_pod(raw: Json) -> FailedPod | None:
    """None for one that had no GPU, or that was ended from outside, as by an eviction."""
    meta = raw["metadata"]
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    states = (each.get("state") or {} for each in status.get("containerStatuses") or ())
    ends = ((each.get("terminated") or {}).get("finishedAt") for each in states)
    at = max(filter(None, ends), default=status.get("startTime"))
    if (
        not (at and (_gpus(spec) or _claims(spec, status)))
        or _condition(status, "DisruptionTarget") == "True"
    ):
        return None
    owner = _owner(meta)
    name = (meta.get("labels") or {}).get(JOB_SET_LABEL) or (owner.name if owner else name_of(meta))
    return FailedPod(spec.get("nodeName", ""), f"{meta.get('namespace')}/{name}", parse_time(at), owner)


def local_volume(raw: Json) -> LocalVolume | None:
    """None for a PersistentVolume that is not bound, or that more than one node can reach."""
    meta, spec = raw["metadata"], raw.get("spec") or {}
    terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or ()
    nodes = {
        name
        for term in terms
        for each in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ()))
        if each["operator"] == "In" and _NAMES_A_NODE.search(each["key"])
        for name in each["values"]
    }
    if len(nodes) != 1 or (raw.get("status") or {}).get("phase") != "Bound":
        return None
    claim = spec.get("claimRef") or {}
    agreed = _own_annotations(meta).get(SAFE_TO_STOP, "").strip().lower() == "true"
    return LocalVolume(nodes.pop(), name_of(meta), f"{claim.get('namespace')}/{claim.get('name')}", agreed)


def disruption_budget(raw: Json) -> DisruptionBudget:
    meta, status = raw["metadata"], raw.get("status") or {}
    spec = raw.get("spec") or {}
    selector = spec.get("selector")
    # Kubernetes allows nothing under a budget that its controller has not caught up with.
    stale = status.get("observedGeneration", meta.get("generation", 0)) < meta.get("generation", 0)
    return DisruptionBudget(
        namespace=meta.get("namespace", "default"),
        name=name_of(meta),
        selector=None if selector is None else _selector(selector.get("matchLabels"), selector),
        allowed=0 if stale else int(status.get("disruptionsAllowed", 0)),
        desired_healthy=int(status.get("desiredHealthy", 0)),
        at_full_health=not stale and status.get("currentHealthy", 0) >= status.get("expectedPods", 0),
        lets_unhealthy_go=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0,
    )


def kind_of(raw: Json) -> str:
    """The kind of an object or owner reference, with its API group unless that is a built-in one."""
    group = raw.get("apiVersion", "").rpartition("/")[0]
    return str(raw["kind"]) if group in _BUILT_IN_GROUPS else f"{raw['kind']}.{group}"


def _own_annotations(meta: Json) -> dict[str, str]:
    annotations = meta.get("annotations") or {}
    return {
        key: str(value)
        for key, value in annotations.items()
        if (key.startswith("pitstop/") or key in OTHER_PROTECTIONS) and value is not None
    }


def _gpus(spec: Json) -> int:
    """As the scheduler counts: sidecars run beside the containers, and beside each later init container."""
    sidecars = peak = 0
    for each in spec.get("initContainers") or ():
        peak = max(peak, sidecars + _requested(each))
        sidecars += _requested(each) * (each.get("restartPolicy") == "Always")
    return max(peak, sidecars + sum(map(_requested, spec.get("containers") or ())))


def _requested(container: Json) -> int:
    resources = container.get("resources") or {}
    return gpu_count(resources.get("limits") or {}) or gpu_count(resources.get("requests") or {})


def _claims(spec: Json, status: Json) -> tuple[str, ...]:
    """Those that it names, and those that were made for it from templates."""
    named = (*(spec.get("resourceClaims") or ()), *(status.get("resourceClaimStatuses") or ()))
    return tuple(str(each["resourceClaimName"]) for each in named if each.get("resourceClaimName"))


def _tolerates_cordon(toleration: Json) -> bool:
    key = toleration.get("key")
    matches = key == "node.kubernetes.io/unschedulable" if key else toleration.get("operator") == "Exists"
    return bool(matches and toleration.get("effect") in (None, "", "NoSchedule"))


def _ended(status: Json) -> Literal["finished", "failed"] | None:
    met = {each.get("type") for each in status.get("conditions") or () if each.get("status") == "True"}
    met |= {status.get("jobDeploymentStatus"), Commands().value_in({"status": status})}
    return "failed" if "Failed" in met else "finished" if met & _FINISHED else None


def _templates(value: Any, depth: int = 8) -> Iterator[Json]:
    """Every pod template inside a spec, wherever its kind keeps them."""
    if isinstance(value, dict) and isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
        yield value
    elif depth and isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _templates(each, depth - 1)


def _topology(value: Any, depth: int = 10) -> Iterator[str]:
    """From the annotations of the job itself, of its Job templates and of its pod templates."""
    if isinstance(value, dict):
        annotations = (value.get("metadata") or {}).get("annotations") or {}
        yield from (annotations[key] for key in _TOPOLOGY_ANNOTATIONS if key in annotations)
        below = [each for key, each in value.items() if key not in {"metadata", "status", "containers"}]
    else:
        below = value if isinstance(value, list) else []
    for each in below if depth else ():
        yield from _topology(each, depth - 1)


def _common_placement(templates: list[Json]) -> tuple[Selector, ...]:
    placements = {
        _placement(each["spec"])
        for each in templates
        if _gpus(each["spec"]) or each["spec"].get("resourceClaims") or len(templates) == 1
    }
    return placements.pop() if len(placements) == 1 else ()


def _owner(meta: Json) -> Ref | None:
    for owner in meta.get("ownerReferences") or ():
        if owner.get("controller"):
            return Ref(kind_of(owner), meta.get("namespace", "default"), owner["name"])
    return None


def _condition(status: Json, kind: str) -> str | None:
    return next((each.get("status") for each in status.get("conditions") or () if each["type"] == kind), None)


def _selector(labels: dict[str, str] | None, term: Json) -> Selector:
    return Selector(
        tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())
        + tuple(
            Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
            for each in term.get("matchExpressions") or ()
        )
    )


def _placement(spec: Json) -> tuple[Selector, ...]:
    affinity = spec.get("affinity") or {}
    required = (affinity.get("nodeAffinity") or {}).get(
        "requiredDuringSchedulingIgnoredDuringExecution"
    ) or {}
    terms = required.get("nodeSelectorTerms") or [{}]
    by_topology = affinity.get("podAffinity") or spec.get("topologySpreadConstraints")
    if by_topology or spec.get("nodeName") or any(term.get("matchFields") for term in terms):
        return ()
    return tuple(_selector(spec.get("nodeSelector"), term) for term in terms)
