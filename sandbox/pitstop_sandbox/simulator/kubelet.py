"""Stands in for every kubelet: starts bound pods, and ends deleted ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from pitstop_sandbox.cluster.kube import Json, Kube, KubeError, path_of
from pitstop_sandbox.cluster.objects import annotations_of, is_finished, is_terminating, uid_of
from pitstop_sandbox.simulator.clock import Clock, timestamp
from pitstop_sandbox.simulator.cloud import Cloud

# Pod annotations that describe the program which the pod pretends to run.
STOPS_IN = "sandbox.test/stops-in"
FINISHES = "sandbox.test/finishes"


@contextmanager
def _unless_overtaken() -> Iterator[None]:
    """The pod is gone, has changed, or is another of the same name. The watch brings that news."""
    try:
        yield
    except KubeError as error:
        if error.status not in (404, 409, 422):
            raise


class Kubelet:
    def __init__(self, kube: Kube, cloud: Cloud, clock: Clock) -> None:
        self._kube = kube
        self._cloud = cloud
        self._clock = clock

    def on_pod(self, pod: Json) -> None:
        if not self._is_reachable(pod):
            return
        if is_terminating(pod):
            needs = float(annotations_of(pod).get(STOPS_IN, 0))
            granted = pod["metadata"].get("deletionGracePeriodSeconds", 0)
            self._clock.after(0 if is_finished(pod) else min(needs, granted), lambda: self._finish(pod))
        elif pod["status"]["phase"] == "Pending":
            phase = "Succeeded" if FINISHES in annotations_of(pod) else "Running"
            unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            self._set_phase(pod, phase, unchanged, startTime=timestamp())
        elif pod["status"]["phase"] == "Running" and "dcgmi" in pod["spec"]["containers"][0].get(
            "command", ()
        ):
            vm = self._cloud.vm(pod["spec"]["nodeName"])
            verdict = "Failed" if vm.fault else "Succeeded"
            same = {"uid": uid_of(pod)}
            self._clock.after(vm.spec.timing.health_check, lambda: self._set_phase(pod, verdict, same))

    def resume(self, node: str) -> None:
        """Deal with what happened while the node was not ready."""
        for pod in self._kube.pods(node):
            self.on_pod(pod)

    def kill(self, pod: Json) -> None:
        self._set_phase(pod, "Failed", {"uid": uid_of(pod)}, reason="Terminated")

    def remove(self, pod: Json) -> None:
        if pod["metadata"].get("finalizers") and not is_finished(pod):
            self.kill(pod)
        with _unless_overtaken():
            self._kube.delete(path_of("Pod", pod), gracePeriodSeconds=0, preconditions={"uid": uid_of(pod)})

    def _finish(self, pod: Json) -> None:
        if self._is_reachable(pod):
            self.remove(pod)

    def _is_reachable(self, pod: Json) -> bool:
        vm = self._cloud.vms.get(pod["spec"].get("nodeName"))
        return vm is not None and vm.ready

    def _set_phase(self, pod: Json, phase: str, precondition: Json, **more: str) -> None:
        ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": timestamp()}
        status = {"phase": phase, "conditions": [{"type": "PodScheduled", "status": "True"}, ready], **more}
        with _unless_overtaken():
            self._kube.patch(f"{path_of('Pod', pod)}/status", {"metadata": precondition, "status": status})
