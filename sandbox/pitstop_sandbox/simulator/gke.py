"""Host maintenance as GKE and Compute Engine carry it out, and nodes that come and go."""

import time
import uuid
from collections.abc import Callable
from functools import partial

from pitstop_sandbox.cluster.kube import NODES, Json, Kube
from pitstop_sandbox.cluster.objects import is_live_workload, is_terminating, labels_of, name_of, uid_of
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.scenario import NodeSpec
from pitstop_sandbox.simulator.clock import Clock
from pitstop_sandbox.simulator.cloud import Cloud, Event, Vm, at_least, new_boot_id
from pitstop_sandbox.simulator.containers import Containers
from pitstop_sandbox.simulator.kubelet import Kubelet
from pitstop_sandbox.simulator.nodes import OUT_OF_SERVICE, Nodes, taint

PERFORM = "cloud.google.com/perform-maintenance"
ACTIVE = "cloud.google.com/active-node-maintenance"
_SCHEDULED = (
    "cloud.google.com/scheduled-maintenance-time",
    "cloud.google.com/scheduled-maintenance-time-latest",
)
_TAINTS = (
    taint("cloud.google.com/impending-node-termination"),
    taint("cloud.google.com/maintenance-window-started", "PreferNoSchedule"),
)
_FIRST_VERSION_WITH_LABEL = (1, 31, 1, 2008000)


class Gke:
    """Callers hold the clock's lock."""

    def __init__(self, kube: Kube, cloud: Cloud, clock: Clock, containers: Containers) -> None:
        self._kube = kube
        self._cloud = cloud
        self._clock = clock
        self.nodes = Nodes(kube, cloud)
        self.kubelet = Kubelet(kube, cloud, clock, containers)
        # Told of each workload pod that maintenance kills, and of each that its node had already failed.
        self.on_killed: Callable[[Json], None] = lambda pod: None
        self.on_lost: Callable[[Json], None] = lambda pod: None
        # Told when Compute Engine begins a VM's maintenance unasked.
        self.on_due: Callable[[Vm], None] = lambda vm: None
        # Told of each change to a live node, and of each boot with the treatment that led to it.
        self.on_change: Callable[[Vm, Json], None] = lambda vm, node: None
        self.on_boot: Callable[[Vm, str], None] = lambda vm, treatment: None
        # Told of each host of a slice that is recreated, with its new VM.
        self.on_recreated: Callable[[Json, Vm], None] = lambda node, vm: None

    def on_node(self, node: Json, deleted: bool = False) -> None:
        vm = self._cloud.vm_of(name_of(node), uid_of(node))
        if vm is None:
            return
        if deleted:
            self.delete(vm)
            return
        self.nodes.mirror_cordon(vm, node)
        self.on_change(vm, node)
        if _is_out_of_service(node):
            self.later(vm, vm.spec.timing.operation, partial(self._collect_pods, vm))
        if _asks_for_maintenance(node) and vm.event and vm.event.can_reschedule and not vm.event.ongoing:
            current = self._kube.get(f"{NODES}/{vm.name}")  # The watch may be behind.
            if current and _asks_for_maintenance(current) and self._cloud.takes_label(vm):
                self.later(vm, vm.spec.timing.label_removed, lambda: self.nodes.edit(vm, {PERFORM: None}))
                self.begin(vm)

    def _collect_pods(self, vm: Vm) -> None:
        """As Kubernetes' own collector does, which runs too, but looks only every 20 seconds."""
        node = self._kube.get(f"{NODES}/{vm.name}")
        if node and _is_out_of_service(node) and not vm.ready:
            for pod in filter(is_terminating, self._kube.pods(vm.name)):
                self.kubelet.remove(pod)

    def book(self, vm: Vm, event: Event | None) -> None:
        """Announce, move or (with None) cancel the VM's maintenance."""
        if vm.in_maintenance:
            raise SandboxError(f"Maintenance of {vm.name} has already begun")
        vm.event = event
        vm.events_booked += event is not None
        self._announce(vm)

    def begin(self, vm: Vm) -> None:
        """One host of a slice takes all the others with it."""
        for host in self._cloud.slice_of(vm):
            self._begin(host)

    def is_recreated_with_slice(self, vm: Vm) -> bool:
        return vm.spec.slice_size > 1 and self._cloud.pool(vm.spec.pool).recreates_slice

    def recreate_slice(self, vm: Vm, treatment: str, after: float) -> None:
        """Its Nodes all go at once, and new ones register one by one, with no cordon or annotation."""
        hosts = self._cloud.slice_of(vm)
        for number, old in enumerate(hosts):
            node = self._kube.node(old.name)
            self.delete(old)
            if old.spec.comes_back != "never":
                rise = partial(self._register_successor, old, node, treatment)
                self._clock.after(after + old.spec.timing.down * number / len(hosts), rise)

    def _register_successor(self, old: Vm, node: Json, treatment: str) -> None:
        renamed = f"{old.name}-{uuid.uuid4().hex[:4]}"
        spec = old.spec.model_copy(
            update={"name": renamed} if self._cloud.pool(old.spec.pool).renames else {}
        )
        now, event = time.time(), old.event
        vm = Vm(spec, started_at=now, ready_since=now, event=event, events_booked=old.events_booked)
        vm.fault, vm.ready = old.fault, spec.comes_back != "not_ready"
        self.nodes.register(vm)
        self.on_recreated(node, vm)
        self.on_boot(vm, treatment)
        if spec.comes_back == "missing_gpu":
            vm.lost_gpus = 1
            self.nodes.report_status(vm)
        if event and event.ongoing:
            self._cloud.maintained.add(old.name)
            self.later(vm, spec.timing.ongoing_lingers, lambda: setattr(vm, "event", None))
        else:
            self._announce(vm)

    def _begin(self, vm: Vm) -> None:
        if vm.in_maintenance:
            return
        if vm.event is None or vm.event.ongoing:
            vm.event = Event(time.time())
        vm.in_maintenance = vm.event.ongoing = True
        labels: dict[str, str | None] = {ACTIVE: "ONGOING"}
        if not vm.spec.timing.label_lingers:
            labels |= dict.fromkeys(_SCHEDULED)
        self.nodes.edit(vm, labels, add=_TAINTS)
        self.later(vm, vm.spec.timing.shutdown, lambda: self._shut_down(vm))

    def set_ready(self, vm: Vm, ready: bool) -> None:
        vm.ready, vm.ready_since = ready, time.time()
        self.nodes.report_status(vm)
        self.kubelet.resume(vm.name)

    def kill_pods(self, vm: Vm) -> None:
        for pod in filter(is_live_workload, self._kube.pods(vm.name)):
            (self.on_killed if vm.ready else self.on_lost)(pod)
            self.kubelet.kill(pod)

    def delete(self, vm: Vm) -> None:
        self._cloud.deleted_vms.append(self._cloud.vms.pop(vm.name))
        self._kube.delete(f"{NODES}/{vm.name}")
        for pod in self._kube.pods(vm.name):
            if is_live_workload(pod):
                self.on_lost(pod)
            self.kubelet.remove(pod)

    def replace(self, old: Vm, spec: NodeSpec | None = None) -> Vm:
        self.delete(old)
        pending = old.event if old.event and not old.event.ongoing else None
        now = time.time()
        vm = Vm(
            spec or old.spec, started_at=now, ready_since=now, event=pending, events_booked=old.events_booked
        )
        if boot := self._cloud.scenario.timing.new_node:
            vm.ready = False
            self.later(vm, boot, lambda: self.set_ready(vm, True))
        self.nodes.register(vm)
        self._announce(vm)
        return vm

    def _announce(self, vm: Vm) -> None:
        event = vm.event
        labelled = at_least(vm.spec.version, _FIRST_VERSION_WITH_LABEL)
        start = str(int(event.starts_at)) if event and labelled else None
        self.nodes.edit(vm, dict.fromkeys(_SCHEDULED, start))

        def open_window() -> None:
            if event and vm.event is event and not event.ongoing:
                self.on_due(vm)
                self.begin(vm)

        if event:
            self.later(vm, event.starts_at - time.time(), open_window)

    def _shut_down(self, vm: Vm) -> None:
        if self.is_recreated_with_slice(vm):
            for host in self._cloud.slice_of(vm):
                self.kill_pods(host)
            self.recreate_slice(vm, "maintenance", vm.spec.timing.down)
            return
        self.nodes.edit(vm, {ACTIVE: "terminating"})
        self.kill_pods(vm)
        vm.status = "REPAIRING"
        if vm.spec.comes_back != "ready_throughout":
            self.set_ready(vm, False)
        if vm.spec.comes_back != "never":
            self.later(vm, vm.spec.timing.down, lambda: self._come_back(vm))

    def _come_back(self, vm: Vm) -> None:
        outcome, timing, event, booked = vm.spec.comes_back, vm.spec.timing, vm.event, vm.events_booked
        self._cloud.maintained.add(vm.name)
        if outcome == "replaced":
            self.replace(vm)
            return
        if outcome != "old_boot_id":
            vm.boot_id, vm.started_at = new_boot_id(), time.time()
        vm.status, vm.in_maintenance = "RUNNING", False
        self.on_boot(vm, "maintenance")
        vm.lost_gpus = max(vm.lost_gpus, outcome == "missing_gpu")
        self.set_ready(vm, outcome != "not_ready")
        self.nodes.edit(vm, {ACTIVE: None}, drop=[each["key"] for each in _TAINTS])

        def clear_event() -> None:
            if vm.event is event:
                vm.event = None

        def clear_label() -> None:
            if vm.events_booked == booked:
                self.nodes.edit(vm, dict.fromkeys(_SCHEDULED))

        self.later(vm, timing.ongoing_lingers, clear_event)
        self.later(vm, timing.label_lingers, clear_label)

    def later(self, vm: Vm, seconds: float, step: Callable[[], None]) -> None:
        self._clock.after(seconds, lambda: step() if self._cloud.vms.get(vm.name) is vm else None)


def _is_out_of_service(node: Json) -> bool:
    return any(each["key"] == OUT_OF_SERVICE for each in node["spec"].get("taints", ()))


def _asks_for_maintenance(node: Json) -> bool:
    return labels_of(node).get(PERFORM) == "true"
