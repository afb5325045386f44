"""The families of machine with accelerators. Each is one row, and nothing else knows a family by name."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from pitstop.model import gke


class ReservationMode(StrEnum):
    ALL_CAPACITY = "ALL_CAPACITY"
    MANAGED = "HIGHLY_AVAILABLE_CAPACITY"


@dataclass(frozen=True)
class MachineFamily:
    name: str
    pattern: str  # a regular expression for the start of its machine types
    accelerator: str | None = None  # the value of GKE's accelerator label, if that alone gives it away
    resource: str = gke.GPU  # under which nodes offer its accelerators, and pods ask for them
    count: int | None = None  # on each node. By default, what a name such as `a4-highgpu-8g` says.
    sub_block: bool = False  # a sub-block fails as one, so its maintenance starts by a call and not by label
    reportable: tuple[str, ...] = ()  # those of its machine types whose hosts Google lets one report
    live_migrates: bool = False  # to a spare host, after a report
    reservation_mode: ReservationMode = ReservationMode.MANAGED  # the usual one
    unsupported: bool = False  # Pitstop leaves its nodes alone, and says so


_WHOLE_RACK = ReservationMode.ALL_CAPACITY
TPU = MachineFamily("TPU", r"ct\d|tpu\d", resource="google.com/tpu", unsupported=True)
# The first row that matches counts.
FAMILIES = (
    MachineFamily("A5X", "a5x-", "nvidia-vr200", sub_block=True, reservation_mode=_WHOLE_RACK),
    MachineFamily(
        "A4X Max",
        "a4x-maxgpu-",
        "nvidia-gb300",
        sub_block=True,
        reportable=("a4x-maxgpu-4g-metal",),
        reservation_mode=_WHOLE_RACK,
    ),
    MachineFamily(
        "A4X",
        "a4x-",
        "nvidia-gb200",
        sub_block=True,
        reportable=("a4x-highgpu-4g",),
        reservation_mode=_WHOLE_RACK,
    ),
    MachineFamily("A4", "a4-", reportable=("a4-highgpu-8g",), live_migrates=True),
    MachineFamily("A3 Ultra", "a3-ultragpu-", reportable=("a3-ultragpu-8g",), live_migrates=True),
    MachineFamily("A3 Mega", "a3-megagpu-", reportable=("a3-megagpu-8g",)),
    MachineFamily("A3 High", "a3-highgpu-", reportable=("a3-highgpu-8g",)),
    TPU,
)
OTHER = MachineFamily("Any other", "")

REPORTABLE_MACHINE_TYPES = tuple(name for family in FAMILIES for name in family.reportable)
RESOURCES = tuple(dict.fromkeys(family.resource for family in (OTHER, *FAMILIES) if not family.unsupported))


@lru_cache
def family_of(machine_type: str, accelerator: str | None = None) -> MachineFamily:
    by_label = (each for each in FAMILIES if accelerator and each.accelerator == accelerator)
    by_type = (each for each in FAMILIES if re.match(each.pattern, machine_type))
    return next(by_label, None) or next(by_type, OTHER)


@lru_cache
def accelerators_of(machine_type: str) -> int:
    """How many a node of this type should have; 0 if neither its family nor its name says."""
    named = re.search(r"gpu-(\d+)g\b", machine_type)
    return family_of(machine_type).count or (int(named[1]) if named else 0)
