"""The Compute Engine API: instances, reservations, sub-blocks and operations."""

import uuid
from collections.abc import Callable

from google.cloud.compute_v1 import types as compute

from pitstop_sandbox.api import instances
from pitstop_sandbox.api.errors import error, not_found
from pitstop_sandbox.api.google import Route, render
from pitstop_sandbox.api.instances import LINK, upcoming
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.referee.referee import Referee
from pitstop_sandbox.scenario import SubBlockSpec
from pitstop_sandbox.simulator.cloud import BLOCK, Cloud, Operation, Vm, hex_id
from pitstop_sandbox.simulator.world import World

_TPU_BEHAVIORS = {"PERFORMANCE", "SILENT_DATA_CORRUPTION", "BEHAVIOR_UNSPECIFIED"}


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
            ("POST", f"{zone}/instances/(?P<name>[^/]+)/reset", self._reset_instance),
            ("POST", f"{zone}/instances/(?P<name>[^/]+)/reportHostAsFaulty", self._report_host),
            ("GET", reservation, self._get_reservation),
            ("GET", f"{reservation}/reservationBlocks", self._list_blocks),
            ("GET", f"{reservation}/reservationBlocks/{BLOCK}/reservationSubBlocks", self._list_sub_blocks),
            ("POST", f"{reservation}/reservationBlocks/{BLOCK}/performMaintenance", self._maintain_block),
            ("GET", sub_block, self._get_sub_block),
            ("POST", f"{sub_block}/performMaintenance", self._maintain_sub_block),
            ("POST", f"{sub_block}/reportFaulty", self._report_sub_block),
            ("GET", f"{any_zone}/operations/(?P<name>[^/]+)", self._get_operation),
        ]

    def _list_instances(self, request: Request) -> Reply:
        asked = request.query.get("maxResults", "500")
        if not asked.isdecimal() or int(asked) > 500:
            return error(400, f"Invalid value for field 'maxResults': '{asked}'. Must be from 0 to 500")
        size = min(int(asked) or 500, self._cloud.page_size)
        cloud, after = self._cloud, request.query.get("pageToken", "")
        try:
            vms = [
                vm
                for name, vm in sorted(cloud.visible_vms.items())
                if name > after and instances.passes(cloud, vm, request.query.get("filter", ""))
            ]
            page: Json = {"items": [instances.instance(cloud, vm) for vm in vms[:size]]}
            if len(vms) > size:
                page["nextPageToken"] = vms[size - 1].name
            return Reply.of(instances.masked(request, page, compute.InstanceList))
        except ValueError as cause:
            return error(400, str(cause))

    def _get_instance(self, request: Request, name: str) -> Reply:
        if (vm := self._cloud.visible_vms.get(name)) is None:
            return not_found(request)
        try:
            return Reply.of(instances.masked(request, instances.instance(self._cloud, vm), compute.Instance))
        except ValueError as cause:
            return error(400, str(cause))

    def _start_instance(self, request: Request, name: str) -> Reply:
        vm = self._cloud.vms.get(name)
        return self._operate(request, lambda: self._repairs.start(vm)) if vm else not_found(request)

    def _reset_instance(self, request: Request, name: str) -> Reply:
        if (vm := self._cloud.vms.get(name)) is None:
            return not_found(request)

        def reset() -> str | None:
            self._referee.judge_remedy_call([vm])
            return self._repairs.reset(vm)

        return self._operate(request, reset)

    def _report_host(self, request: Request, name: str) -> Reply:
        if (vm := self._cloud.vms.get(name)) is None:
            return not_found(request)
        asked = compute.InstancesReportHostAsFaultyRequest.from_json(request.data)
        behaviors = {each.behavior for each in asked.fault_reasons}
        if asked.disruption_schedule != "IMMEDIATE" or not (behaviors and behaviors <= _TPU_BEHAVIORS):
            return error(400, "disruptionSchedule IMMEDIATE, and faultReasons that suit a TPU, are required")

        def report() -> str | None:
            self._referee.judge_remedy_call([vm])
            reason = asked.fault_reasons[0]
            return self._repairs.report_host(vm, reason.behavior, reason.description)

        return self._operate(request, report)

    def _report_sub_block(self, request: Request, name: str) -> Reply:
        if not (members := self._members(request, name)):
            return not_found(request)
        asked = compute.ReservationSubBlocksReportFaultyRequest.from_json(request.data)
        if asked.disruption_schedule != "IMMEDIATE" or not (asked.failure_component and asked.fault_reasons):
            return error(400, "disruptionSchedule IMMEDIATE, failureComponent and faultReasons are required")

        def report() -> None:
            self._referee.judge_remedy_call([vm for vm in members if vm.busy_with != "report"], name)
            self._repairs.report_sub_block(name, asked.fault_reasons[0].description)

        return self._operate(request, report)

    def _get_reservation(self, request: Request) -> Reply:
        if not (vms := self._consumers(request, ever=True)):
            return not_found(request)
        reservation = self._cloud.reservation(vms[0])
        if not reservation.readable:
            return error(403, "Required 'compute.reservations.get' permission")
        reply = compute.Reservation(
            name=vms[0].spec.reservation,
            status="READY",
            scheduling_type=reservation.scheduling,
            enable_emergent_maintenance=reservation.emergent_maintenance,
            resource_status={"health_info": _health(reservation.degraded)},
        )
        if reservation.mode != "unset":
            reply.advanced_deployment_control = {"reservation_operational_mode": reservation.mode}
        return render(reply)

    def _list_blocks(self, request: Request) -> Reply:
        if not (vms := self._consumers(request)):
            return not_found(request)
        pending, reservation = (
            sum(bool(vm.event and not vm.event.ongoing) for vm in vms),
            vms[0].spec.reservation,
        )
        unused = self._cloud.reservation(vms[0]).unused_hosts_due * (
            reservation not in self._cloud.unused_maintained
        )
        counts = {
            "maintenance_pending_count": pending + unused,
            "instance_maintenance_pending_count": pending,
        }
        block = compute.ReservationBlock(
            name=BLOCK,
            physical_topology={"block": hex_id(BLOCK)},
            reservation_maintenance={key: number for key, number in counts.items() if number},
        )
        return render(compute.ReservationBlocksListResponse(items=[block]))

    def _maintain_block(self, request: Request) -> Reply:
        """Any scope but UNUSED_CAPACITY takes running VMs down."""
        if not (vms := self._consumers(request)):
            return not_found(request)
        scope = compute.ReservationsBlocksPerformMaintenanceRequest.from_json(request.data).maintenance_scope

        def begin() -> None:
            self._cloud.unused_maintained[vms[0].spec.reservation] += scope != "RUNNING_VMS"
            for vm in (each for each in vms if each.event and scope != "UNUSED_CAPACITY"):
                self._referee.judge_remedy_call([vm])
                self._gke.begin(vm)

        return self._operate(request, begin)

    def _list_sub_blocks(self, request: Request) -> Reply:
        names = sorted({vm.spec.sub_block for vm in self._consumers(request) if vm.spec.sub_block})
        items = [self._sub_block(name, self._members(request, name)) for name in names]
        return render(compute.ReservationSubBlocksListResponse(items=items))

    def _consumers(self, request: Request, *, ever: bool = False) -> list[Vm]:
        """The VMs of the reservation that the request is about."""
        return [
            vm
            for vm in (*self._cloud.vms.values(), *self._cloud.deleted_vms * ever)
            if vm.machine.accelerated and f"/{self._cloud.reservation_path(vm)}/" in f"{request.path}/"
        ]

    def _members(self, request: Request, name: str) -> list[Vm]:
        return [vm for vm in self._consumers(request) if vm.spec.sub_block == name]

    def _get_sub_block(self, request: Request, name: str) -> Reply:
        if not (members := self._members(request, name)):
            return not_found(request)
        return render(compute.ReservationSubBlocksGetResponse(resource=self._sub_block(name, members)))

    def _sub_block(self, name: str, members: list[Vm]) -> compute.ReservationSubBlock:
        in_use = sum(vm.status != "TERMINATED" for vm in members) + self._cloud.foreign_vms(name)
        events = [vm.event for vm in members if vm.event]
        maintenance: Json = {
            "scheduling_type": "GROUPED",
            "instance_maintenance_pending_count": sum(not event.ongoing for event in events),
            "instance_maintenance_ongoing_count": sum(event.ongoing for event in events),
        }
        if events:
            maintenance["upcoming_group_maintenance"] = upcoming(min(events, key=lambda each: each.starts_at))
        return compute.ReservationSubBlock(
            name=name,
            status="READY",
            count=in_use,
            in_use_count=in_use,
            physical_topology=_topology(name),
            health_info=_health(self._cloud.scenario.sub_blocks.get(name, SubBlockSpec()).degraded),
            reservation_sub_block_maintenance=maintenance,
        )

    def _maintain_sub_block(self, request: Request, name: str) -> Reply:
        if not any(vm.spec.sub_block == name for vm in self._consumers(request, ever=True)):
            return not_found(request)
        members = self._members(request, name)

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
            target_link=f"{LINK}/{operation.target}",
            zone=f"{LINK}/{self._zone}",
        )
        if done and operation.error:
            reply.error = {"errors": [{"code": operation.error, "message": "The sandbox made this fail."}]}
        return render(reply)


def _topology(sub_block: str) -> Json:
    return {"block": hex_id(BLOCK), "sub_block": hex_id(sub_block)}


def _health(degraded: bool) -> Json:
    """It names no host."""
    return {"health_status": "DEGRADED" if degraded else "HEALTHY"}
