"""What Google Cloud knows: VMs with their events and reservations, and the cluster with its pools."""

import copy
import hashlib
import json
import re
import secrets
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.machines import Machine, machine
from pitstop_sandbox.scenario import Fault, NodeSpec, PoolSpec, Reservation, Scenario, Workload
from pitstop_sandbox.simulator import policy_rules

BLOCK = "gpu-reservation-block-0001"
WINDOW_SECONDS = 4 * 3600


def hex_id(name: str) -> str:
    """Topology labels hold opaque ids, from which a resource's name cannot be read."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def new_boot_id() -> str:
    return str(uuid.uuid4())


def at_least(version: str | None, *firsts: tuple[int, int, int, int]) -> bool:
    """Whether a version has a feature that came to each of several minors in a build of its own."""
    have = tuple(map(int, re.findall(r"\d+", version or "")))
    return have >= next((first for first in firsts if first[:2] == have[:2]), max(firsts))


@dataclass
class Operation:
    target: str
    verb: str
    done: bool = True
    error: str | None = None


@dataclass
class ClusterOperation:
    name: str
    kind: str
    pool: str | None
    started: str
    done: bool = False
    error: str | None = None
    cancelled: bool = False
    replaces_nodes: bool = True  # a change of a pool's settings looks the same from outside


@dataclass(eq=False)
class Event:
    starts_at: float
    can_reschedule: bool = True
    type: str = "SCHEDULED"
    ongoing: bool = False


@dataclass(eq=False)
class Vm:
    spec: NodeSpec
    id: int = field(default_factory=lambda: secrets.randbits(62))
    boot_id: str = field(default_factory=new_boot_id)
    started_at: float = field(default_factory=lambda: time.time() - 86400)
    stopped_at: float | None = None
    ready_since: float = field(default_factory=lambda: time.time() - 86400)
    status: str = "RUNNING"
    node_uid: str = ""
    ready: bool = True
    lost_gpus: int = 0
    pods_get_ready: bool = True
    in_maintenance: bool = False
    event: Event | None = None
    # Unlike `event` this outlasts the maintenance, which tells a late second trigger from a new one.
    events_booked: int = 0
    moves: int = 0
    fault: Fault | None = None
    conditions: dict[str, dict[str, str]] = field(default_factory=dict)
    busy_with: str | None = None  # a reboot, a reset or a report
    resets: int = 0
    reports: int = 0
    report_failed: bool = False
    starts: int = 0
    gpu_driver: str = ""  # if it is no longer the one with which its pool began
    upgraded: bool = False  # an upgrade made it

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def machine(self) -> Machine:
        return machine(self.spec.machine)

    @property
    def topology(self) -> dict[str, str]:
        return {
            "block": hex_id(BLOCK),
            "subblock": hex_id(self.spec.sub_block or f"sub-block of {self.name}"),
            "host": hex_id(f"host {self.moves} of {self.name}"),
        }


class Cloud:
    def __init__(self, name: str, project: str, location: str) -> None:
        self.name = name
        self.project = project
        self.location = location
        self.region = "-".join(location.split("-")[:2])
        self.zone = f"{location}-a" if location == self.region else location
        self.reset(Scenario())

    def reset(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.page_size = 500
        self.workloads: dict[tuple[str, str], Workload] = {}  # all that were started, by namespace and name
        self.hung: set[str] = set()  # the UIDs of pods that look well, and make no progress
        self.vms: dict[str, Vm] = {}
        self.deleted_vms: list[Vm] = []  # their reservations and sub-blocks remain
        self.maintained: set[str] = set()
        self.unused_maintained: Counter[str | None] = Counter()  # calls for unused hosts, by reservation
        self.operations: dict[str, Operation] = {}
        self.serial_log: list[tuple[float, int, str]] = []
        self.host_errors: list[tuple[float, int]] = []
        self.reported: list[dict[str, str | None]] = []
        self.operation_by_request_id: dict[str, str] = {}
        self.cluster_operations: list[ClusterOperation] = []
        self.policy = copy.deepcopy(scenario.policy)
        self.pool_versions = {node.pool: node.version or scenario.version for node in scenario.each_node()}
        self.versions_before: dict[str, str] = {}
        self.gpu_drivers = {pool: str(self.pool(pool).gpu_driver) for pool in self.pool_versions}
        self.excluded_pools = {pool for pool in self.pool_versions if self.pool(pool).excluded}
        self.notifications = [(time.time(), each) for each in scenario.notifications]
        self.offered = list(
            dict.fromkeys([*scenario.offered, scenario.version, *self.pool_versions.values()])
        )
        today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        self.end_of_support = today + timedelta(days=scenario.support_days)

    @property
    def policy_version(self) -> str:
        return hex_id(json.dumps(self.policy, sort_keys=True))[:8]

    def shown_policy(self) -> dict[str, Any]:
        """As the API returns it, with the end times that GKE fills in."""
        policy = copy.deepcopy(self.policy)
        for each in filter(policy_rules.tracks_support, policy_rules.exclusions_of(policy).values()):
            each["endTime"] = f"{self.end_of_support:%FT%TZ}"
        return policy | {"resourceVersion": self.policy_version}

    def pool(self, name: str) -> PoolSpec:
        return self.scenario.pools.get(name, PoolSpec())

    def in_pool(self, name: str) -> list[Vm]:
        return [vm for vm in self.vms.values() if vm.spec.pool == name]

    def slice_of(self, vm: Vm) -> list[Vm]:
        """The VMs that go down with this one, itself among them."""
        return self.in_pool(vm.spec.pool) if vm.spec.slice_size > 1 else [vm]

    def takes_label(self, vm: Vm) -> bool:
        """Whether `perform-maintenance` starts anything."""
        if not vm.machine.tpus:
            return True
        grouped = self.reservation(vm).scheduling == "GROUPED"
        return not grouped and (vm.machine.starts_alone or vm.spec.slice_size > 1)

    def upgrades_of(self, pool: str) -> list[ClusterOperation]:
        return [each for each in self.cluster_operations if each.pool == pool and each.replaces_nodes]

    def etag(self, pool: str) -> str:
        return hex_id(f"{pool} {sum(each.pool == pool for each in self.cluster_operations)}")

    @property
    def visible_vms(self) -> dict[str, Vm]:
        """Autopilot's are hidden from the Compute Engine API."""
        return {name: vm for name, vm in self.vms.items() if not self.pool(vm.spec.pool).autopilot}

    def log(self, vm: Vm, text: str, at: float | None = None) -> None:
        """One line on the serial port. Cloud Logging keeps it with C's escapes."""
        if vm.spec.serial_log in ("on", "unstated"):
            self.serial_log.append(
                (at or time.time(), vm.id, f"{text}\r\n".encode("unicode_escape").decode())
            )

    def log_boot(self, vm: Vm, at: float | None = None) -> None:
        self.log(vm, "[    0.000000] Linux version 6.12.55+ (builder@sandbox.test) #1 SMP", at)

    def vm(self, name: str) -> Vm:
        if name not in self.vms:
            raise SandboxError(f"The sandbox has no node {name}")
        return self.vms[name]

    def vm_of(self, node_name: str, node_uid: str) -> Vm | None:
        """The VM behind this very Node, and not behind a later one of the same name."""
        vm = self.vms.get(node_name)
        return vm if vm and vm.node_uid == node_uid else None

    def reservation(self, vm: Vm) -> Reservation:
        """With its defaults filled in: this project's, in the mode of the VM's machine family."""
        given = self.scenario.reservations.get(vm.spec.reservation or "", Reservation())
        all_capacity_tpu = vm.machine.tpus and given.mode == "ALL_CAPACITY"
        scheduling = "GROUPED" if vm.machine.shares_nvlink_domain or all_capacity_tpu else "INDEPENDENT"
        usual = "ALL_CAPACITY" if vm.machine.shares_nvlink_domain else "HIGHLY_AVAILABLE_CAPACITY"
        return given.model_copy(
            update={
                "mode": given.mode or usual,
                "project": given.project or self.project,
                "scheduling": given.scheduling or scheduling,
            }
        )

    def reservation_path(self, vm: Vm) -> str:
        return f"projects/{self.reservation(vm).project}/zones/{self.zone}/reservations/{vm.spec.reservation}"

    def new_operation(self, operation: Operation) -> str:
        name = f"operation-{uuid.uuid4()}"
        self.operations[name] = operation
        return name

    def members(self, sub_block: str) -> list[Vm]:
        return [vm for vm in self.vms.values() if vm.spec.sub_block == sub_block]

    def foreign_vms(self, sub_block: str) -> int:
        spec = self.scenario.sub_blocks.get(sub_block)
        return spec.foreign_vms if spec else 0
