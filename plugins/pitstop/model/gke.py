"""What GKE calls things: labels, annotations, taints and conditions."""

SCHEDULED_TIME = "cloud.google.com/scheduled-maintenance-time"
PERFORM_MAINTENANCE = "cloud.google.com/perform-maintenance"
ACTIVE_MAINTENANCE = "cloud.google.com/active-node-maintenance"
UPCOMING_MAINTENANCE = "node.gke.io/upcoming-maintenance"
ACCELERATOR = "cloud.google.com/gke-accelerator"
HOSTNAME = "kubernetes.io/hostname"
NODE_POOL = "cloud.google.com/gke-nodepool"
SUB_BLOCK_ID = "cloud.google.com/gce-topology-subblock"
MACHINE_TYPE = "node.kubernetes.io/instance-type"
GPU = "nvidia.com/gpu"
BLOCK_ID = "cloud.google.com/gce-topology-block"
INSTANCE_ID = "container.googleapis.com/instance_id"
TPU_ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
TPU_TOPOLOGY = "cloud.google.com/gke-tpu-topology"
DYNAMIC_SLICE = "cloud.google.com/gke-tpu-slice"
TOPOLOGY_MODE = "cloud.google.com/gke-accelerator-topology-mode"
TPU = "google.com/tpu"
PARTITION_SIZE = "cloud.google.com/gke-gpu-partition-size"
SHARED_CLIENTS = "cloud.google.com/gke-max-shared-clients-per-gpu"
NO_DEVICE_PLUGIN = "gke-no-default-nvidia-gpu-device-plugin"
# Nodes with one of these are lent for one run. GKE takes them back once they are empty.
LENT_LABELS = ("cloud.google.com/gke-flex-start", "cloud.google.com/gke-queued")
DRA_LABELS = ("nvidia.com/gpu.present", "cloud.google.com/gke-nvidia-gpu-dra-driver")
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
OPPORTUNISTIC_DISABLE = "cloud.google.com/opportunistic-disable"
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
XID_EVENT = "XIDError"
LARGE_TRAINING = "recommended-to-run-large-training-workload"  # a label's name, under whichever prefix

FAULT_BEHAVIORS = ("PERFORMANCE", "SDC", "XID", "unspecified")

# While a node carries one of these, GKE is taking it down or has been asked to.
DISRUPTION_LABELS = frozenset({PERFORM_MAINTENANCE, ACTIVE_MAINTENANCE, PERFORM_REBOOT, FAULT_BEHAVIOR})
DISRUPTION_TAINTS = frozenset(
    {
        "cloud.google.com/impending-node-termination",
        "cloud.google.com/maintenance-window-started",
        REPORT_FAILED,
    }
)


# Kubernetes mirrors a node's cordon and its readiness in these.
STATE_TAINTS = frozenset(
    f"node.kubernetes.io/{each}" for each in ("unschedulable", "not-ready", "unreachable")
)


def is_system_namespace(name: str) -> bool:
    return name in {"kube-system", "gmp-system", "gke-gmp-system"} or name.startswith("gke-managed-")
