"""What NVIDIA's DRA driver publishes. The real scheduler allocates from it."""

from pitstop_sandbox.cluster.kube import Json, Kube
from pitstop_sandbox.simulator.cloud import Vm

DRIVER = "gpu.nvidia.com"
API = "/apis/resource.k8s.io/v1"
SLICES = f"{API}/resourceslices"
LABELS = {"gke-no-default-nvidia-gpu-device-plugin": "true", "nvidia.com/gpu.present": "true"}


def publish(kube: Kube, vm: Vm) -> None:
    """The node's one ResourceSlice, without the GPUs that it has lost."""
    devices = [
        {"name": f"gpu-{n}", "attributes": {"type": {"string": "gpu"}}}
        for n in range(vm.machine.gpus - vm.lost_gpus)
    ]
    if kube.get(path := f"{SLICES}/{vm.name}"):
        kube.patch(path, {"spec": {"devices": devices}})
        return
    if not kube.get(f"{API}/deviceclasses/{DRIVER}"):
        selectors = [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]
        kube.create(f"{API}/deviceclasses", {"metadata": {"name": DRIVER}, "spec": {"selectors": selectors}})
    pool = {"name": vm.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": vm.name, "pool": pool, "devices": devices}
    kube.create(SLICES, {"metadata": {"name": vm.name}, "spec": spec})


def template_name(gpus: int) -> str:
    return f"gpus-{gpus}"


def offer_template(kube: Kube, namespace: str, gpus: int) -> None:
    path = f"{API}/namespaces/{namespace}/resourceclaimtemplates"
    request: Json = {"name": "gpus", "exactly": {"deviceClassName": DRIVER, "count": gpus}}
    if not kube.get(f"{path}/{template_name(gpus)}"):
        spec = {"spec": {"devices": {"requests": [request]}}}
        kube.create(path, {"metadata": {"name": template_name(gpus)}, "spec": spec})
