"""What Compute Engine knows: VMs, their maintenance events, and the reservation they are in."""

import hashlib
import secrets
import time
import uuid
from dataclasses import dataclass, field

from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.machines import Machine, machine
from pitstop_sandbox.scenario import NodeSpec, Scenario

RESERVATION = "gpu-reservation"
BLOCK = "gpu-reservation-block-0001"
WINDOW_SECONDS = 4 * 3600


def hex_id(name: str) -> str:
    """Topology labels hold opaque ids, from which a resource's name cannot be read."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def new_boot_id() -> str:
    return str(uuid.uuid4())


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
    status: str = "RUNNING"
    node_uid: str = ""
    ready: bool = True
    lost_gpus: int = 0
    in_maintenance: bool = False
    event: Event | None = None
    # Unlike `event` this outlasts the maintenance, which tells a late second trigger from a new one.
    events_booked: int = 0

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
            "host": hex_id(f"host of {self.name}"),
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
        self.vms: dict[str, Vm] = {}
        self.maintained: set[str] = set()
        self.operations: dict[str, str] = {}
        self.operation_by_request_id: dict[str, str] = {}

    def vm(self, name: str) -> Vm:
        if name not in self.vms:
            raise SandboxError(f"The sandbox has no node {name}")
        return self.vms[name]

    def vm_of(self, node_name: str, node_uid: str) -> Vm | None:
        """The VM behind this very Node, and not behind a later one of the same name."""
        vm = self.vms.get(node_name)
        return vm if vm and vm.node_uid == node_uid else None

    def members(self, sub_block: str) -> list[Vm]:
        return [vm for vm in self.vms.values() if vm.spec.sub_block == sub_block]

    def foreign_vms(self, sub_block: str) -> int:
        spec = self.scenario.sub_blocks.get(sub_block)
        return spec.foreign_vms if spec else 0
