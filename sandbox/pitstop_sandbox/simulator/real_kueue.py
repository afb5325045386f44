"""Gives the real Kueue a scenario's queues, in place of the stand-in."""

from pitstop_sandbox.cluster.kube import CUSTOM, Json, Kube
from pitstop_sandbox.cluster.objects import name_of
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.scenario import Scenario, Workload
from pitstop_sandbox.simulator.nodes import HOSTNAME
from pitstop_sandbox.simulator.queues import FLAVOR, SUB_BLOCK, cluster_queue

GROUP, VERSION = CUSTOM["Workload"]
API = f"/apis/{GROUP}/{VERSION}"
_PLURALS = ("workloads", "localqueues", "clusterqueues", "resourceflavors", "topologies")


class RealKueue:
    def __init__(self, kube: Kube, scenario: Scenario) -> None:
        if scenario.kueue_version != VERSION:
            raise SandboxError(f"With the real Kueue the sandbox serves only {VERSION}")
        self._kube = kube
        flavor = {}
        if scenario.topology_aware:
            levels = [{"nodeLabel": SUB_BLOCK}, {"nodeLabel": HOSTNAME}]
            self._ensure("topologies", "Topology", "sub-blocks", spec={"levels": levels})
            flavor = {"topologyName": "sub-blocks", "nodeLabels": {"cloud.google.com/gke-nodepool": "gpu"}}
        self._ensure("resourceflavors", "ResourceFlavor", FLAVOR, spec=flavor)
        for name, queue in scenario.queues.items():
            kube.create(f"{API}/clusterqueues", cluster_queue(name, queue, VERSION))

    def prepare(self, workload: Workload) -> None:
        if workload.kind not in ("Job", "JobSet"):
            raise SandboxError(f"The real Kueue is set up for no {workload.kind}, such as {workload.name}")
        local = f"namespaces/{workload.namespace}/localqueues"
        self._ensure(local, "LocalQueue", workload.queue or "", spec={"clusterQueue": workload.queue})
        name = f"priority-{workload.priority}"
        self._ensure("workloadpriorityclasses", "WorkloadPriorityClass", name, value=workload.priority)

    def enqueue(self, job: Json, workload: Workload, template: Json) -> None:
        """Kueue sees the job by itself."""

    def reconcile(self) -> None:
        """Kueue runs by itself."""

    def clear(self) -> bool:
        """Deletes all that a scenario gave Kueue. Returns whether there was anything."""
        found = [(plural, item) for plural in _PLURALS for item in self._kube.list(f"{API}/{plural}")]
        for plural, item in found:
            space = f"/namespaces/{item['metadata']['namespace']}" if "namespace" in item["metadata"] else ""
            self._kube.delete(f"{API}{space}/{plural}/{name_of(item)}")
        return bool(found)

    def _ensure(self, collection: str, kind: str, name: str, **fields: object) -> None:
        if not self._kube.get(f"{API}/{collection}/{name}"):
            typed = {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind}
            self._kube.create(f"{API}/{collection}", typed | {"metadata": {"name": name}, **fields})
