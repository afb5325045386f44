"""The Compute Engine API: instances, reservations, sub-blocks and operations."""

import uuid
from collections.abc import Callable
from datetime import datetime, timedelta, timezone

from google.cloud.compute_v1 import types as compute

from pitstop_sandbox.api.google import Route, error, not_found, render
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.referee.referee import Referee
from pitstop_sandbox.simulator.clock import timestamp
from pitstop_sandbox.simulator.cloud import BLOCK, WINDOW_SECONDS, Cloud, Event, Operation, Vm, hex_id
from pitstop_sandbox.simulator.world import World

_LINK = "https://www.googleapis.com/compute/v1"
_PACIFIC = timezone(timedelta(hours=-8))


class Compute:
    def __init__(self, cloud: Cloud, world: World, referee: Referee) -> None:
        self._cloud = cloud
        self._gke = world.gke
        self._repairs = world.repairs
        self._referee = referee
        self._zone = f"projects/{cloud.project}/zones/{cloud.zone}"
        zone = f"/compute/v1/{self._zone}"
        any_zone = f"/compute/v1/projects/[^/]+/zones/{cloud.zone}"  # a shared reservation's is its owner's
        reservation = f"{any_zone}/reservations/[^/]+"
        sub_block = f"{reservation}/reservationBlocks/{BLOCK}/reservationSubBlocks/(?P<name>[^/]+)"
        self.routes: list[Route] = [
            ("GET", f"{zone}/instances", self._list_instances),
            ("GET", f"{zone}/instances/(?P<name>[^/]+)", self._get_instance),
            ("POST", f"{zone}/instances/(?P<name>[^/]+)/start", self._start_instance),
            ("GET", reservation, self._get_reservation),
            ("GET", sub_block, self._get_sub_block),
            ("POST", f"{sub_block}/performMaintenance", self._maintain_sub_block),
            ("GET", f"{any_zone}/operations/(?P<name>[^/]+)", self._get_operation),
        ]

    def _list_instances(self, request: Request) -> Reply:
        asked = request.query.get("maxResults", "500")
        if not asked.isdecimal() or int(asked) > 500:
            return error(400, f"Invalid value for field 'maxResults': '{asked}'. Must be from 0 to 500")
        size = min(int(asked) or 500, self._cloud.page_size)
        names = sorted(name for name in self._cloud.vms if name > request.query.get("pageToken", ""))
        page = compute.InstanceList(items=[self._instance(self._cloud.vms[name]) for name in names[:size]])
        if len(names) > size:
            page.next_page_token = names[size - 1]
        return render(page)

    def _get_instance(self, request: Request, name: str) -> Reply:
        vm = self._cloud.vms.get(name)
        return render(self._instance(vm)) if vm else not_found(request)

    def _start_instance(self, request: Request, name: str) -> Reply:
        vm = self._cloud.vms.get(name)
        return self._operate(request, lambda: self._repairs.start(vm)) if vm else not_found(request)

    def _get_reservation(self, request: Request) -> Reply:
        for vm in self._cloud.vms.values():
            if vm.machine.gpus and request.path.endswith(f"/{self._cloud.reservation_path(vm)}"):
                reservation = self._cloud.reservation(vm)
                if not reservation.readable:
                    return error(403, "Required 'compute.reservations.get' permission")
                reply = compute.Reservation(name=vm.spec.reservation, status="READY")
                if reservation.mode != "unset":
                    reply.advanced_deployment_control = {"reservation_operational_mode": reservation.mode}
                return render(reply)
        return not_found(request)

    def _members(self, request: Request, name: str) -> list[Vm]:
        return [
            vm for vm in self._cloud.members(name) if f"/{self._cloud.reservation_path(vm)}/" in request.path
        ]

    def _get_sub_block(self, request: Request, name: str) -> Reply:
        if not (members := self._members(request, name)):
            return not_found(request)
        in_use = sum(vm.status != "TERMINATED" for vm in members) + self._cloud.foreign_vms(name)
        events = [vm.event for vm in members if vm.event]
        maintenance: Json = {
            "scheduling_type": "GROUPED",
            "instance_maintenance_pending_count": sum(not event.ongoing for event in events),
            "instance_maintenance_ongoing_count": sum(event.ongoing for event in events),
        }
        if events:
            maintenance["upcoming_group_maintenance"] = _upcoming(
                min(events, key=lambda each: each.starts_at)
            )
        resource = compute.ReservationSubBlock(
            name=name,
            status="READY",
            count=in_use,
            in_use_count=in_use,
            physical_topology={"block": hex_id(BLOCK), "sub_block": hex_id(name)},
            reservation_sub_block_maintenance=maintenance,
        )
        return render(compute.ReservationSubBlocksGetResponse(resource=resource))

    def _maintain_sub_block(self, request: Request, name: str) -> Reply:
        if not (members := self._members(request, name)):
            return not_found(request)

        def begin() -> None:
            self._referee.judge_sub_block_call(name)
            for vm in members:
                if vm.busy_with != "report":
                    self._gke.begin(vm)

        return self._operate(request, begin)

    def _operate(self, request: Request, act: Callable[[], str | None]) -> Reply:
        """Act, unless this `requestId` has been seen before. Its error, if any, shows when next read."""
        request_id = request.query.get("requestId") or str(uuid.uuid4())
        try:
            uuid.UUID(request_id)
        except ValueError:
            return error(400, f"Invalid value for field 'requestId': '{request_id}'. Must be a UUID")
        known = self._cloud.operation_by_request_id
        if request_id not in known:
            target, verb = request.path.removeprefix("/compute/v1/").rsplit("/", 1)
            known[request_id] = self._cloud.new_operation(Operation(target, verb, error=act()))
        return self._operation(known[request_id], done=False)

    def _get_operation(self, request: Request, name: str) -> Reply:
        operation = self._cloud.operations.get(name)
        return self._operation(name, done=operation.done) if operation else not_found(request)

    def _operation(self, name: str, *, done: bool) -> Reply:
        operation = self._cloud.operations[name]
        reply = compute.Operation(
            name=name,
            status="DONE" if done else "RUNNING",
            operation_type=operation.verb,
            target_link=f"{_LINK}/{operation.target}",
            zone=f"{_LINK}/{self._zone}",
        )
        if done and operation.error:
            reply.error = {"errors": [{"code": operation.error, "message": "The sandbox made this fail."}]}
        return render(reply)

    def _instance(self, vm: Vm) -> compute.Instance:
        status: Json = {}
        if vm.machine.gpus:
            reservation = self._cloud.reservation_path(vm)
            consumed = (
                {"consumed_reservation": reservation} if vm.spec.provisioning == "RESERVATION_BOUND" else {}
            )
            if vm.spec.sub_block:
                block = consumed["consumed_reservation_block"] = f"{reservation}/reservationBlocks/{BLOCK}"
                consumed["consumed_reservation_sub_block"] = (
                    f"{block}/reservationSubBlocks/{vm.spec.sub_block}"
                )
            status = {
                "physical_host": "/" + "/".join(vm.topology.values()),
                "physical_host_topology": vm.topology,
                "reservation_consumption_info": consumed,
            }
        if vm.event:
            status["upcoming_maintenance"] = _upcoming(vm.event)
        return compute.Instance(
            id=vm.id,
            name=vm.name,
            zone=f"{_LINK}/{self._zone}",
            self_link=f"{_LINK}/{self._zone}/instances/{vm.name}",
            machine_type=f"{_LINK}/{self._zone}/machineTypes/{vm.spec.machine}",
            labels={"goog-k8s-cluster-name": self._cloud.name, "goog-k8s-node-pool-name": vm.spec.pool},
            status=vm.status,
            last_start_timestamp=_pacific(vm.started_at),
            last_stop_timestamp=_pacific(vm.stopped_at) if vm.stopped_at else None,
            scheduling={"provisioning_model": vm.spec.provisioning if vm.machine.gpus else "STANDARD"},
            resource_status=status,
        )


def _pacific(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, _PACIFIC).isoformat(timespec="milliseconds")


def _upcoming(event: Event) -> compute.UpcomingMaintenance:
    return compute.UpcomingMaintenance(
        type_=event.type,
        maintenance_status="ONGOING" if event.ongoing else "PENDING",
        can_reschedule=event.can_reschedule and not event.ongoing,
        window_start_time=timestamp(event.starts_at),
        latest_window_start_time=timestamp(event.starts_at),
        window_end_time=timestamp(event.starts_at + WINDOW_SECONDS),
        maintenance_reasons=["PLANNED_UPDATE" if event.type == "SCHEDULED" else "FAILURE_GPU"],
    )
