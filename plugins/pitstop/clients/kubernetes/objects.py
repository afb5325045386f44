"""Nodes as parsed JSON, turned into the model's types, and what every Kubernetes object has."""

import json
import re
from datetime import datetime
from typing import NamedTuple, TypeVar

from pydantic import ValidationError

from pitstop.clients.kubernetes.gpu_sharing import MIG_PREFIX, count_gpus
from pitstop.model import gke
from pitstop.model.annotations import (
    DO_NOT_DISTURB,
    EXEMPTION,
    FIELD_MANAGER,
    Annotation,
    Cordon,
    NodeHold,
    Postponement,
    Quarantine,
    Receipt,
)
from pitstop.model.machine_families import RESOURCES
from pitstop.model.nodes import Condition, MaintenanceEvent, Node, VmName
from pitstop.model.reasons import Code
from pitstop.model.text import Json, parse_time

M = TypeVar("M", bound=Annotation)

_ANNOTATIONS = (
    gke.REBOOT_BOOT_ID,
    *gke.REPORT_OPERATIONS,
    gke.FAULT_DESCRIPTION,
    gke.INSTANCE_ID,
    gke.SCALE_DOWN_DISABLED,
    EXEMPTION,
    DO_NOT_DISTURB,
)


def node(raw: Json) -> Node:
    meta = raw["metadata"]
    spec = raw.get("spec") or {}
    status = raw.get("status") or {}
    labels, annotations = meta.get("labels") or {}, meta.get("annotations") or {}
    info = status.get("nodeInfo") or {}
    capacity = status.get("capacity") or {}
    allocatable = capacity if status.get("allocatable") is None else status["allocatable"]
    count = count_gpus(
        labels, _units(capacity), _units(allocatable), _mig_devices(capacity), _mig_devices(allocatable)
    )
    # The first label alone proves nothing: a GPU reset sets it too, as does NVIDIA's own device plugin.
    dra = labels.get(gke.NO_DEVICE_PLUGIN) == "true" and any(
        labels.get(key) == "true" for key in gke.DRA_LABELS
    )
    conditions = {
        each["type"]: each for each in status.get("conditions") or () if each.get("status") == "True"
    }
    ready = conditions.pop("Ready", None)
    changes = (
        each.get("lastTransitionTime") for each in status.get("conditions") or () if each["type"] == "Ready"
    )
    defects: list[str] = []
    return Node(
        name=name_of(meta),
        uid=meta.get("uid", ""),
        resource_version=meta.get("resourceVersion", ""),
        boot_id=info.get("bootID", ""),
        version=info.get("kubeletVersion", ""),
        labels=labels,
        annotations={key: str(annotations[key]) for key in _ANNOTATIONS if key in annotations},
        taint_specs=tuple({**taint, "key": taint["key"]} for taint in spec.get("taints") or ()),
        ready=ready is not None,
        ready_since=_time_or_none(ready.get("lastTransitionTime")) if ready else None,
        not_ready_since=None if ready else _time_or_none(next(changes, None)),
        created_at=None if ready else _time_or_none(meta.get("creationTimestamp")),
        conditions=tuple(
            Condition(kind, str(each.get("message", "")), str(each.get("lastTransitionTime", "")))
            for kind, each in conditions.items()
        ),
        xids=_xids(conditions.get(gke.XID_CONDITION), info.get("bootID", "")),
        cordoned=bool(spec.get("unschedulable")),
        cordoned_by_other=set_by_other(meta, "spec", "unschedulable"),
        exempted_by_other=EXEMPTION in annotations
        and set_by_other(meta, "metadata", "annotations", gke.SCALE_DOWN_DISABLED),
        gpu_capacity=count.capacity,
        gpus=count.allocatable,
        units_per_gpu=count.units_per_gpu,
        uses_dra=dra and not count.capacity,
        vm_name=_vm_name(spec.get("providerID", "")),
        labelled_event=_labelled_event(labels, annotations, defects),
        cordon=read_annotation(Cordon, annotations, defects),
        receipt=read_annotation(Receipt, annotations, defects),
        quarantine=read_annotation(Quarantine, annotations, defects),
        hold=read_annotation(NodeHold, annotations, defects),
        postponement=read_annotation(Postponement, annotations, defects),
        defect=Code.DAMAGED_NODE.because("; ".join(defects)) if defects else None,
    )


class NodeEvent(NamedTuple):
    node: str
    at: datetime
    message: str


def node_event(raw: Json) -> NodeEvent | None:
    """With the time of its last repeat."""
    about, series = raw.get("involvedObject") or {}, raw.get("series") or {}
    at = _time_or_none(series.get("lastObservedTime") or raw.get("lastTimestamp") or raw.get("eventTime"))
    known = at and about.get("kind") == "Node"
    return NodeEvent(about.get("name", ""), at, raw.get("message", "")) if at and known else None


def gpu_count(resources: Json) -> int:
    """The accelerators that a container asks for. Each MIG device counts as one."""
    return _units(resources) + sum(_mig_devices(resources).values())


def _mig_devices(resources: Json) -> dict[str, int]:
    return {name: whole(resources[name]) for name in resources if name.startswith(MIG_PREFIX)}


def _units(resources: Json) -> int:
    return whole(next((resources[name] for name in RESOURCES if name in resources), 0))


def whole(quantity: object) -> int:
    """Kubernetes stores 1000 as `1k`."""
    if (text := str(quantity)).isdecimal():
        return int(text)
    from kubernetes.utils import parse_quantity

    return int(parse_quantity(text))


def name_of(meta: Json) -> str:
    if not isinstance(name := meta["name"], str):
        raise TypeError("metadata.name is not text")
    return name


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


def set_by_other(meta: Json, *path: str) -> bool:
    """Whether another field manager owns this field, as after a person has set it with kubectl."""
    managers = set()
    for entry in meta.get("managedFields") or ():
        fields = entry.get("fieldsV1")
        for key in path:
            fields = fields.get(f"f:{key}") if isinstance(fields, dict) else None
        managers |= set() if fields is None else {entry.get("manager")}
    return bool(managers) and FIELD_MANAGER not in managers


def _vm_name(provider_id: str) -> VmName | None:
    parts = provider_id.removeprefix("gce://").split("/")
    return VmName(*parts) if provider_id.startswith("gce://") and len(parts) == 3 and all(parts) else None


def read_annotation(kind: type[M], annotations: dict[str, str], defects: list[str]) -> M | None:
    if kind.KEY not in annotations:
        return None
    try:
        return kind.model_validate_json(annotations[kind.KEY])
    except ValidationError:
        defects.append(f"its {kind.KEY} annotation is damaged, or from a newer Pitstop")
        return None


def _labelled_event(
    labels: dict[str, str], annotations: dict[str, str], defects: list[str]
) -> MaintenanceEvent | None:
    if gke.SCHEDULED_TIME not in labels:
        return None
    value = str(labels[gke.SCHEDULED_TIME])
    start = _unix_time(value)
    if start is None:
        defects.append(f"its {gke.SCHEDULED_TIME} label, {value[:63]!r}, is not a time in Unix seconds")
        return None
    # Undocumented, so anything unexpected in it is ignored. Only a snapshot has no better source.
    try:
        detail = dict(json.loads(annotations.get(gke.UPCOMING_MAINTENANCE, "{}")))
    except (ValueError, TypeError, RecursionError):
        detail = {}
    return MaintenanceEvent(
        start=start,
        ongoing=detail.get("maintenance_status") == "ONGOING",
        can_reschedule=str(detail.get("can_reschedule")).lower() != "false",
    )


def _unix_time(value: str) -> datetime | None:
    return parse_time(value) if value.isascii() and value.isdigit() and 9 <= len(value) <= 11 else None
