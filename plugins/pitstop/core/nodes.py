"""Nodes, the VMs under them, and their maintenance events."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pitstop.core import gke
from pitstop.core.marks import DUE_TAINT, RESERVED_TAINT, Fence, Quarantine, Receipt


@dataclass(frozen=True, slots=True)
class Event:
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
    event: Event | None = None
    sub_block: str | None = None  # the reservation sub-block's resource name
    host: str | None = None
    id: str = ""
    stopped_at: datetime | None = None
    provisioning: str = ""
    reservation: str | None = None  # its resource name, under the project that owns it

    @property
    def uses_reservation(self) -> bool:
        return self.status not in {"TERMINATED", "STOPPED", "SUSPENDED"}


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
    notes: Mapping[str, str] = field(default_factory=dict)  # GKE's annotations about reboots and reports
    taint_specs: tuple[Mapping[str, str], ...] = ()
    ready: bool = True
    ready_since: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    xids: tuple[int, ...] = ()  # that the device plugin has seen in this boot
    cordoned: bool = False
    cordoned_by_other: bool = False  # another field manager owns the cordon
    gpu_capacity: int = 0
    gpus: int = 0  # allocatable
    vm_name: VmName | None = None
    vm: Vm | None = None  # None where Compute Engine was not asked, or does not know the VM
    labelled_event: Event | None = None
    fence: Fence | None = None
    receipt: Receipt | None = None
    quarantine: Quarantine | None = None
    defect: str | None = None  # why this node's data cannot be trusted

    @property
    def event(self) -> Event | None:
        """Compute Engine's word beats the label, which can linger for hours after the reboot."""
        return self.vm.event if self.vm else self.labelled_event

    @property
    def taints(self) -> set[str]:
        return {taint["key"] for taint in self.taint_specs}

    def taints_but(self, *keys: str) -> tuple[Mapping[str, str], ...]:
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
    def pool(self) -> str:
        return self.labels.get(gke.NODE_POOL, "")

    @property
    def expected_gpus(self) -> int:
        return max(self.gpu_capacity, gke.gpus_of(self.machine_type))

    @property
    def has_gpus(self) -> bool:
        return self.expected_gpus > 0 or gke.ACCELERATOR in self.labels

    @property
    def quarantined(self) -> bool:
        return self.quarantine is not None and self.cordoned

    @property
    def disruption(self) -> str | None:
        """The label, taint or annotation which shows that GKE is at work on this node."""
        found = (gke.DISRUPTION_LABELS & self.labels.keys()) | (gke.DISRUPTION_TAINTS & self.taints)
        return min(found | ({gke.REBOOT_BOOT_ID} & self.notes.keys()), default=None)

    @property
    def ailment(self) -> str | None:
        """Why the node is not fit for work, leaving cordons aside."""
        if self.vm and self.vm.status != "RUNNING":
            return f"its VM is {self.vm.status}"
        if not self.ready:
            return "it is not Ready"
        if self.gpus < self.expected_gpus:
            return f"it has {self.gpus} of {self.expected_gpus} GPUs"
        if self.disruption:
            return f"it carries {self.disruption}"
        return None

    @property
    def out(self) -> bool:
        """Out of service, for whatever reason."""
        return self.cordoned or self.ailment is not None or DUE_TAINT in self.taints

    @property
    def reserved_for(self) -> str | None:
        return next(
            (each.get("value", "") for each in self.taint_specs if each["key"] == RESERVED_TAINT), None
        )

    def marked_by(self, claim: str) -> bool:
        return self.fence is not None and self.fence.claim == claim

    def fenced_by(self, claim: str) -> bool:
        return self.cordoned and self.marked_by(claim)
