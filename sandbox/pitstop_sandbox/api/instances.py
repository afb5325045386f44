"""A node's VM as Compute Engine shows it: about 100 kB, unless a field mask cuts it down."""

import json
import re
from datetime import datetime, timedelta, timezone
from typing import Any

from google.cloud.compute_v1 import types as compute

from pitstop_sandbox.api.google import render
from pitstop_sandbox.api.traffic import Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.simulator.clock import timestamp
from pitstop_sandbox.simulator.cloud import BLOCK, WINDOW_SECONDS, Cloud, Event, Vm

LINK = "https://www.googleapis.com/compute/v1"
_PACIFIC = timezone(timedelta(hours=-8))
_METADATA_BYTES = {"configure-sh": 60_000, "kube-env": 14_000, "user-data": 9_000}
BULK = {
    "metadata": {"items": [{"key": key, "value": "#" * size} for key, size in _METADATA_BYTES.items()]},
    "disks": [{"boot": True, "shieldedInstanceInitialState": {"dbxs": [{"content": "A" * 14_000}]}}],
}


def instance(cloud: Cloud, vm: Vm) -> Json:
    zone = f"{LINK}/projects/{cloud.project}/zones/{cloud.zone}"
    found = compute.Instance(
        id=vm.id,
        name=vm.name,
        zone=zone,
        self_link=f"{zone}/instances/{vm.name}",
        machine_type=f"{zone}/machineTypes/{vm.spec.machine}",
        labels=labels(cloud, vm),
        status=vm.status,
        last_start_timestamp=_pacific(vm.started_at),
        last_stop_timestamp=_pacific(vm.stopped_at) if vm.stopped_at else None,
        scheduling={"provisioning_model": vm.spec.provisioning if vm.machine.accelerated else "STANDARD"},
        reservation_affinity=_affinity(cloud, vm),
        resource_status=_resource_status(cloud, vm),
    )
    return dict(json.loads(render(found).data)) | BULK


def labels(cloud: Cloud, vm: Vm) -> dict[str, str]:
    return {"goog-gke-node": "", "goog-k8s-cluster-name": cloud.name, "goog-k8s-node-pool-name": vm.spec.pool}


def upcoming(event: Event) -> compute.UpcomingMaintenance:
    return compute.UpcomingMaintenance(
        type_=event.type,
        maintenance_status="ONGOING" if event.ongoing else "PENDING",
        can_reschedule=event.can_reschedule and not event.ongoing,
        window_start_time=timestamp(event.starts_at),
        latest_window_start_time=timestamp(event.starts_at),
        window_end_time=timestamp(event.starts_at + WINDOW_SECONDS),
        maintenance_reasons=["PLANNED_UPDATE" if event.type == "SCHEDULED" else "FAILURE_GPU"],
    )


def passes(cloud: Cloud, vm: Vm, query: str) -> bool:
    """A filter is one comparison of a label, or one regular expression for the whole name."""
    if found := re.fullmatch(r'name eq "(.*)"', query):
        return re.fullmatch(found[1], vm.name) is not None
    if found := re.fullmatch(r'labels\.([\w-]+) = "?([\w-]*)"?', query):
        return labels(cloud, vm).get(found[1]) == found[2]
    if query:
        raise ValueError(f"Invalid list filter expression: {query}")
    return True


def masked(request: Request, reply: Json, message: Any) -> Json:
    """Only the fields that the request names, of a reply of this message type. It may name none."""
    mask = request.headers.get("x-goog-fieldmask") or request.query.get("fields")
    if not mask:
        return reply
    paths = [re.split(r"[./]", each.strip()) for each in mask.split(",")]
    for path in paths:
        fields = message.pb().DESCRIPTOR
        for key in path:
            if fields is None or key not in fields.fields_by_camelcase_name:
                raise ValueError(f"Invalid field selection {'.'.join(path)}")
            fields = fields.fields_by_camelcase_name[key].message_type
    return dict(_only(reply, paths))


def _only(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths:
        return value
    if isinstance(value, list):
        return [_only(each, paths) for each in value]
    below = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: _only(value[key], rest) for key, rest in below.items() if rest}


def _resource_status(cloud: Cloud, vm: Vm) -> Json:
    status: Json = {"upcoming_maintenance": upcoming(vm.event)} if vm.event else {}
    if vm.spec.serial_log != "unstated":
        logged = vm.spec.serial_log != "off"
        status["effective_instance_metadata"] = {"serial_port_logging_enable_metadata_value": logged}
    if not vm.machine.accelerated:
        return status
    reservation = cloud.reservation_path(vm)
    consumed = {"consumed_reservation": f"{LINK}/{reservation}"} if vm.spec.consumes_reservation else {}
    if vm.spec.sub_block and cloud.reservation(vm).names_sub_blocks:
        block = consumed["consumed_reservation_block"] = f"{reservation}/reservationBlocks/{BLOCK}"
        consumed["consumed_reservation_sub_block"] = f"{block}/reservationSubBlocks/{vm.spec.sub_block}"
    return status | {
        "physical_host": "/" + "/".join(vm.topology.values()),
        "physical_host_topology": vm.topology,
        "reservation_consumption_info": {} if vm.status == "TERMINATED" else consumed,
    }


def _affinity(cloud: Cloud, vm: Vm) -> Json | None:
    """What the VM asked for, which it still shows when it is stopped and consumes nothing."""
    if not (vm.machine.accelerated and vm.spec.consumes_reservation):
        return None
    reservation, name = cloud.reservation(vm), vm.spec.reservation
    if reservation.project != cloud.project:
        name = f"projects/{reservation.project}/reservations/{name}"
    if vm.spec.sub_block and reservation.names_sub_blocks:
        name = f"{name}/reservationBlocks/{BLOCK}/reservationSubBlocks/{vm.spec.sub_block}"
    return {
        "consume_reservation_type": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [name],
    }


def _pacific(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, _PACIFIC).isoformat(timespec="milliseconds")
