"""GPU faults: where they show, and what cures them."""

import json
import time
from collections.abc import Callable

from pitstop_sandbox.cluster.kube import NODES, Json, Kube
from pitstop_sandbox.cluster.objects import annotations_of
from pitstop_sandbox.scenario import Fault
from pitstop_sandbox.simulator.clock import timestamp
from pitstop_sandbox.simulator.cloud import Cloud, Event, Vm, new_boot_id
from pitstop_sandbox.simulator.gke import Gke

INJECT = "sandbox.test/inject"  # a node annotation that holds a Fault as JSON
_EVENTS = "/api/v1/namespaces/default/events"
_XID_CONDITION = "XidCriticalError"
_CRITICAL = {48, 63, 64, 79, 119, 120, 123, 140}  # the only codes for which the device plugin raises it
_STRENGTH = ["reboot", "maintenance", "report", "nothing"]
_HEALTHY_BOOT = (
    "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
    "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build",
    "NVRM: nvCheckOkFailedNoLog: Check failed: Call not supported [NV_ERR_NOT_SUPPORTED] (0x00000056)",
)
_BEFORE_AN_XID = (
    "NVRM: GPU at PCI:0000:8f:00: GPU-00000000-0000-4000-8000-000000000000",
    "NVRM: GPU Board Serial Number: 1650000000000",
)
_AFTER_A_CRITICAL_XID = ("NVRM: _issueRpcAndWait: rpcSendMessage failed with status 0x0000000f for fn 76!",)


class Faults:
    """Callers hold the clock's lock."""

    def __init__(self, kube: Kube, cloud: Cloud, gke: Gke) -> None:
        self._kube = kube
        self._cloud = cloud
        self._gke = gke
        self.on_shown: Callable[[Vm], None] = lambda vm: None

    def on_node(self, vm: Vm, node: Json) -> None:
        if INJECT in annotations_of(node):
            current = self._kube.get(f"{NODES}/{vm.name}")  # The watch may be behind.
            if current and (text := annotations_of(current).get(INJECT)):
                self._gke.nodes.edit(vm, annotations={INJECT: None})
                self.inject(vm, Fault.parse(json.loads(text)))

    def inject(self, vm: Vm, fault: Fault) -> None:
        vm.fault = fault
        self._show(vm, fault)

        def book() -> None:
            if vm.fault is fault and not (vm.in_maintenance or vm.busy_with):
                self._gke.book(vm, Event(time.time() + 7 * 86400, fault.can_reschedule, "UNSCHEDULED"))

        if fault.booked_after == 0:
            book()
        elif fault.booked_after:
            self._gke.later(vm, fault.booked_after, book)

    def boot(self, vm: Vm, treatment: str) -> None:
        """No pod outlives that."""
        self._gke.kill_pods(vm)
        if vm.status != "RUNNING":
            vm.status, vm.started_at = "RUNNING", time.time()
        vm.boot_id = new_boot_id()
        self._gke.set_ready(vm, True)
        self.after_boot(vm, treatment)

    def after_boot(self, vm: Vm, treatment: str) -> None:
        vm.conditions.clear()
        early = vm.fault.before_ready if vm.fault else 0
        self._cloud.log_boot(vm)
        for line in _HEALTHY_BOOT if vm.machine.gpus else ():
            self._cloud.log(vm, f"[    9.000009] {line}")
        self.treat(vm, treatment)
        vm.ready_since = time.time() + early
        self._gke.nodes.report_status(vm)

    def treat(self, vm: Vm, treatment: str) -> None:
        """A fault that is too much for the treatment shows again."""
        if vm.fault and _STRENGTH.index(treatment) < _STRENGTH.index(vm.fault.cured_by):
            self._show(vm, vm.fault)
        else:
            vm.fault, vm.lost_gpus = None, 0
            self._gke.nodes.report_status(vm)

    def _show(self, vm: Vm, fault: Fault) -> None:
        now = time.time()
        since = {"lastTransitionTime": timestamp(now)}
        for line in _kernel_lines(fault) if "log" in fault.shows_in else ():
            self._cloud.log(vm, f"[ 4242.000042] {line}")
        if "condition" in fault.shows_in and fault.xid in _CRITICAL and not vm.spec.dra:
            codes = json.loads(vm.conditions.get(_XID_CONDITION, {}).get("reason", "{}"))
            reason = json.dumps(codes | {str(fault.xid): True})
            vm.conditions[_XID_CONDITION] = {"reason": reason, "message": vm.boot_id, **since}
        if "event" in fault.shows_in and fault.xid is not None and not vm.spec.dra:
            self._raise_event(vm, fault.xid)
        if fault.down:
            self._take_down(vm, fault)
        if fault.condition:
            vm.conditions[fault.condition] = {"reason": "Detected", "message": fault.text, **since}
        vm.lost_gpus = fault.lost_gpus
        self._gke.nodes.report_status(vm)
        self.on_shown(vm)

    def _raise_event(self, vm: Vm, xid: int) -> None:
        """The device plugin raises one for every code, and Kubernetes folds repeats into a count."""
        name, now = f"{vm.name}.xid-{xid}", timestamp()
        if earlier := self._kube.get(f"{_EVENTS}/{name}"):
            self._kube.patch(f"{_EVENTS}/{name}", {"count": earlier["count"] + 1, "lastTimestamp": now})
            return
        event = {
            "metadata": {"name": name},
            "involvedObject": {"kind": "Node", "name": vm.name, "uid": vm.node_uid},
            "type": "Warning",
            "reason": "XIDError",
            "message": f"Caught XID error, XID={xid}",
            "source": {"component": "nvidia-gpu-device-plugin"},
        }
        self._kube.create(_EVENTS, event | {"count": 1, "firstTimestamp": now, "lastTimestamp": now})

    def _take_down(self, vm: Vm, fault: Fault) -> None:
        if fault.down == "host_error":
            vm.status, vm.stopped_at = "REPAIRING", time.time()
            self._gke.kubelet.power_off(vm.name)
            self._cloud.host_errors.append((time.time(), vm.id))
        self._gke.set_ready(vm, False)
        self._gke.kubelet.lose_touch(vm.name)

        def come_back() -> None:
            if vm.fault is fault and not (vm.ready or vm.busy_with):
                self.boot(vm, "reboot")

        if fault.back_after is not None:
            self._gke.later(vm, fault.back_after, come_back)


def _kernel_lines(fault: Fault) -> list[str]:
    """The driver never logs an Xid alone."""
    if fault.xid is None:
        return [fault.text] if fault.text else []
    after = _AFTER_A_CRITICAL_XID if fault.xid in _CRITICAL else ()
    return [*_BEFORE_AN_XID, f"NVRM: Xid (PCI:0000:8f:00): {fault.xid}, {fault.text}", *after]
