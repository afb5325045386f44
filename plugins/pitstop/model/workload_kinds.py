"""The kinds of workload that Pitstop can stop, and how. A cluster file can declare more."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

KUEUE_WORKLOAD = "Workload.kueue.x-k8s.io"
CLUSTER_QUEUE = "ClusterQueue.kueue.x-k8s.io"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
LEADER_WORKER_SET = "LeaderWorkerSet.leaderworkerset.x-k8s.io"
GROUP_LABELS = ("leaderworkerset.sigs.k8s.io/name", "leaderworkerset.sigs.k8s.io/group-index")
RAY_JOB = "RayJob.ray.io"
RAY_CLUSTER = "RayCluster.ray.io"


class Stop(Enum):
    SUSPEND = auto()  # as a whole
    EVICT = auto()  # pod by pod
    GROUP = auto()  # by evicting all the pods of one group together, a group at a time


@dataclass(frozen=True)
class Switch:
    """The field that suspends an object."""

    path: tuple[str, ...] = ("spec", "suspend")
    stopped: bool | str = True
    running: bool | str = False

    def is_stopped(self, raw: Mapping[str, Any]) -> bool:
        value: Any = raw
        for key in self.path:
            value = value.get(key) if isinstance(value, dict) else None
        return value not in (None, self.running)

    def patch(self, *, stop: bool) -> dict[str, Any]:
        value: Any = self.stopped if stop else self.running
        for key in reversed(self.path):
            value = {key: value}
        return dict(value)


Kinds = Mapping[str, Switch | Stop]

KNOWN: Kinds = {
    "Job": Switch(),
    "JobSet.jobset.x-k8s.io": Switch(),
    "TrainJob.trainer.kubeflow.org": Switch(),
    "PyTorchJob.kubeflow.org": Switch(("spec", "runPolicy", "suspend")),
    RAY_JOB: Switch(),
    RAY_CLUSTER: Switch(),
    LEADER_WORKER_SET: Stop.GROUP,
    "Deployment": Stop.EVICT,
    "ReplicaSet": Stop.EVICT,
    "StatefulSet": Stop.EVICT,
    # Kueue undoes a direct suspension, so a job that it manages is suspended through these.
    KUEUE_WORKLOAD: Switch(("spec", "active"), stopped=False, running=True),
    CLUSTER_QUEUE: Switch(("spec", "stopPolicy"), stopped="Hold", running="None"),
}
