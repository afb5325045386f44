"""Gives the real Kueue a scenario's queues, in place of the stand-in."""

from pitstop_sandbox.cluster.kube import Json, Kube
from pitstop_sandbox.cluster.real_kueue import API, GROUP, VERSION
from pitstop_sandbox.errors import SandboxError
from pitstop_sandbox.scenario import Scenario, Workload
from pitstop_sandbox.simulator.nodes import HOSTNAME
from pitstop_sandbox.simulator.queues import FLAVOR, SUB_BLOCK, cluster_queue


class RealKueue:
    def __init__(self, kube: Kube, scenario: Scenario) -> None:
        if scenario.kueue_version != VERSION:
            raise SandboxError(f"With KUEUE_ASSETS the sandbox serves only {VERSION}")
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
        if workload.kind != "Job":
            raise SandboxError(f"With KUEUE_ASSETS only a Job can have a queue, and {workload.name} is none")
        local = f"namespaces/{workload.namespace}/localqueues"
        self._ensure(local, "LocalQueue", workload.queue or "", spec={"clusterQueue": workload.queue})
        name = f"priority-{workload.priority}"
        self._ensure("workloadpriorityclasses", "WorkloadPriorityClass", name, value=workload.priority)

    def enqueue(self, job: Json, workload: Workload, template: Json) -> None:
        """Kueue sees the job by itself."""

    def reconcile(self) -> None:
        """Kueue runs by itself."""

    def _ensure(self, collection: str, kind: str, name: str, **fields: object) -> None:
        if not self._kube.get(f"{API}/{collection}/{name}"):
            typed = {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind}
            self._kube.create(f"{API}/{collection}", typed | {"metadata": {"name": name}, **fields})
