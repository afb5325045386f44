"""GKE's operations on a cluster: changes of policy, and upgrades of the control plane and of pools."""

import copy
import re
import time
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from pitstop_sandbox.cluster.kube import Json, Kube, KubeError, collection, path_of
from pitstop_sandbox.cluster.objects import is_live_workload, is_terminating, name_of, owner_of, selects
from pitstop_sandbox.simulator import policy_rules
from pitstop_sandbox.simulator.clock import Clock
from pitstop_sandbox.simulator.cloud import Cloud, ClusterOperation, Vm
from pitstop_sandbox.simulator.faults import Faults
from pitstop_sandbox.simulator.gke import Gke


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def replicas_under_budget(kube: Kube, node: str) -> list[Json]:
    """The pods that GKE's own drain takes without harm: replicas, which a PodDisruptionBudget paces."""
    return [
        pod
        for pod in filter(is_live_workload, kube.pods(node))
        if owner_of(pod).get("kind") in ("ReplicaSet", "StatefulSet")
        and any(
            selects(budget["spec"].get("selector"), pod)
            for budget in kube.list(collection("PodDisruptionBudget", pod["metadata"]["namespace"]))
        )
    ]


class Upgrades:
    """Callers hold the clock's lock."""

    def __init__(self, kube: Kube, cloud: Cloud, clock: Clock, gke: Gke, faults: Faults) -> None:
        self._kube = kube
        self._cloud = cloud
        self._clock = clock
        self._gke = gke
        self._faults = faults

    def occupy(
        self, kind: str, seconds: float, finish: Callable[[], None] = lambda: None
    ) -> ClusterOperation:
        operation = self._begin(kind, None)

        def end() -> None:
            finish()
            operation.done = True

        self._clock.after(seconds, end)
        return operation

    def set_policy(self, policy: Json) -> ClusterOperation:
        cloud = self._cloud
        self._require_idle()
        if policy.get("resourceVersion", cloud.policy_version) != cloud.policy_version:
            raise Refusal("The maintenance policy's resourceVersion does not match the cluster's")
        has_channel = cloud.scenario.channel != "UNSPECIFIED"
        if reason := policy_rules.objection(
            policy, cloud.shown_policy(), has_channel, cloud.end_of_support, datetime.now(UTC)
        ):
            raise Refusal(reason)
        stored = {key: copy.deepcopy(value) for key, value in policy.items() if key != "resourceVersion"}
        for each in filter(policy_rules.tracks_support, policy_rules.exclusions_of(stored).values()):
            each.pop("endTime", None)
        return self.occupy(
            "UPDATE_CLUSTER", cloud.scenario.timing.operation, lambda: setattr(cloud, "policy", stored)
        )

    def upgrade_control_plane(self, version: str) -> ClusterOperation:
        cloud, have = self._cloud, numbers(self._cloud.scenario.version)
        self._require_idle()
        if version not in cloud.offered or numbers(version)[1] - have[1] not in (0, 1):
            raise Refusal(f"The control plane cannot go from {cloud.scenario.version} to {version}")
        if any(numbers(version)[1] - numbers(each)[1] > 2 for each in cloud.pool_versions.values()):
            raise Refusal("A node pool would be more than two minor versions behind")

        def finish() -> None:
            cloud.scenario = cloud.scenario.model_copy(update={"version": version})

        return self.occupy("UPGRADE_MASTER", cloud.scenario.timing.operation, finish)

    def upgrade_pool(self, pool: str, version: str, etag: str) -> ClusterOperation:
        cloud = self._cloud
        self._require_idle()
        ceiling = numbers(cloud.scenario.emulated_version or cloud.scenario.version)
        if version not in cloud.offered or numbers(version)[: len(ceiling)] > ceiling:
            raise Refusal(f"Node version {version} is unsupported, or newer than the control plane")
        self._require_etag(pool, etag)
        if version != cloud.pool_versions[pool]:
            cloud.versions_before[pool] = cloud.pool_versions[pool]
        return self._roll(pool, version)

    def change_driver(self, pool: str, driver: str, etag: str) -> ClusterOperation:
        """Every node is recreated, by the pool's upgrade strategy."""
        self._require_idle()
        self._require_etag(pool, etag)
        self._cloud.gpu_drivers[pool] = driver
        return self._roll(pool, self._cloud.pool_versions[pool])

    def exclude_pool(self, pool: str, on: bool, etag: str) -> ClusterOperation:
        cloud = self._cloud
        self._require_idle()
        self._require_etag(pool, etag)
        if on and (cloud.scenario.channel == "UNSPECIFIED" or cloud.pool(pool).autopilot):
            raise Refusal("A node pool exclusion needs a Standard pool in a release channel")
        change = cloud.excluded_pools.add if on else cloud.excluded_pools.discard
        operation = self.occupy("UPGRADE_NODES", cloud.scenario.timing.operation, lambda: change(pool))
        operation.pool, operation.replaces_nodes = pool, False
        return operation

    def roll_back(self, pool: str) -> ClusterOperation:
        self._require_idle()
        earlier = self._cloud.upgrades_of(pool)
        failed = earlier and earlier[-1].error
        return self._roll(
            pool, self._cloud.versions_before[pool] if failed else self._cloud.pool_versions[pool]
        )

    def cancel(self, operation: ClusterOperation) -> None:
        """No further node begins. One that has begun is still drained, by force if need be, and recreated.

        See cloud.google.com/kubernetes-engine/docs/concepts/node-pool-upgrade-strategies.
        """
        if operation.kind != "UPGRADE_NODES":
            raise Refusal("Only node upgrade operations can be cancelled.")
        if operation.done or operation.cancelled:
            raise Refusal(f"Operation {operation.name} is not running.")
        operation.cancelled = True

    def _roll(self, pool: str, version: str) -> ClusterOperation:
        cloud, spec, timing = self._cloud, self._cloud.pool(pool), self._cloud.scenario.timing
        first = not cloud.upgrades_of(pool)
        operation = self._begin("UPGRADE_NODES", pool)
        cloud.pool_versions[pool] = version
        waiting = [] if spec.strategy == "SHORT_LIVED" else self._outdated(pool)
        size = len(waiting)
        under_way: set[Vm] = set()

        def advance() -> None:
            while waiting and not operation.error and len(under_way) < max(1, spec.max_unavailable):
                if operation.cancelled:
                    operation.error = f"Operation was aborted: {operation.name}."
                elif waiting[0].spec.slice_size > 1:  # in one step, whatever the strategy and budgets
                    while waiting:
                        under_way.add(vm := waiting.pop())
                        replace(vm)
                elif waiting[0].machine.accelerated and (spec.max_surge or spec.strategy != "SURGE"):
                    operation.error = "CONDITION_NOT_MET: the reservation does not have available resources"
                elif first and size - len(waiting) == spec.fails_after:
                    operation.error = "Not all instances are running in the instance group"
                else:
                    under_way.add(vm := waiting.pop(0))
                    patience = timing.forced_drain if spec.pdb_timeout is None else spec.pdb_timeout
                    self._drain(vm, time.monotonic() + patience, partial(replace, vm))
            operation.done = not under_way

        def replace(old: Vm) -> None:
            is_first = first and not any(vm.upgraded for vm in cloud.in_pool(pool))
            new = self._recreate(old, version, spec.renames)
            if is_first and spec.bad_node:
                self._faults.inject(new, spec.bad_node)
            self._clock.after(timing.new_node + timing.operation, lambda: finish(old, new))

        def finish(old: Vm, new: Vm) -> None:
            """GKE's last step for a node is to uncordon it, whoever has cordoned it."""
            if cloud.vms.get(new.name) is new:
                self._kube.patch_node(new.name, {"spec": {"unschedulable": None}})
            under_way.remove(old)
            advance()

        self._clock.after(timing.operation, advance)
        return operation

    def _outdated(self, pool: str) -> list[Vm]:
        cloud, spec = self._cloud, self._cloud.pool(pool)
        wanted = cloud.pool_versions[pool], cloud.gpu_drivers[pool]
        return [
            vm
            for vm in reversed(cloud.in_pool(pool))
            if (vm.spec.version, vm.gpu_driver or spec.gpu_driver) != wanted
            or (spec.pending_change and not vm.upgraded)
        ]

    def _drain(self, vm: Vm, forced_at: float, then: Callable[[], None]) -> None:
        """GKE cordons the node and honours PodDisruptionBudgets, but only for a while."""
        pods = replicas_under_budget(self._kube, vm.name) if vm.ready else []
        if not pods or time.monotonic() >= forced_at:
            if pods:
                self._gke.kill_pods(vm)
            then()
            return
        self._kube.patch_node(vm.name, {"spec": {"unschedulable": True}})
        for pod in (each for each in pods if not is_terminating(each)):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
            try:
                self._kube.create(f"{path_of('Pod', pod)}/eviction", eviction)
            except KubeError as error:
                if error.status not in (404, 429):
                    raise
        self._clock.after(0.1, lambda: self._drain(vm, forced_at, then))

    def _recreate(self, old: Vm, version: str, rename: bool) -> Vm:
        if old.machine.accelerated:  # GKE would evict the rest, which ends a job just as surely
            self._gke.kill_pods(old)
        name = f"{old.name}-{uuid.uuid4().hex[:4]}" if rename else old.name
        new = self._gke.replace(old, old.spec.model_copy(update={"name": name, "version": version}))
        new.gpu_driver, new.upgraded = self._cloud.gpu_drivers[old.spec.pool], True
        return new

    def _require_etag(self, pool: str, etag: str) -> None:
        if etag and etag != self._cloud.etag(pool):
            raise Refusal("The etag does not match the node pool's", 409)

    def _begin(self, kind: str, pool: str | None) -> ClusterOperation:
        operation = ClusterOperation(
            f"operation-{uuid.uuid4()}", kind, pool, f"{datetime.now(UTC):%FT%T.%fZ}"
        )
        self._cloud.cluster_operations.append(operation)
        return operation

    def _require_idle(self) -> None:
        for operation in self._cloud.cluster_operations:
            if not operation.done:
                raise Refusal(f"Cluster is running incompatible operation {operation.name}.")
