"""Compute Engine's instances, turned into the model's types."""

import re
from datetime import datetime
from typing import Any

from pitstop.model.nodes import MaintenanceEvent, Vm, VmName
from pitstop.model.text import parse_time

# All that `vm` reads. A node's VM is about 100 kB without this mask. A field that it lacks reads as unset.
FIELDS = (
    "id",
    "name",
    "status",
    "lastStartTimestamp",
    "lastStopTimestamp",
    "scheduling.provisioningModel",
    "reservationAffinity.values",
    "resourceStatus.upcomingMaintenance",
    "resourceStatus.physicalHostTopology",
    "resourceStatus.reservationConsumptionInfo",
    "resourceStatus.effectiveInstanceMetadata.serialPortLoggingEnableMetadataValue",
)
_AFFINITY = re.compile(
    r"(?:projects/(?P<owner>[^/]+)/(?:zones/[^/]+/)?reservations/)?(?P<name>[^/]+)"
    r"(?P<block>/reservationBlocks/[^/]+)?(?P<sub_block>/reservationSubBlocks/[^/]+)?"
)


def vm(instance: Any, name: VmName) -> Vm:
    status = instance.resource_status
    consumed, topology = status.reservation_consumption_info, status.physical_host_topology
    reservation, sub_block = _pinned_to(instance, name)
    metadata, flag = status.effective_instance_metadata, "serial_port_logging_enable_metadata_value"
    return Vm(
        status=instance.status,
        started_at=_time(instance.last_start_timestamp),
        event=_event(status.upcoming_maintenance) if "upcoming_maintenance" in status else None,
        sub_block=_relative(consumed.consumed_reservation_sub_block) or sub_block,
        host=topology.host or None,
        id=str(instance.id),
        stopped_at=_time(instance.last_stop_timestamp),
        provisioning=instance.scheduling.provisioning_model,
        reservation=_relative(consumed.consumed_reservation) or reservation,
        topology=(topology.block, topology.subblock),
        serial_logging=getattr(metadata, flag) if flag in metadata else None,
    )


def _relative(resource: str) -> str:
    """Compute Engine gives a name as a whole URL or from `projects/` on. Names are compared in that form."""
    return re.sub(r"^.*?/(?=projects/)", "", resource)


def _pinned_to(instance: Any, name: VmName) -> tuple[str | None, str | None]:
    """The reservation and the sub-block that the VM asked for, if it left Compute Engine no choice."""
    values = instance.reservation_affinity.values
    if len(values) != 1 or not (found := _AFFINITY.fullmatch(_relative(values[0]))):
        return None, None
    reservation = f"projects/{found['owner'] or name.project}/zones/{name.zone}/reservations/{found['name']}"
    whole = found["block"] and found["sub_block"]
    return reservation, f"{reservation}{found['block']}{found['sub_block']}" if whole else None


def _event(upcoming: Any) -> MaintenanceEvent | None:
    latest = _time(upcoming.latest_window_start_time)
    start = _time(upcoming.window_start_time) or latest
    if start is None:
        return None
    repair = any(
        each.startswith("FAILURE_") and not each.endswith("CUSTOMER_REPORTED")
        for each in upcoming.maintenance_reasons
    )
    return MaintenanceEvent(
        start, latest, upcoming.maintenance_status == "ONGOING", upcoming.can_reschedule, repair
    )


def _time(text: str) -> datetime | None:
    """To the second, as in the node's label, so that the two name an event alike."""
    return parse_time(text).replace(microsecond=0) if text else None
