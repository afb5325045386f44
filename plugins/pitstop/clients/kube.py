"""The Kubernetes objects that Pitstop reads and changes."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pitstop.clients import objects
from pitstop.clients.errors import Conflict, NotFound, retrying
from pitstop.clients.kube_api import KubeApi
from pitstop.clients.objects import Json
from pitstop.core.marks import PAUSED_LABEL
from pitstop.core.nodes import Node
from pitstop.core.workloads import Controller, DisruptionBudget, Pod, Ref

_NODES = "/api/v1/nodes"
_CONTROLLERS = {
    "Job": ("/apis/batch/v1", "jobs"),
    "ReplicaSet": ("/apis/apps/v1", "replicasets"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
}
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
CONFLICT_ATTEMPTS = 20


class Kube:
    def __init__(self, api: KubeApi) -> None:
        self.api = api

    def nodes(self) -> list[Node]:
        return self.api.collect(_NODES, objects.node)

    def node(self, name: str) -> Node | None:
        raw = self.api.get(f"{_NODES}/{name}")
        return objects.node(raw) if raw else None

    def pods(self, namespace: str | None = None, *, node: str | None = None) -> list[Pod]:
        fields = f"{_UNFINISHED},spec.nodeName={node}" if node else _UNFINISHED
        return self.api.collect(_path("/api/v1", namespace, "pods"), objects.pod, fieldSelector=fields)

    def controllers(self, kind: str, namespace: str | None = None, **query: str) -> list[Controller]:
        """Empty for a kind that Pitstop does not read."""
        if kind not in _CONTROLLERS:
            return []
        group, plural = _CONTROLLERS[kind]
        return self.api.collect(
            _path(group, namespace, plural), partial(objects.controller, kind=kind), **query
        )

    def controller(self, ref: Ref) -> Controller | None:
        raw = self.api.get(_controller_path(ref))
        return objects.controller(raw, ref.kind) if raw else None

    def paused_jobs(self) -> list[Controller]:
        return self.controllers("Job", labelSelector=PAUSED_LABEL)

    def disruption_budgets(self, namespace: str | None = None) -> list[DisruptionBudget]:
        path = _path("/apis/policy/v1", namespace, "poddisruptionbudgets")
        return self.api.collect(path, objects.disruption_budget)

    def change_node(self, name: str, change: Callable[[Node], Json | None]) -> Node | None:
        """Patch the node with what `change` makes of a fresh read, losing nobody else's write.

        Returns the node as it then is, or None if it is gone.
        """

        def attempt() -> Node | None:
            node = self.node(name)
            if node is None or (patch := change(node)) is None:
                return node
            try:
                return objects.node(self.api.patch(f"{_NODES}/{name}", node.resource_version, patch))
            except NotFound:
                return None

        return retrying(Conflict, CONFLICT_ATTEMPTS)(attempt)

    def change_controller(self, ref: Ref, change: Callable[[Controller], Json | None]) -> bool:
        """As `change_node`, for a workload. Returns whether it was patched."""

        def attempt() -> bool:
            controller = self.controller(ref)
            if controller is None or (patch := change(controller)) is None:
                return False
            try:
                self.api.patch(_controller_path(ref), controller.resource_version, patch)
            except NotFound:
                return False
            return True

        return retrying(Conflict, CONFLICT_ATTEMPTS)(attempt)

    def evict(self, pod: Pod) -> None:
        """Ask for this very pod to go, with its own grace period. Raises EvictionDenied."""
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        with suppress(NotFound, Conflict):  # it has gone, and another may have taken its name
            self.api.call("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", body)


def _path(group: str, namespace: str | None, plural: str) -> str:
    return f"{group}/namespaces/{namespace}/{plural}" if namespace else f"{group}/{plural}"


def _controller_path(ref: Ref) -> str:
    group, plural = _CONTROLLERS[ref.kind]
    return f"{_path(group, ref.namespace, plural)}/{ref.name}"
