"""Nodes, the VMs under them, and their maintenance events."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from pitstop.model import gke
from pitstop.model.annotations import (
    DUE_TAINT,
    EXEMPTION,
    OPTED_OUT,
    OUT_OF_SERVICE,
    RESERVED_TAINT,
    STANDBY_TAINT,
    Cleared,
    Cordon,
    NodeHold,
    Postponement,
    Quarantine,
    Receipt,
)
from pitstop.model.machine_families import OTHER_TPU, MachineFamily, accelerators_of, family_of, hosts_in
from pitstop.model.reasons import Code, Reason
from pitstop.model.text import json_time

TERMINATION_NOTICE = timedelta(hours=1)  # what Compute Engine gives a GPU VM once its event has begun

Pools = Mapping[str, Literal["gpu", "tpu"]]  # by name


@dataclass(frozen=True, slots=True)
class MaintenanceEvent:
    """One host maintenance event. `start` is when Compute Engine may begin it unasked."""

    start: datetime
    latest_start: datetime | None = None
    ongoing: bool = False
    can_reschedule: bool = True
    repair: bool = False  # Google booked it because of a failure


class VmName(NamedTuple):
    project: str
    zone: str
    name: str


@dataclass(frozen=True, slots=True)
class Vm:
    status: str
    started_at: datetime | None = None
    event: MaintenanceEvent | None = None
    sub_block: str | None = None  # the reservation sub-block's resource name
    host: str | None = None
    id: str = ""
    stopped_at: datetime | None = None
    provisioning: str = ""
    reservation: str | None = None  # its resource name, under the project that owns it
    grouped: bool = False  # the reservation schedules its hosts' maintenance together
    topology: tuple[str, str] = ("", "")  # the IDs of its block and sub-block, which are not their names
    serial_logging: bool | None = None  # None if Compute Engine does not say

    @property
    def uses_reservation(self) -> bool:
        return self.status not in {"TERMINATED", "STOPPED", "SUSPENDED"}

    @property
    def down(self) -> bool:
        """Whether nothing can be running on it. In the states between, something may."""
        return self.status == "REPAIRING" or not self.uses_reservation


class Condition(NamedTuple):
    """A node condition whose status is True."""

    type: str
    message: str
    since: str


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str = ""
    resource_version: str = ""
    boot_id: str = ""
    version: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # the few annotations that matter
    taint_specs: tuple[Mapping[str, str], ...] = ()
    ready: bool = True
    ready_since: datetime | None = None
    not_ready_since: datetime | None = None
    created_at: datetime | None = None  # read only for a node that is NotReady
    conditions: tuple[Condition, ...] = ()
    xids: tuple[int, ...] = ()  # that the device plugin has seen in this boot
    cordoned: bool = False
    cordoned_by_other: bool = False  # another field manager owns the cordon
    exempted_by_other: bool = False  # likewise an exemption from scale-down that was Pitstop's
    gpu_capacity: int = 0
    gpus: int = 0  # allocatable. Both count whole GPUs, however those are shared; or TPU chips.
    units_per_gpu: int = 1  # of `nvidia.com/gpu`
    gpus_counted: bool = True  # false if its ResourceSlices were not read, so that `gpus` is taken on trust
    uses_dra: bool = False
    vm_name: VmName | None = None
    vm: Vm | None = None  # None where Compute Engine was not asked, or does not know the VM
    labelled_event: MaintenanceEvent | None = None
    cordon: Cordon | None = None
    receipt: Receipt | None = None
    quarantine: Quarantine | None = None
    hold: NodeHold | None = None
    postponement: Postponement | None = None
    defect: Reason | None = None  # why this node's data cannot be trusted
    # These two take more than the node itself to tell. Every reading of a whole cluster has them.
    fault: str | None = None  # what it shows, and nothing has proved to be over
    foreign_taint: str | None = None  # with which somebody keeps work off it

    @property
    def event(self) -> MaintenanceEvent | None:
        """Compute Engine's word beats the label, which can linger for hours after the reboot."""
        return self.vm.event if self.vm else self.labelled_event

    def falls_due(self, now: datetime) -> datetime | None:
        """When Compute Engine may shut it down for maintenance; None if it will not, or has already."""
        event, vm = self.event, self.vm
        if event is None or not self.ready or self.reported or (vm and vm.status != "RUNNING"):
            return None
        receipt = self.receipt if self.receipt and self.receipt.event_start == event.start else None
        if vm is None:  # there is only the label, which lingers
            restarted = self.ready_since is not None and self.ready_since > event.start
            return None if receipt or restarted or now > event.start + TERMINATION_NOTICE else event.start
        if event.ongoing:  # which begins well before the shutdown, and lingers for hours after it
            restarted = vm.started_at is None or vm.started_at >= event.start
            return None if restarted or (receipt and receipt.verified) else min(now, event.start)
        return event.start

    def falls_due_within(self, span: timedelta, now: datetime) -> bool:
        return (due := self.falls_due(now)) is not None and due - now <= span

    @property
    def held(self) -> bool:
        """Whether Pitstop keeps work off it, which would make the autoscaler take it for unneeded."""
        return bool(
            self.cordon or self.quarantined or self.taints & {RESERVED_TAINT, DUE_TAINT, STANDBY_TAINT}
        )

    @property
    def exemptions(self) -> dict[str, dict[str, str | None]]:
        """The metadata that keeps the autoscaler and opportunistic maintenance off it while it is held.

        Once it is not, the metadata that undoes Pitstop's own.
        """
        patch = {
            "annotations": self._exemption(
                self.annotations, gke.SCALE_DOWN_DISABLED, EXEMPTION, taken_over=self.exempted_by_other
            ),
            "labels": self._exemption(self.labels, gke.OPPORTUNISTIC_DISABLE, OPTED_OUT),
        }
        return {place: changes for place, changes in patch.items() if changes}

    def _exemption(
        self, present: Mapping[str, str], key: str, ours: str, *, taken_over: bool = False
    ) -> dict[str, str | None]:
        """The key `ours` shows that Pitstop set `key`, and holds the value that was there before."""
        if self.held and present.get(key) != "true" and ours not in present:
            return {key: "true", ours: present.get(key, "")}
        if self.held or ours not in present:
            return {}
        if present.get(key) == "true" and not taken_over:
            return {ours: None, key: present[ours] or None}
        return {ours: None}

    @property
    def is_lent(self) -> bool:
        """Whether it came by flex-start or queued provisioning, and goes back when its work stops."""
        by_label = any(self.labels.get(key) == "true" for key in gke.LENT_LABELS)
        return by_label or (self.vm is not None and self.vm.provisioning == "FLEX_START")

    @property
    def taints(self) -> set[str]:
        return {taint["key"] for taint in self.taint_specs}

    def taints_without(self, *keys: str) -> tuple[Mapping[str, str], ...]:
        return tuple(taint for taint in self.taint_specs if taint["key"] not in keys)

    @property
    def reported(self) -> bool:
        return gke.FAULT_BEHAVIOR in self.labels

    @property
    def in_repair(self) -> bool:
        """Its host was reported, and is away for days."""
        return self.reported and self.vm is not None and self.vm.status != "RUNNING"

    @property
    def machine_type(self) -> str:
        return self.labels.get(gke.MACHINE_TYPE, "")

    @property
    def family(self) -> MachineFamily:
        tpu = self.labels.get(gke.TPU_ACCELERATOR)
        found = family_of(self.machine_type, tpu or self.labels.get(gke.ACCELERATOR))
        return OTHER_TPU if tpu and not found.is_tpu else found

    @property
    def is_tpu(self) -> bool:
        return self.family.is_tpu

    @property
    def slice_size(self) -> int:
        """The hosts of its TPU slice. It is 0 where its labels do not tell, as for a GPU node."""
        topology = self.labels.get(gke.TPU_TOPOLOGY)
        return hosts_in(topology, self.expected_gpus) if topology else 0

    @property
    def slice(self) -> str | None:
        """A multi-host slice is its node pool, and has that pool's name."""
        return self.pool if self.slice_size > 1 else None

    @property
    def pools(self) -> Pools:
        return {self.pool: "tpu" if self.is_tpu else "gpu"}

    @property
    def pool(self) -> str:
        return self.labels.get(gke.NODE_POOL, "")

    @property
    def expected_gpus(self) -> int:
        return max(self.gpu_capacity, accelerators_of(self.machine_type))

    @property
    def has_gpus(self) -> bool:
        return self.has_accelerators and not self.is_tpu

    @property
    def unsupported(self) -> Reason | None:
        """Why Pitstop cannot manage this kind of node."""
        if self.name.startswith(gke.AUTOPILOT_NODE_PREFIX):
            return Code.UNSUPPORTED.because("it is an Autopilot node, which only GKE may service")
        family = self.family
        if family.unsupported:
            return Code.UNSUPPORTED.because(f"Pitstop does not know its TPU, {self.machine_type}")
        if family.is_tpu and (
            gke.DYNAMIC_SLICE in self.labels or self.labels.get(gke.TOPOLOGY_MODE) == "PROVISION_ONLY"
        ):
            return Code.UNSUPPORTED.because("its TPUs are sliced dynamically, which Pitstop cannot follow")
        if family.is_tpu and not (self.slice_size and self.pool):
            return Code.UNSUPPORTED.because("its labels do not say which hosts its TPU slice has")
        return None

    @property
    def has_accelerators(self) -> bool:
        return (
            self.gpu_capacity > 0 or gke.ACCELERATOR in self.labels or self.expected_gpus > 0 or self.is_tpu
        )

    @property
    def vm_id(self) -> str | None:
        """By which Cloud Logging knows it."""
        annotated = self.annotations.get(gke.INSTANCE_ID, "")
        return self.vm.id if self.vm else annotated if annotated.isdecimal() else None

    @property
    def quarantined(self) -> bool:
        """If our cordon has become somebody else's, the quarantine was lifted in between."""
        annotation = self.quarantine
        return (
            annotation is not None
            and self.cordoned
            and not (annotation.our_cordon and self.cordoned_by_other)
        )

    @property
    def awaits_triage(self) -> bool:
        """Whether the watch has quarantined it, and no claim has taken that over."""
        return (
            self.quarantined and self.quarantine is not None and self.quarantine.claim == Quarantine.BY_WATCH
        )

    @property
    def tainted_out_of_service(self) -> bool:
        """By Pitstop."""
        return any(OUT_OF_SERVICE.items() <= taint.items() for taint in self.taint_specs)

    @property
    def disruption(self) -> str | None:
        """The label, taint or annotation which shows that GKE is at work on this node."""
        found = (gke.DISRUPTION_LABELS & self.labels.keys()) | (gke.DISRUPTION_TAINTS & self.taints)
        return min(found | ({gke.REBOOT_BOOT_ID} & self.annotations.keys()), default=None)

    @property
    def unhealthy_reason(self) -> str | None:
        """Why the node is not fit for work, leaving cordons aside."""
        return self.down_reason or (self.fault and f"it shows {self.fault}")

    @property
    def down_reason(self) -> str | None:
        """Why some of it is not running, or is about to stop."""
        if self.vm and self.vm.status != "RUNNING":
            return f"its VM is {self.vm.status}"
        if not self.ready:
            return "it is not Ready"
        if self.gpus < self.expected_gpus:
            return f"it has {self.gpus} of {self.expected_gpus} {self.family.unit}"
        if self.disruption:
            return f"it carries {self.disruption}"
        return None

    @property
    def out(self) -> bool:
        """Out of service, for whatever reason."""
        kept_from_work = self.cordoned or self.foreign_taint or DUE_TAINT in self.taints
        return bool(kept_from_work or self.unhealthy_reason)

    @property
    def cleared(self) -> Cleared:
        """In its present boot."""
        receipt, nothing = self.receipt, Cleared(boot_id=self.boot_id)
        if receipt and receipt.cleared:
            return receipt.cleared if receipt.cleared.boot_id == self.boot_id else nothing
        if receipt is None or not receipt.verified:
            return nothing
        # Release 0.2.0 stored only that the node was verified, which covers a condition from before that.
        since = [each.since for each in self.conditions if each.type == gke.XID_CONDITION]
        is_older = since and "" < since[0] <= json_time(receipt.at.replace(microsecond=0))
        return Cleared(boot_id=self.boot_id, until=receipt.at, xids=self.xids if is_older else ())

    @property
    def reserved_for(self) -> str | None:
        return self.taint_value(RESERVED_TAINT)

    def taint_value(self, key: str) -> str | None:
        return next((each.get("value", "") for each in self.taint_specs if each["key"] == key), None)

    def claimed_by(self, claim: str) -> bool:
        return self.cordon is not None and self.cordon.claim == claim

    def cordoned_by(self, claim: str) -> bool:
        return self.cordoned and self.claimed_by(claim)


def pools_of(nodes: Iterable[Node]) -> Pools:
    return {pool: kind for node in nodes for pool, kind in node.pools.items()}
