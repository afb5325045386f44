"""Others that act on nodes: the cluster autoscaler and node auto-repair. Neither heeds a cordon."""

import time
from collections.abc import Callable

from pitstop_sandbox.cluster.kube import NODES, Json, Kube
from pitstop_sandbox.cluster.objects import annotations_of, is_live_workload
from pitstop_sandbox.simulator.clock import Clock
from pitstop_sandbox.simulator.cloud import Cloud, Vm
from pitstop_sandbox.simulator.faults import Faults
from pitstop_sandbox.simulator.gke import Gke

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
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
        # Told of the node that is removed; and of the node that is recreated, with its new VM.
        self.on_scaled_down: Callable[[Json], None] = lambda node: None
        self.on_recreated: Callable[[Json, Vm], None] = lambda node, vm: None

    def scan(self) -> None:
        """Goes on until the clock is reset, if any pool is autoscaled or repaired."""
        pools = self._cloud.scenario.pools.values()
        if not any(each.scale_down_after is not None or each.repair_after is not None for each in pools):
            return
        for vm in list(self._cloud.vms.values()):
            pool = self._cloud.pool(vm.spec.pool)
            if self._cloud.vms.get(vm.name) is not vm:
                continue  # it has gone with its slice
            if pool.repair_after is not None and self._unhealthy_for(vm) > pool.repair_after:
                self.recreate(vm)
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
        """For a TPU, one chip that is not allocatable counts too."""
        if vm.ready and vm.machine.tpus and vm.lost_gpus:
            return time.time() - self._short_since.setdefault(vm.id, time.time())
        return 0 if vm.ready or vm.in_maintenance else time.time() - vm.ready_since

    def _scale_down(self, vm: Vm, after: float) -> None:
        node = self._kube.get(f"{NODES}/{vm.name}")
        work = [
            pod
            for pod in self._kube.pods(vm.name)
            if is_live_workload(pod) and pod["metadata"]["namespace"] != "kube-system"
        ]
        if node is None or work or annotations_of(node).get(SCALE_DOWN_DISABLED) == "true":
            self._unneeded_since.pop(vm.id, None)
        elif time.time() - self._unneeded_since.setdefault(vm.id, time.time()) >= after:
            self.on_scaled_down(node)
            self._gke.delete(vm)
