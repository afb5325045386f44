"""The autoscaler, auto-repair and opportunistic maintenance. None heeds a cordon."""

import time
from collections.abc import Callable

from pitstop_sandbox.cluster.kube import NODES, Json, Kube
from pitstop_sandbox.cluster.objects import annotations_of, is_live_workload, labels_of
from pitstop_sandbox.simulator.clock import Clock
from pitstop_sandbox.simulator.cloud import Cloud, Vm
from pitstop_sandbox.simulator.faults import Faults
from pitstop_sandbox.simulator.gke import Gke

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
QUEUED = "cloud.google.com/gke-queued"
OPPORTUNISTIC = "node.gke.io/opportunistic-config"  # here a label, with the seconds that a node must be idle
OPTED_OUT = "cloud.google.com/opportunistic-disable"
_SCAN_EVERY = 0.2


class NodeManagement:
    """Callers hold the clock's lock."""

    def __init__(self, kube: Kube, cloud: Cloud, clock: Clock, gke: Gke, faults: Faults) -> None:
        self._kube = kube
        self._cloud = cloud
        self._clock = clock
        self._gke = gke
        self._faults = faults
        self._unneeded_since: dict[int, float] = {}
        self._short_since: dict[int, float] = {}
        self._idle_since: dict[int, float] = {}
        # Told of the node that is removed; and of the node that is recreated, with its new VM.
        self.on_scaled_down: Callable[[Json], None] = lambda node: None
        self.on_recreated: Callable[[Json, Vm], None] = lambda node, vm: None

    def scan(self) -> None:
        """Goes on until the clock is reset, if there is any node that it could act on."""
        scenario = self._cloud.scenario
        pools = scenario.pools.values()
        by_pool = any(each.scale_down_after is not None or each.repair_after is not None for each in pools)
        if not (by_pool or any({QUEUED, OPPORTUNISTIC} & each.labels.keys() for each in scenario.nodes)):
            return
        for vm in list(self._cloud.vms.values()):
            pool = self._cloud.pool(vm.spec.pool)
            if self._cloud.vms.get(vm.name) is not vm:
                continue  # it has gone with its slice
            if pool.repair_after is not None and self._unhealthy_for(vm) > pool.repair_after:
                self.recreate(vm)
            elif QUEUED in vm.spec.labels and not self._work_on(vm):
                self._gke.delete(vm)  # it was lent for one request, and a new one waits for up to 14 days
            elif OPPORTUNISTIC in vm.spec.labels:
                self._maintain_if_idle(vm, float(vm.spec.labels[OPPORTUNISTIC]))
            elif (
                pool.scale_down_after is not None and len(self._cloud.in_pool(vm.spec.pool)) > pool.min_nodes
            ):
                self._scale_down(vm, pool.scale_down_after)
        self._clock.after(_SCAN_EVERY, self.scan)

    def recreate(self, old: Vm) -> None:
        """The Node comes back under its name, with no cordon or annotation. A fault of the host stays."""
        if old.spec.slice_size > 1:
            self._gke.recreate_slice(old, "reboot", old.spec.timing.down)
            return
        node = self._kube.node(old.name)
        vm = self._gke.replace(old)
        self.on_recreated(node, vm)
        if old.fault and old.fault.cured_by != "reboot":
            self._faults.inject(vm, old.fault)

    def _unhealthy_for(self, vm: Vm) -> float:
        """For a TPU, one chip that is not allocatable counts too; but All Capacity leaves it to its owner."""
        if vm.machine.tpus and self._cloud.reservation(vm).mode == "ALL_CAPACITY":
            return 0
        if vm.ready and vm.machine.tpus and vm.lost_gpus:
            return time.time() - self._short_since.setdefault(vm.id, time.time())
        return 0 if vm.ready or vm.in_maintenance else time.time() - vm.ready_since

    def _work_on(self, vm: Vm) -> list[Json]:
        pods = filter(is_live_workload, self._kube.pods(vm.name))
        return [pod for pod in pods if pod["metadata"]["namespace"] != "kube-system"]

    def _maintain_if_idle(self, vm: Vm, after: float) -> None:
        node = self._kube.get(f"{NODES}/{vm.name}")
        is_due = vm.event and vm.event.can_reschedule and not vm.event.ongoing
        if node is None or not is_due or self._work_on(vm) or labels_of(node).get(OPTED_OUT) == "true":
            self._idle_since.pop(vm.id, None)
        elif time.time() - self._idle_since.setdefault(vm.id, time.time()) >= after:
            self._gke.begin(vm)

    def _scale_down(self, vm: Vm, after: float) -> None:
        node, work = self._kube.get(f"{NODES}/{vm.name}"), self._work_on(vm)
        if node is None or work or annotations_of(node).get(SCALE_DOWN_DISABLED) == "true":
            self._unneeded_since.pop(vm.id, None)
        elif time.time() - self._unneeded_since.setdefault(vm.id, time.time()) >= after:
            self.on_scaled_down(node)
            self._gke.delete(vm)
