"""Compute Engine: VMs, their maintenance, and their reservations."""

import re
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from pitstop.clients.errors import NotFound, Refused
from pitstop.clients.google_api import ONE_TRY, GoogleApi
from pitstop.core.bulk import without_collections
from pitstop.core.nodes import Event, Vm, VmName
from pitstop.core.text import parse_time

PAGE_SIZE = 500
_RESERVATION = re.compile(
    r"projects/(?P<project>[^/]+)/zones/(?P<zone>[^/]+)/reservations/(?P<reservation>[^/]+)$"
)
_SUB_BLOCK = re.compile(
    r"projects/(?P<project>[^/]+)/zones/(?P<zone>[^/]+)/"
    r"(?P<parent_name>reservations/[^/]+/reservationBlocks/[^/]+)/"
    r"reservationSubBlocks/(?P<reservation_sub_block>[^/]+)$"
)


@dataclass(frozen=True)
class Operation:
    name: str
    done: bool
    error: str | None


class Compute:
    def __init__(self, api: GoogleApi) -> None:
        self._api = api

    @without_collections()
    def vms(self, project: str, zone: str) -> dict[VmName, Vm]:
        """Every VM in the zone, a page at a time."""
        found: dict[VmName, Vm] = {}
        request = {"project": project, "zone": zone, "max_results": PAGE_SIZE}
        while True:
            page = self._api.call(
                "compute.instances.list",
                lambda: next(iter(self._instances.list(request=request, **ONE_TRY).pages)),
            )
            found |= {VmName(project, zone, instance.name): _vm(instance) for instance in page.items}
            if not page.next_page_token:
                return found
            request["page_token"] = page.next_page_token

    def vm(self, name: VmName) -> Vm | None:
        where = {"project": name.project, "zone": name.zone, "instance": name.name}
        try:
            return _vm(
                self._api.call("compute.instances.get", lambda: self._instances.get(**where, **ONE_TRY))
            )
        except NotFound:
            return None

    def vms_in_use(self, sub_block: str) -> int:
        """How many VMs run in the sub-block, in any cluster or project."""
        reply = self._api.call(
            "compute.reservationSubBlocks.get",
            lambda: self._sub_blocks.get(request=_address(sub_block), **ONE_TRY),
        )
        if "in_use_count" not in reply.resource:
            raise Refused("Compute Engine did not say how many VMs it holds")
        return int(reply.resource.in_use_count)

    def maintain_sub_block(self, sub_block: str, request_id: str) -> Operation:
        """Start maintenance on every host in it. Compute Engine ignores a repeated `request_id`."""
        request = {**_address(sub_block), "request_id": request_id}
        return _operation(
            self._api.write(
                "compute.reservationSubBlocks.performMaintenance",
                lambda: self._sub_blocks.perform_maintenance_unary(request=request, **ONE_TRY),
            )
        )

    def start(self, vm: VmName, request_id: str) -> Operation:
        request = {"project": vm.project, "zone": vm.zone, "instance": vm.name, "request_id": request_id}
        return _operation(
            self._api.write(
                "compute.instances.start", lambda: self._instances.start_unary(request=request, **ONE_TRY)
            )
        )

    def reservation_mode(self, reservation: str) -> str:
        """Empty if it has none. The project in its name is its owner, which need not be the cluster's."""
        if not (found := _RESERVATION.search(reservation)):
            raise Refused(f"{reservation!r} is not the resource name of a reservation")
        reply = self._api.call(
            "compute.reservations.get", lambda: self._reservations.get(**found.groupdict(), **ONE_TRY)
        )
        return str(reply.advanced_deployment_control.reservation_operational_mode)

    def sub_block_operation(self, sub_block: str, name: str) -> Operation:
        address = _address(sub_block)
        return self.operation(address["project"], address["zone"], name)

    def operation(self, project: str, zone: str, name: str) -> Operation:
        where = {"project": project, "zone": zone, "operation": name}
        return _operation(
            self._api.call("compute.zoneOperations.get", lambda: self._operations.get(**where, **ONE_TRY))
        )

    @cached_property
    def _reservations(self) -> Any:
        return self._client("ReservationsClient")

    @cached_property
    def _instances(self) -> Any:
        return self._client("InstancesClient")

    @cached_property
    def _sub_blocks(self) -> Any:
        return self._client("ReservationSubBlocksClient")

    @cached_property
    def _operations(self) -> Any:
        return self._client("ZoneOperationsClient")

    def _client(self, name: str) -> Any:
        from google.cloud import compute_v1

        return getattr(compute_v1, name)(**self._api.client_arguments("compute"))


def _address(sub_block: str) -> dict[str, str]:
    """The project in it is the reservation's owner, which need not be the cluster's."""
    if not (found := _SUB_BLOCK.search(sub_block)):
        raise Refused(f"{sub_block!r} is not the resource name of a reservation sub-block")
    return found.groupdict()


def _operation(operation: Any) -> Operation:
    errors = [f"{each.code}: {each.message}" for each in operation.error.errors]
    done = getattr(operation.status, "name", operation.status) == "DONE"
    return Operation(operation.name, done, "; ".join(errors) or None)


def _vm(instance: Any) -> Vm:
    status = instance.resource_status
    return Vm(
        status=instance.status,
        started_at=_time(instance.last_start_timestamp),
        event=_event(status.upcoming_maintenance) if "upcoming_maintenance" in status else None,
        sub_block=status.reservation_consumption_info.consumed_reservation_sub_block or None,
        host=status.physical_host_topology.host or None,
        id=str(instance.id),
        stopped_at=_time(instance.last_stop_timestamp),
        provisioning=instance.scheduling.provisioning_model,
        reservation=status.reservation_consumption_info.consumed_reservation or None,
    )


def _event(upcoming: Any) -> Event | None:
    latest = _time(upcoming.latest_window_start_time)
    start = _time(upcoming.window_start_time) or latest
    if start is None:
        return None
    repair = any(
        each.startswith("FAILURE_") and not each.endswith("CUSTOMER_REPORTED")
        for each in upcoming.maintenance_reasons
    )
    return Event(start, latest, upcoming.maintenance_status == "ONGOING", upcoming.can_reschedule, repair)


def _time(text: str) -> datetime | None:
    """To the second, as in the node's label, so that the two name an event alike."""
    return parse_time(text).replace(microsecond=0) if text else None
