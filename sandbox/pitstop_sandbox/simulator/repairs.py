"""Reboots, resets and reports, as GKE and Compute Engine carry them out."""

import time

from pitstop_sandbox.cluster.kube import NODES, Json, Kube
from pitstop_sandbox.cluster.objects import annotations_of, is_live_workload, labels_of
from pitstop_sandbox.simulator.cloud import Cloud, Operation, Vm, at_least
from pitstop_sandbox.simulator.faults import Faults
from pitstop_sandbox.simulator.gke import Gke
from pitstop_sandbox.simulator.nodes import taint

REBOOT = "cloud.google.com/perform-reboot"
BEHAVIOR = "cloud.google.com/fault-behavior"
DESCRIPTION = "cloud.google.com/fault-description"
FAILED = "cloud.google.com/report-and-replace-failed"
SAFE_REBOOT = (1, 37, 0, 3503000)
DESCRIPTION_SINCE = ((1, 35, 6, 1017000), (1, 36, 0, 3251000))

_STATUS = "cloud.google.com/report-and-replace-status"
_OPERATION = "node.gke.io/report-and-replace-operation"
_APRIL = {
    "OperationDONE": "OperationDone",
    "Error": "ERROR",
    _OPERATION: "cloud.google.com/report-and-replace-operation",
}
_REBOOT_NOTE = "node.gke.io/reboot-boot-id"
_REBOOTING = "cloud.google.com/impending-node-termination"
_REPORTING = "cloud.google.com/key-not-published"  # Google does not say what this taint is called
_REPORTS_SINCE = (1, 32, 3, 1057001)
_FAILED_SINCE = ((1, 35, 6, 1256000), (1, 36, 0, 4060000))
_BEHAVIORS = {"PERFORMANCE", "SDC", "XID", "unspecified"}
_UNMET = {
    "INSTANCE_SHOULD_BE_RUNNING",
    "MACHINE_TYPE_NOT_SUPPORTED",
    "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED",
}


class Repairs:
    """Callers hold the clock's lock. Old status labels stay on the node until they are overwritten."""

    def __init__(self, kube: Kube, cloud: Cloud, gke: Gke, faults: Faults) -> None:
        self._kube = kube
        self._cloud = cloud
        self._gke = gke
        self._faults = faults

    def on_node(self, vm: Vm, node: Json) -> None:
        if vm.busy_with or not {REBOOT, BEHAVIOR} & labels_of(node).keys():
            return
        current = self._kube.get(f"{NODES}/{vm.name}") or {"metadata": {}}  # The watch may be behind.
        labels = labels_of(current)
        if labels.get(BEHAVIOR) in _BEHAVIORS and at_least(vm.spec.version, _REPORTS_SINCE):
            vm.busy_with = "report"
            description = annotations_of(current).get(DESCRIPTION)
            self._cloud.reported.append(
                {"node": vm.name, "behavior": labels[BEHAVIOR], "description": description}
            )
            self._gke.nodes.edit(vm, add=[taint(_REPORTING)])
            self._gke.later(vm, vm.spec.timing.report_step, lambda: self._evict(vm))
        elif labels.get(REBOOT) == "true" and vm.ready:
            vm.busy_with = "reboot"
            self._gke.nodes.edit(vm, add=[taint(_REBOOTING)], annotations={_REBOOT_NOTE: vm.boot_id})
            self._gke.later(vm, vm.spec.timing.shutdown, lambda: self._reboot(vm))

    def start(self, vm: Vm) -> str | None:
        """Returns the operation's error, if there is one."""
        vm.starts += 1
        if vm.starts <= vm.spec.failed_starts:
            vm.status = "PROVISIONING"
            self._gke.later(vm, vm.spec.timing.down, lambda: setattr(vm, "status", "TERMINATED"))
            return "ZONE_RESOURCE_POOL_EXHAUSTED"
        if vm.status == "TERMINATED":
            vm.status = "STAGING"
            self._gke.later(vm, vm.spec.timing.down, lambda: self.finish(vm))
        return None

    def reset(self, vm: Vm) -> str | None:
        """The VM stays RUNNING, with its old start time. Returns the operation's error, if there is one."""
        vm.resets += 1
        if vm.status != "RUNNING":
            return "RESOURCE_NOT_READY"
        vm.busy_with = "reset"
        self._restart(vm, vm.spec.timing.down, "reboot")
        return None

    def report_sub_block(self, name: str, description: str) -> None:
        """Nothing is drained first."""
        self._cloud.reported.append({"sub_block": name, "description": description})
        for vm in self._cloud.members(name):
            if not vm.busy_with:
                vm.busy_with, vm.status = "sub-block report", "REPAIRING"
                self._restart(vm, vm.spec.timing.repair, "report")

    def report_host(self, vm: Vm, behavior: str, description: str) -> str | None:
        """Compute Engine's own call, for a TPU. It drains nothing. Returns the operation's error, if any."""
        vm.reports += 1
        if vm.status != "RUNNING":
            return "INSTANCE_SHOULD_BE_RUNNING"
        if not vm.machine.reportable_tpu or self._cloud.reservation(vm).mode != "ALL_CAPACITY":
            return "MACHINE_TYPE_NOT_SUPPORTED"
        if vm.spec.provisioning != "RESERVATION_BOUND":
            return "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED"
        if errors := vm.spec.report_errors[vm.reports - 1 : vm.reports]:
            return errors[0]
        self._cloud.reported.append({"node": vm.name, "behavior": behavior, "description": description})
        vm.busy_with, vm.status = "host report", "REPAIRING"
        self._restart(vm, vm.spec.timing.repair, "report")
        return None

    def _restart(self, vm: Vm, after: float, treatment: str) -> None:
        in_place = self._cloud.reservation(vm).mode == "ALL_CAPACITY"
        if self._gke.is_recreated_with_slice(vm) and not in_place:
            for host in self._cloud.slice_of(vm):
                self._gke.kill_pods(host)
            self._gke.later(
                vm, vm.spec.timing.report_step, lambda: self._gke.recreate_slice(vm, treatment, after)
            )
            return

        def come_back() -> None:
            vm.busy_with = None
            self._faults.boot(vm, treatment)

        self._gke.kill_pods(vm)
        self._gke.set_ready(vm, False)
        self._gke.later(vm, after, come_back)

    def finish(self, vm: Vm) -> None:
        if vm.busy_with != "report":
            return
        vm.moves += self._cloud.reservation(vm).mode != "ALL_CAPACITY"
        if vm.status == "RUNNING":  # it moved live, and keeps its boot ID and its conditions
            self._faults.treat(vm, "report")
        else:
            self._faults.boot(vm, "report")
        self._gke.later(vm, vm.spec.timing.report_step, lambda: self._end_report(vm, {}, drop=[FAILED]))

    def _reboot(self, vm: Vm) -> None:
        def come_back() -> None:
            self._faults.boot(vm, "reboot")
            if at_least(vm.spec.version, SAFE_REBOOT):  # before that, the marks can stay for good
                self._gke.nodes.edit(vm, {REBOOT: None}, drop=[_REBOOTING], annotations={_REBOOT_NOTE: None})
                vm.busy_with = None

        self._gke.kill_pods(vm)
        self._gke.set_ready(vm, False)
        self._gke.later(vm, vm.spec.timing.down, come_back)

    def _evict(self, vm: Vm) -> None:
        for pod in filter(is_live_workload, self._kube.pods(vm.name) if vm.ready else ()):
            self._gke.on_killed(pod)
            self._gke.kubelet.remove(pod)
        self._gke.nodes.edit(vm, {_STATUS: "PodsEvicted"})
        self._gke.later(vm, vm.spec.timing.report_step, lambda: self._call(vm))

    def _call(self, vm: Vm) -> None:
        scripted = vm.spec.report_errors[vm.reports : vm.reports + 1]
        vm.reports += 1
        error = _unmet_requirement(vm) or next(iter(scripted), None)
        operation = Operation(f"instances/{vm.name}", "reportHostAsFaulty", error in _UNMET, error)
        name = self._cloud.new_operation(operation)
        if operation.done:
            self._fail(vm, {_STATUS: "Error", _OPERATION: name})
        else:
            self._gke.nodes.edit(vm, self._worded({_STATUS: "OperationRUNNING", _OPERATION: name}))
            self._gke.later(vm, vm.spec.timing.report_step, lambda: self._conclude(vm, operation))

    def _conclude(self, vm: Vm, operation: Operation) -> None:
        operation.done = True
        if operation.error:
            self._fail(vm, {_STATUS: "OperationFAILED"})
        else:
            self._gke.nodes.edit(vm, self._worded({_STATUS: "OperationDONE"}))
            self._gke.later(vm, vm.spec.timing.report_step, lambda: self._begin_repair(vm))

    def _begin_repair(self, vm: Vm) -> None:
        self._gke.book(vm, None)  # the VM leaves its host, or the host is serviced
        if vm.spec.repair != "live_migration":
            self._gke.kill_pods(vm)
            vm.status = "TERMINATED" if vm.spec.repair == "terminated" else "REPAIRING"
            vm.stopped_at = time.time()
            self._gke.set_ready(vm, False)
        if vm.status != "TERMINATED":
            self._gke.later(vm, vm.spec.timing.repair, lambda: self.finish(vm))

    def _worded(self, labels: dict[str, str | None]) -> dict[str, str | None]:
        words = _APRIL if self._cloud.scenario.report_wording == "april" else {}
        return {words.get(key, key): value and words.get(value, value) for key, value in labels.items()}

    def _fail(self, vm: Vm, labels: dict[str, str | None]) -> None:
        tainting = at_least(self._cloud.scenario.version, *_FAILED_SINCE)
        self._end_report(vm, self._worded(labels), add=[taint(FAILED)] if tainting else [])
        vm.report_failed = True

    def _end_report(
        self,
        vm: Vm,
        labels: dict[str, str | None],
        add: list[Json] | None = None,
        drop: list[str] | None = None,
    ) -> None:
        cleared = {DESCRIPTION: None} if at_least(self._cloud.scenario.version, *DESCRIPTION_SINCE) else {}
        self._gke.nodes.edit(vm, {BEHAVIOR: None, **labels}, add or (), [_REPORTING, *(drop or ())], cleared)
        vm.busy_with, vm.report_failed = None, False


def _unmet_requirement(vm: Vm) -> str | None:
    if vm.status != "RUNNING":
        return "INSTANCE_SHOULD_BE_RUNNING"
    if not vm.machine.gpus or "edge" in vm.spec.machine:
        return "MACHINE_TYPE_NOT_SUPPORTED"
    return None if vm.spec.consumes_reservation else "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED"
