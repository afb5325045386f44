"""Keeps Node objects in step with their VMs, as the kubelet and the node controller would."""

from collections.abc import Mapping, Sequence

from pitstop_sandbox.cluster.kube import NODES, Json, Kube, KubeError
from pitstop_sandbox.cluster.objects import annotations_of, is_cordoned, labels_of, uid_of
from pitstop_sandbox.simulator import dra
from pitstop_sandbox.simulator.clock import timestamp
from pitstop_sandbox.simulator.cloud import Cloud, Vm

GPU = "nvidia.com/gpu"
TPU = "google.com/tpu"
HOSTNAME = "kubernetes.io/hostname"
UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
_NOT_READY = "node.kubernetes.io/not-ready"
_UNREACHABLE = "node.kubernetes.io/unreachable"
NOT_READY_TAINTS = (_NOT_READY, _UNREACHABLE)
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def taint(key: str, effect: str = "NoSchedule") -> Json:
    return {"key": key, "effect": effect}


class Nodes:
    def __init__(self, kube: Kube, cloud: Cloud) -> None:
        self._kube = kube
        self._cloud = cloud

    def register(self, vm: Vm) -> None:
        spec: Json = {"providerID": f"gce://{self._cloud.project}/{self._cloud.zone}/{vm.name}"}
        if vm.machine.accelerated:
            spec["taints"] = [{**taint(TPU if vm.machine.tpus else GPU), "value": "present"}]
        if not vm.ready:
            spec["taints"] = [*spec.get("taints", []), taint(_NOT_READY)]
        annotations = {"container.googleapis.com/instance_id": str(vm.id)}
        metadata = {"name": vm.name, "labels": self._labels(vm), "annotations": annotations}
        vm.node_uid = uid_of(
            self._kube.create(NODES, {"metadata": metadata, "spec": spec, "status": _status(vm)})
        )
        self._cloud.vms[vm.name] = vm
        self._cloud.log_boot(vm, vm.started_at)
        if vm.spec.dra:
            dra.publish(self._kube, vm)

    def report_status(self, vm: Vm) -> None:
        try:
            self._kube.patch(f"{NODES}/{vm.name}/status", {"status": _status(vm)})
        except KubeError as error:
            if error.status != 404:
                raise
        if vm.spec.dra:
            dra.publish(self._kube, vm)
        unhealthy = _NOT_READY if vm.status == "RUNNING" else _UNREACHABLE
        taints = [] if vm.ready else [taint(unhealthy), taint(unhealthy, "NoExecute")]
        self.edit(vm, add=taints, drop=NOT_READY_TAINTS)

    def mirror_cordon(self, vm: Vm, node: Json) -> None:
        """Kubernetes gives a cordoned node a taint as well."""
        if is_cordoned(node) != any(each["key"] == UNSCHEDULABLE for each in node["spec"].get("taints", [])):
            self.edit(vm)

    def edit(
        self,
        vm: Vm,
        labels: Mapping[str, str | None] | None = None,
        add: Sequence[Json] = (),
        drop: Sequence[str] = (),
        annotations: Mapping[str, str | None] | None = None,
    ) -> None:
        """Change labels and taints without losing another writer's change."""
        replaced = {UNSCHEDULABLE, *drop, *(each["key"] for each in add)}
        while node := self._kube.get(f"{NODES}/{vm.name}"):
            taints = [each for each in node["spec"].get("taints", []) if each["key"] not in replaced]
            taints += [*add, taint(UNSCHEDULABLE)] if is_cordoned(node) else add
            if _has_all(node, taints, labels or {}, annotations or {}):
                return
            metadata = {
                "resourceVersion": node["metadata"]["resourceVersion"],
                "labels": dict(labels or {}),
                "annotations": dict(annotations or {}),
            }
            try:
                self._kube.patch_node(vm.name, {"metadata": metadata, "spec": {"taints": taints}})
            except KubeError as error:
                if error.status not in (404, 409):
                    raise
            else:
                return

    def _labels(self, vm: Vm) -> dict[str, str]:
        gke = {
            "gke-nodepool": vm.spec.pool,
            "gke-provisioning": "standard",
            "machine-family": vm.spec.machine.split("-")[0],
        }
        if vm.machine.tpus:
            gke |= {"gke-tpu-accelerator": vm.machine.accelerator, "gke-tpu-topology": vm.spec.tpu_topology}
        if vm.machine.gpus:
            gke |= {"gke-gpu": "true", "gke-accelerator": vm.machine.accelerator}
        if vm.machine.accelerated:
            gke |= {
                "reservation-name": vm.spec.reservation or "",
                "reservation-affinity": "specific",
                **{f"gce-topology-{level}": value for level, value in vm.topology.items()},
            }
        return {
            HOSTNAME: vm.name,
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": vm.spec.machine,
            "topology.kubernetes.io/region": self._cloud.region,
            "topology.kubernetes.io/zone": self._cloud.zone,
            **{f"cloud.google.com/{key}": value for key, value in gke.items()},
            **(dra.LABELS if vm.spec.dra else {}),
            **vm.spec.labels,
        }


def _has_all(
    node: Json, taints: list[Json], labels: Mapping[str, str | None], annotations: Mapping[str, str | None]
) -> bool:
    return (
        taints == node["spec"].get("taints", [])
        and all(labels_of(node).get(key) == value for key, value in labels.items())
        and all(annotations_of(node).get(key) == value for key, value in annotations.items())
    )


def _status(vm: Vm) -> Json:
    resources = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    if vm.machine.accelerated:
        resources |= {"cpu": "224", "memory": "2Ti"}
    if vm.machine.tpus:
        resources[TPU] = str(vm.machine.tpus)
    if vm.machine.gpus and not vm.spec.dra:
        resources[GPU] = str(vm.machine.gpus)
    if vm.ready:
        state, reason = "True", "KubeletReady"
    elif vm.status == "RUNNING":
        state, reason = "False", "KubeletNotReady"
    else:
        state, reason = "Unknown", "NodeStatusUnknown"
    times = {"lastHeartbeatTime": timestamp(), "lastTransitionTime": timestamp(vm.ready_since)}
    others = [{"type": kind, "status": "True", **fields} for kind, fields in vm.conditions.items()]
    working = {name: str(vm.machine.accelerators - vm.lost_gpus) for name in (GPU, TPU) if name in resources}
    return {
        "capacity": resources,
        "allocatable": resources | working,
        "conditions": [{"type": "Ready", "status": state, "reason": reason, **times}, *others],
        "nodeInfo": {"bootID": vm.boot_id, "kubeletVersion": f"v{vm.spec.version}"},
    }
