"""How each class of fault shows on a GKE node. The trace does not say, so this table is model-labelled."""

from dataclasses import dataclass
from enum import Enum, auto

from benchmarks.fault_replay import delays


class Way(Enum):
    DEVICE_PLUGIN = auto()  # an Xid in the node's status
    LOG_LINE = auto()  # an Xid in its serial log
    MONITOR = auto()  # a node condition
    SILENCE = auto()  # NotReady, with the VM running
    HOST_ERROR = auto()  # NotReady, with the VM in repair


@dataclass(frozen=True)
class Sign:
    way: Way
    xid: int = 0
    condition: str = ""

    @property
    def down(self) -> bool:
        return self.way in {Way.SILENCE, Way.HOST_ERROR}

    def time_to_cordon(self, not_ready_grace: float) -> float:
        return {
            Way.DEVICE_PLUGIN: delays.CONDITION_TO_CORDON,
            Way.MONITOR: delays.CONDITION_TO_CORDON,
            Way.LOG_LINE: delays.LOG_LINE_TO_CORDON,
            Way.SILENCE: delays.SILENCE_TO_NOT_READY + not_ready_grace,
            Way.HOST_ERROR: delays.SILENCE_TO_NOT_READY + delays.LOG_LINE_TO_CORDON,
        }[self.way]

    def __str__(self) -> str:
        return self.way.name.lower().replace("_", " ") + (
            "" if self.down else f": {self.xid or self.condition}"
        )


# The cluster file's `faults.conditions`. A reboot may retrain a link inside the server, but mends no cable.
CONDITIONS = {"GpuUnfit": "reboot", "NicUnfit": "reboot", "DiskUnfit": "reboot", "LinkDown": "report"}

# By the trace's `Desc`. A fault that is not listed is invisible.
_TABLE = {
    Sign(Way.DEVICE_PLUGIN, xid=48): ["GPU DBE(Double Bit ECC) > Threshold"],
    Sign(Way.LOG_LINE, xid=79): ["GPU Lost", "GPU device not found", "GPU device unknow error"],
    Sign(Way.LOG_LINE, xid=74): ["GPU xid Error"],
    Sign(Way.LOG_LINE, xid=119): ["nvidia-smi Timeout"],
    Sign(Way.MONITOR, condition="GpuUnfit"): [
        "GPU PCI link width low",
        "GPU P2P Bandwidth Low",
        "GPU Temperature High",
        "GPU SBE(Single Bit ECC) > Threshold",
    ],
    Sign(Way.MONITOR, condition="NicUnfit"): [
        "NIC Lost",
        "NIC Link Speed low",
        "NIC PCI link Width low",
        "Rnic Gid Error",
    ],
    Sign(Way.MONITOR, condition="DiskUnfit"): ["FS Readonly", "FS: Multiple Disk FS Error"],
    Sign(Way.MONITOR, condition="LinkDown"): ["Link Down"],
    Sign(Way.SILENCE): ["Kernel Panic", "Kubelet Date Absent"],
    Sign(Way.HOST_ERROR): [
        "Power Supply Failure detected",
        "Speed Critical (Sensor)",
        "Motherboard Failed",
        "Machine Check Exception ( Uncorrectable )",
        "RiserCard Fault",
        "Server down",
    ],
}
SIGNS = {description: sign for sign, descriptions in _TABLE.items() for description in descriptions}
