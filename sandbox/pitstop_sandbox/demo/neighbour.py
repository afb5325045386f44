"""A researcher who submits a job at the very moment that Pitstop stops another in the same queue."""

from pitstop_sandbox.api.traffic import Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.demo.readback import running_pods
from pitstop_sandbox.sandbox import Sandbox


class Neighbour:
    def __init__(self, box: Sandbox, job: Json) -> None:
        self._box = box
        self._job = job
        self.ran_during_the_stop = False
        box.intercept(lambda request: _sets_active(request) is False, after=self._submit)
        box.intercept(lambda request: _sets_active(request) is True, before=self._look)

    def _submit(self, _: Request) -> None:
        self._box.add_workload(self._job | {"waits": True})

    def _look(self, _: Request) -> None:
        self.ran_during_the_stop = all(running_pods(self._box, [self._job["name"]]).values())


def _sets_active(request: Request) -> object:
    is_patch = request.method == "PATCH" and "/workloads/" in request.path
    return request.body.get("spec", {}).get("active") if is_patch else None
