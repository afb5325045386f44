"""Kueue in small: BestEffortFIFO admission against a quota of GPUs. It undoes a direct suspension."""

from collections import Counter

from pitstop_sandbox.cluster.kube import Json, Kube, collection, path_of, typed
from pitstop_sandbox.cluster.objects import (
    is_finished,
    is_stopped,
    labels_of,
    name_of,
    owner_of,
    suspending,
    uid_of,
)
from pitstop_sandbox.scenario import Scenario
from pitstop_sandbox.simulator.manifests import QUEUE_LABEL, WORKLOAD_LABEL
from pitstop_sandbox.simulator.ml_operators import owned_by
from pitstop_sandbox.simulator.nodes import GPU


class Kueue:
    """A job's LocalQueue is taken to have the name of its ClusterQueue."""

    def __init__(self, kube: Kube, scenario: Scenario) -> None:
        self._kube = kube
        self._quotas = scenario.queues
        self._version = scenario.kueue_version
        self._order: list[str] = []
        for name in self._quotas:
            kube.create(
                self._path("ClusterQueue"),
                typed("ClusterQueue", self._version)
                | {"metadata": {"name": name}, "spec": {"stopPolicy": "None"}},
            )

    def enqueue(self, job: Json, pods: int, template: Json) -> None:
        """What Kueue does on seeing a new job."""
        labels = {"kueue.x-k8s.io/job-uid": uid_of(job), WORKLOAD_LABEL: name_of(job)}
        metadata = {
            "name": f"{job['kind'].lower()}-{name_of(job)}",
            "labels": labels,
            "ownerReferences": owned_by(job),
        }
        spec = {
            "active": True,
            "queueName": labels_of(job)[QUEUE_LABEL],
            "podSets": [{"count": pods, "template": template}],
        }
        path = self._path("Workload", job["metadata"]["namespace"])
        self._order.append(
            uid_of(
                self._kube.create(
                    path, typed("Workload", self._version) | {"metadata": metadata, "spec": spec}
                )
            )
        )

    def reconcile(self) -> None:
        if not self._quotas:
            return
        held = {name_of(each) for each in self._kube.list(self._path("ClusterQueue")) if is_stopped(each)}
        known = [each for each in self._kube.list(self._path("Workload")) if uid_of(each) in self._order]
        used: Counter[str] = Counter()
        for workload in known:
            used[workload["spec"]["queueName"]] += _gpus(workload) * _is_admitted(workload)
        for workload in sorted(known, key=lambda each: self._order.index(uid_of(each))):
            queue, active = workload["spec"]["queueName"], not is_stopped(workload)
            self._set_running(workload, active and _is_admitted(workload))
            if _is_admitted(workload) and not active and not self._has_pods(workload):
                self._admit(workload, None)
            elif (
                active
                and not _is_admitted(workload)
                and queue not in held
                and used[queue] + _gpus(workload) <= self._quotas[queue]
            ):
                used[queue] += _gpus(workload)
                self._admit(workload, {"clusterQueue": queue})

    def _set_running(self, workload: Json, running: bool) -> None:
        owner = owner_of(workload)
        job = self._kube.get(
            f"{collection(owner['kind'], workload['metadata']['namespace'])}/{owner['name']}"
        )
        if job and is_stopped(job) == running:
            self._kube.patch(path_of(owner["kind"], job), suspending(owner["kind"], not running))

    def _has_pods(self, workload: Json) -> bool:
        name = labels_of(workload)[WORKLOAD_LABEL]
        return any(
            labels_of(pod).get(WORKLOAD_LABEL) == name and not is_finished(pod) for pod in self._kube.pods()
        )

    def _admit(self, workload: Json, admission: Json | None) -> None:
        path = f"{self._path('Workload', workload['metadata']['namespace'])}/{name_of(workload)}"
        self._kube.patch(path, {"status": {"admission": admission}})

    def _path(self, kind: str, namespace: str | None = None) -> str:
        return collection(kind, namespace, self._version)


def _is_admitted(workload: Json) -> bool:
    return bool(workload.get("status", {}).get("admission"))


def _gpus(workload: Json) -> int:
    (pods,) = workload["spec"]["podSets"]
    return int(pods["count"]) * int(
        pods["template"]["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0)
    )
