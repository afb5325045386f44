"""The Kubernetes objects for a scenario's workloads."""

from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.cluster.objects import MIRROR
from pitstop_sandbox.scenario import Workload
from pitstop_sandbox.simulator.cloud import Vm
from pitstop_sandbox.simulator.kubelet import FINISHES, STOPS_IN
from pitstop_sandbox.simulator.nodes import GPU, HOSTNAME

WORKLOAD_LABEL = "app.kubernetes.io/name"


def gpus_per_pod(workload: Workload, vms: list[Vm]) -> int:
    if workload.kind in ("DaemonSet", "MirrorPod"):
        return 0
    return min(vm.machine.gpus for vm in vms) if workload.gpus is None else workload.gpus


def manifests(workload: Workload, vms: list[Vm]) -> list[Json]:
    """One controller, or one pod for each node."""
    if workload.kind.endswith("Pod"):
        names = [workload.name] if len(vms) == 1 else [f"{workload.name}-{i}" for i in range(len(vms))]
        return [_bare_pod(workload, name, vm) for name, vm in zip(names, vms, strict=True)]
    template = _template(workload, vms)
    spec: Json = {"template": template}
    if workload.kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        spec |= {"completionMode": "Indexed", "completions": len(vms), "parallelism": len(vms)}
        spec["backoffLimit"] = 0
    else:
        spec["selector"] = _selector(workload)
    if workload.kind in ("Deployment", "StatefulSet"):
        spec["replicas"] = len(vms)
    if workload.kind == "StatefulSet":
        spec |= {"serviceName": workload.name, "podManagementPolicy": "Parallel"}
    metadata = {"name": workload.name, "labels": _labels(workload), "annotations": workload.annotations}
    return [{"kind": workload.kind, "metadata": metadata, "spec": spec}]


def disruption_budget(workload: Workload) -> Json:
    spec: Json = {"selector": _selector(workload)}
    spec.update((workload.pdb or {}).items())
    return {"metadata": {"name": workload.name}, "spec": spec}


def _labels(workload: Workload) -> dict[str, str]:
    return {**workload.labels, WORKLOAD_LABEL: workload.name}


def _selector(workload: Workload) -> Json:
    return {"matchLabels": {WORKLOAD_LABEL: workload.name}}


def _bare_pod(workload: Workload, name: str, vm: Vm) -> Json:
    pod = _template(workload, [vm])
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["name"] = name
    metadata["annotations"] |= workload.annotations
    spec["affinity"].pop("podAntiAffinity", None)
    if workload.kind == "MirrorPod":
        metadata["annotations"][MIRROR] = name
        metadata["ownerReferences"] = [
            {"apiVersion": "v1", "kind": "Node", "name": vm.name, "uid": vm.node_uid, "controller": True}
        ]
    if workload.kind == "FinishedPod":
        metadata["annotations"][FINISHES] = "true"
        spec["restartPolicy"] = "Never"
    if workload.kind != "Pod":
        spec["nodeName"] = vm.name
    return {"kind": "Pod", **pod}


def _template(workload: Workload, vms: list[Vm]) -> Json:
    gpus = gpus_per_pod(workload, vms)
    container: Json = {"name": "main", "image": "sandbox.test/workload"}
    if gpus:
        container["resources"] = {"limits": {GPU: str(gpus)}}
    tolerates_all = workload.force or workload.kind == "DaemonSet"
    spec: Json = {
        "containers": [container],
        "terminationGracePeriodSeconds": workload.grace,
        "tolerations": [{"operator": "Exists"} if tolerates_all else {"key": GPU, "operator": "Exists"}],
        "affinity": {"nodeAffinity": _node_affinity(workload, vms)} if workload.nodes else {},
    }
    if workload.kind != "DaemonSet" and any(not gpus or 2 * gpus <= vm.machine.gpus for vm in vms):
        one_per_node = {"labelSelector": _selector(workload), "topologyKey": HOSTNAME}
        spec["affinity"]["podAntiAffinity"] = {
            "requiredDuringSchedulingIgnoredDuringExecution": [one_per_node]
        }
    if workload.shared_memory:
        spec["volumes"] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
        container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    annotations = {**workload.pod_annotations, STOPS_IN: str(workload.stops_in)}
    return {"metadata": {"labels": _labels(workload), "annotations": annotations}, "spec": spec}


def _node_affinity(workload: Workload, vms: list[Vm]) -> Json:
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [vm.name for vm in vms]}]}
    if workload.pinned or workload.kind == "DaemonSet":
        return {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}
