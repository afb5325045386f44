"""What GKE calls things: labels, annotations, taints and conditions."""

import re
from functools import lru_cache

SCHEDULED_TIME = "cloud.google.com/scheduled-maintenance-time"
PERFORM_MAINTENANCE = "cloud.google.com/perform-maintenance"
ACTIVE_MAINTENANCE = "cloud.google.com/active-node-maintenance"
UPCOMING_MAINTENANCE = "node.gke.io/upcoming-maintenance"
ACCELERATOR = "cloud.google.com/gke-accelerator"
NODE_POOL = "cloud.google.com/gke-nodepool"
SUB_BLOCK_ID = "cloud.google.com/gce-topology-subblock"
MACHINE_TYPE = "node.kubernetes.io/instance-type"
GPU = "nvidia.com/gpu"
BLOCK_ID = "cloud.google.com/gce-topology-block"
INSTANCE_ID = "container.googleapis.com/instance_id"
TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
PARTITION_SIZE = "cloud.google.com/gke-gpu-partition-size"
SHARED_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
NO_DEVICE_PLUGIN = "gke-no-default-nvidia-gpu-device-plugin"
DRA_LABELS = ("nvidia.com/gpu.present", "cloud.google.com/gke-nvidia-gpu-dra-driver")
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SCALING_DOWN = "ToBeDeletedByClusterAutoscaler"
AUTOPILOT_NODE_PREFIX = "gk3-"
PERFORM_REBOOT = "cloud.google.com/perform-reboot"
REBOOT_BOOT_ID = "node.gke.io/reboot-boot-id"
FAULT_BEHAVIOR = "cloud.google.com/fault-behavior"
FAULT_DESCRIPTION = "cloud.google.com/fault-description"
REPORT_STATUS = "cloud.google.com/report-and-replace-status"
# Google's guide has named both.
REPORT_OPERATIONS = (
    "node.gke.io/report-and-replace-operation",
    "cloud.google.com/report-and-replace-operation",
)
REPORT_FAILED = "cloud.google.com/report-and-replace-failed"
XID_CONDITION = "XidCriticalError"

FAULT_BEHAVIORS = ("PERFORMANCE", "SDC", "XID", "unspecified")
REPORTABLE_MACHINE_TYPES = (
    "a4x-maxgpu-4g-metal",
    "a4x-highgpu-4g",
    "a4-highgpu-8g",
    "a3-ultragpu-8g",
    "a3-megagpu-8g",
    "a3-highgpu-8g",
)
LIVE_MIGRATING_MACHINE_TYPES = frozenset({"a4-highgpu-8g", "a3-ultragpu-8g"})

# While a node carries one of these, GKE is taking it down or has been asked to.
DISRUPTION_LABELS = frozenset({PERFORM_MAINTENANCE, ACTIVE_MAINTENANCE, PERFORM_REBOOT, FAULT_BEHAVIOR})
DISRUPTION_TAINTS = frozenset(
    {
        "cloud.google.com/impending-node-termination",
        "cloud.google.com/maintenance-window-started",
        REPORT_FAILED,
    }
)

# A4X, A4X Max and A5X, whose NVLink domain goes down as one.
NVLINK_MACHINE_PREFIXES = ("a4x-", "a5x-")
NVLINK_ACCELERATORS = frozenset({"nvidia-gb200", "nvidia-gb300", "nvidia-vr200"})


def is_system_namespace(name: str) -> bool:
    return name in {"kube-system", "gmp-system", "gke-gmp-system"} or name.startswith("gke-managed-")


def is_tpu(machine_type: str) -> bool:
    return re.match(r"ct\d|tpu\d", machine_type) is not None


@lru_cache
def gpus_of(machine_type: str) -> int:
    """The GPU count that a name such as `a4-highgpu-8g` promises, or 0 if it names none."""
    found = re.search(r"gpu-(\d+)g\b", machine_type)
    return int(found[1]) if found else 0
