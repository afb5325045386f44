"""Kubernetes objects, as parsed JSON, turned into core types."""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from pitstop.core import gke, marks
from pitstop.core.nodes import Condition, Event, Node, VmName
from pitstop.core.selectors import Requirement, Selector
from pitstop.core.text import parse_time
from pitstop.core.workloads import Controller, DisruptionBudget, Pod, Ref

Json = dict[str, Any]
M = TypeVar("M", bound=marks.Mark)

_BUILT_IN_GROUPS = frozenset({"", "apps", "batch"})
_GKE_NOTES = (gke.REBOOT_BOOT_ID, gke.REPORT_OPERATION, gke.FAULT_DESCRIPTION)


def node(raw: Json) -> Node:
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    labels, notes = meta.get("labels") or {}, meta.get("annotations") or {}
    info = status.get("nodeInfo") or {}
    capacity = int((status.get("capacity") or {}).get(gke.GPU, 0))
    allocatable = status.get("allocatable")
    gpus = capacity if allocatable is None else int(allocatable.get(gke.GPU, 0))
    conditions = {
        each["type"]: each for each in status.get("conditions") or () if each.get("status") == "True"
    }
    ready = conditions.pop("Ready", None)
    defects: list[str] = []
    return Node(
        name=_name(meta),
        uid=meta.get("uid", ""),
        resource_version=meta.get("resourceVersion", ""),
        boot_id=info.get("bootID", ""),
        version=info.get("kubeletVersion", ""),
        labels=labels,
        notes={key: notes[key] for key in _GKE_NOTES if key in notes},
        taint_specs=tuple({**taint, "key": taint["key"]} for taint in spec.get("taints") or ()),
        ready=ready is not None,
        ready_since=_time_or_none(ready.get("lastTransitionTime")) if ready else None,
        conditions=tuple(
            Condition(kind, str(each.get("message", "")), str(each.get("lastTransitionTime", "")))
            for kind, each in conditions.items()
        ),
        xids=_xids(conditions.get(gke.XID_CONDITION), info.get("bootID", "")),
        cordoned=bool(spec.get("unschedulable")),
        cordoned_by_other=_set_by_other(meta, "unschedulable"),
        gpu_capacity=max(capacity, gpus),
        gpus=gpus,
        vm_name=_vm_name(spec.get("providerID", "")),
        labelled_event=_labelled_event(labels, notes, defects),
        fence=_mark(marks.Fence, notes, defects),
        receipt=_mark(marks.Receipt, notes, defects),
        quarantine=_mark(marks.Quarantine, notes, defects),
        defect="; ".join(defects) or None,
    )


def pod(raw: Json) -> Pod | None:
    """None for a pod that does not keep a node busy."""
    meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
    notes, labels = meta.get("annotations") or {}, meta.get("labels") or {}
    owner = _owner(meta)
    if (
        not spec.get("nodeName")
        or status.get("phase") in {"Succeeded", "Failed"}
        or "kubernetes.io/config.mirror" in notes
        or (owner and owner.kind in {"DaemonSet", "Node"})
    ):
        return None
    return Pod(
        namespace=meta.get("namespace", "default"),
        name=_name(meta),
        node=spec["nodeName"],
        uid=meta.get("uid", ""),
        owner=owner,
        labels=labels,
        ready=status.get("phase") == "Running" and _condition(status, "Ready") != "False",
        do_not_disturb=_protection(meta),
        ends_by=parse_time(meta["deletionTimestamp"]) if meta.get("deletionTimestamp") else None,
    )


def controller(raw: Json, kind: str) -> Controller:
    meta, spec = raw["metadata"], raw.get("spec") or {}
    defects: list[str] = []
    return Controller(
        ref=Ref(kind, meta.get("namespace", "default"), _name(meta)),
        resource_version=meta.get("resourceVersion", ""),
        owner=_owner(meta),
        labels=meta.get("labels") or {},
        do_not_disturb=_protection(meta),
        suspended=bool(spec.get("suspend")),
        suspended_by_other=_set_by_other(meta, "suspend"),
        pause=_mark(marks.Pause, meta.get("annotations") or {}, defects),
        parallelism=int(spec.get("parallelism", 1)),
        placement=_placement((spec.get("template") or {}).get("spec") or {}) if kind == "Job" else (),
        defect="; ".join(defects) or None,
    )


def implied_replica_sets(pods: Iterable[Pod]) -> dict[Ref, Controller]:
    """The ReplicaSets of Deployments, told from their pods, for a snapshot that lacks them."""
    found = {}
    for each in pods:
        suffix = f"-{each.labels.get('pod-template-hash')}"
        if each.owner and each.owner.kind == "ReplicaSet" and each.owner.name.endswith(suffix):
            deployment = Ref("Deployment", each.namespace, each.owner.name.removesuffix(suffix))
            found[each.owner] = Controller(each.owner, owner=deployment)
    return found


def disruption_budget(raw: Json) -> DisruptionBudget:
    meta, status = raw["metadata"], raw.get("status") or {}
    selector = (raw.get("spec") or {}).get("selector")
    # Kubernetes allows nothing under a budget that its controller has not caught up with.
    stale = status.get("observedGeneration", meta.get("generation", 0)) < meta.get("generation", 0)
    return DisruptionBudget(
        namespace=meta.get("namespace", "default"),
        name=_name(meta),
        selector=None if selector is None else _selector(selector.get("matchLabels"), selector),
        allowed=0 if stale else int(status.get("disruptionsAllowed", 0)),
        desired_healthy=int(status.get("desiredHealthy", 0)),
        at_full_health=not stale and status.get("currentHealthy", 0) >= status.get("expectedPods", 0),
    )


def kind_of(raw: Json) -> str:
    """The kind of an object or owner reference, with its API group unless that is a built-in one."""
    group = raw.get("apiVersion", "").rpartition("/")[0]
    return str(raw["kind"]) if group in _BUILT_IN_GROUPS else f"{raw['kind']}.{group}"


def _name(meta: Json) -> str:
    if not isinstance(name := meta["name"], str):
        raise TypeError("metadata.name is not text")
    return name


def _protection(meta: Json) -> str | None:
    value = (meta.get("annotations") or {}).get(marks.DO_NOT_DISTURB)
    return None if value is None else str(value)


def _owner(meta: Json) -> Ref | None:
    for owner in meta.get("ownerReferences") or ():
        if owner.get("controller"):
            return Ref(kind_of(owner), meta.get("namespace", "default"), owner["name"])
    return None


def _condition(status: Json, kind: str) -> str | None:
    return next((each.get("status") for each in status.get("conditions") or () if each["type"] == kind), None)


def _time_or_none(text: object) -> datetime | None:
    try:
        return parse_time(str(text))
    except ValueError:
        return None


def _xids(condition: Json | None, boot_id: str) -> tuple[int, ...]:
    """The device plugin writes the codes as JSON in `reason`, and their boot ID in `message`."""
    if condition is None or condition.get("message", boot_id) not in {boot_id, ""}:
        return ()
    codes = re.findall(r'"(\d{1,6})"\s*:\s*true', str(condition.get("reason")), re.ASCII)
    return tuple(sorted(set(map(int, codes)))) or (0,)  # an unknown code, which goes to a person


def _set_by_other(meta: Json, spec_field: str) -> bool:
    managers = {
        entry.get("manager")
        for entry in meta.get("managedFields") or ()
        if f"f:{spec_field}" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    return bool(managers) and marks.FIELD_MANAGER not in managers


def _vm_name(provider_id: str) -> VmName | None:
    parts = provider_id.removeprefix("gce://").split("/")
    return VmName(*parts) if provider_id.startswith("gce://") and len(parts) == 3 and all(parts) else None


def _mark(kind: type[M], notes: dict[str, str], defects: list[str]) -> M | None:
    if kind.KEY not in notes:
        return None
    try:
        return kind.model_validate_json(notes[kind.KEY])
    except ValidationError:
        defects.append(f"its {kind.KEY} annotation is damaged, or from a newer Pitstop")
        return None


def _labelled_event(labels: dict[str, str], notes: dict[str, str], defects: list[str]) -> Event | None:
    if gke.SCHEDULED_TIME not in labels:
        return None
    value = str(labels[gke.SCHEDULED_TIME])
    start = _unix_time(value)
    if start is None:
        defects.append(f"its {gke.SCHEDULED_TIME} label, {value[:63]!r}, is not a time in Unix seconds")
        return None
    # Undocumented, so anything unexpected in it is ignored. Only a snapshot has no better source.
    try:
        detail = dict(json.loads(notes.get(gke.UPCOMING_MAINTENANCE, "{}")))
    except (ValueError, TypeError, RecursionError):
        detail = {}
    return Event(
        start=start,
        ongoing=detail.get("maintenance_status") == "ONGOING",
        can_reschedule=str(detail.get("can_reschedule")).lower() != "false",
    )


def _unix_time(value: str) -> datetime | None:
    return parse_time(value) if value.isascii() and value.isdigit() and 9 <= len(value) <= 11 else None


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
