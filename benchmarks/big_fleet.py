"""The objects and VMs of a large cluster. Every node has maintenance pending, and most are busy."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

Json = dict[str, Any]
ZONE = "us-central1-a"
JOB_WIDTH = 4
PODS_PER_NODE = 4  # one of a Job on most nodes; the rest are DaemonSets'


def deadlines(size: int) -> list[datetime]:
    chance, now = random.Random(1), datetime.now(UTC).replace(microsecond=0)
    return [now + timedelta(hours=chance.randint(24, 90 * 24)) for _ in range(size)]


def node(number: int, deadline: datetime) -> Json:
    """About 6.5 kB as stored, like GKE's."""
    name, resources = (
        f"gpu-{number:05}",
        {"cpu": "224", "memory": "2Ti", "pods": "110", "nvidia.com/gpu": "8"},
    )
    labels = {f"cloud.google.com/label-{n}": f"value-of-{n}" for n in range(20)} | {
        "node.kubernetes.io/instance-type": "a4-highgpu-8g",
        "cloud.google.com/gke-nodepool": f"pool-{number // 1000}",
        "cloud.google.com/scheduled-maintenance-time": f"{deadline.timestamp():.0f}",
    }
    kinds = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "KernelDeadlock"]
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [
            {
                "type": kind,
                "status": str(kind == "Ready"),
                "reason": "Kubelet",
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            }
            for kind in kinds
        ],
        "nodeInfo": {"bootID": name, "kubeletVersion": "v1.35.6-gke.1300000"},
        "images": [
            {"names": [f"images.test/image-{n}@sha256:{n:064}"], "sizeBytes": 10**9} for n in range(20)
        ],
    }
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": f"gce://sandbox-project/{ZONE}/{name}"},
        "status": status,
    }


def vm(number: int, deadline: datetime) -> Json:
    upcoming = {
        "canReschedule": True,
        "maintenanceStatus": "PENDING",
        "windowStartTime": deadline.isoformat(),
    }
    return {
        "id": str(number),
        "name": f"gpu-{number:05}",
        "status": "RUNNING",
        "lastStartTimestamp": "2026-01-01T00:00:00.000-08:00",
        "scheduling": {"provisioningModel": "RESERVATION_BOUND"},
        "resourceStatus": {
            "upcomingMaintenance": upcoming,
            "physicalHostTopology": {"host": f"{number:032}"},
        },
    }


def is_busy(number: int) -> bool:
    return number // JOB_WIDTH % 10 != 0


def jobs(size: int) -> Iterator[Json]:
    for number in filter(is_busy, range(0, size, JOB_WIDTH)):
        template = {"spec": _pod_spec(gpus=8)}
        yield {
            "metadata": {"name": f"job-{number // JOB_WIDTH}", "namespace": "ml"},
            "spec": {"parallelism": JOB_WIDTH, "template": template},
        }


def disruption_budgets(size: int) -> Iterator[Json]:
    """One for each Job, which lets it be suspended."""
    for job in jobs(size):
        yield {
            "metadata": job["metadata"],
            "spec": {"selector": {"matchLabels": {"app": job["metadata"]["name"]}}, "minAvailable": 0},
            "status": {"disruptionsAllowed": JOB_WIDTH},
        }


def pods(size: int) -> Iterator[Json]:
    for number in range(size):
        for slot in range(PODS_PER_NODE):
            works = slot == 0 and is_busy(number)
            owner = (
                {"apiVersion": "batch/v1", "kind": "Job", "name": f"job-{number // JOB_WIDTH}"}
                if works
                else {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": f"agent-{slot}"}
            )
            metadata = {
                "name": f"pod-{number}-{slot}",
                "namespace": "ml",
                "labels": {"app": owner["name"]},
                "ownerReferences": [owner | {"uid": "0", "controller": True}],
            }
            yield {"metadata": metadata, "spec": _pod_spec(gpus=8 * works) | {"nodeName": f"gpu-{number:05}"}}


def _pod_spec(gpus: int) -> Json:
    env = [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(10)]
    container = {
        "name": "main",
        "image": "images.test/main",
        "env": env,
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    return {"restartPolicy": "Never", "containers": [container]}
