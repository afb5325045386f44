"""The GKE API: the cluster, its maintenance policy, upgrades and operations."""

import base64
import json
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path

from google.cloud import container_v1

from pitstop_sandbox.api.errors import error, not_found
from pitstop_sandbox.api.google import Route, render
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.cluster.kube import Json
from pitstop_sandbox.machines import machine
from pitstop_sandbox.referee.referee import Referee
from pitstop_sandbox.simulator.cloud import Cloud, ClusterOperation
from pitstop_sandbox.simulator.upgrades import Refusal, Upgrades, numbers

NEWER_FIELD = "fieldFromTheFuture"  # of a policy: it stands for one that no client library knows yet
PINNED_DRIVER = "580.105.08"
_DRIVER = "gpuDriverInstallationConfig"
_LINK = "https://container.googleapis.com/v1/projects/123456789"  # by number, as GKE often has it


class Container:
    def __init__(
        self, cloud: Cloud, upgrades: Upgrades, referee: Referee, endpoints: Mapping[str, str], ca: Path
    ) -> None:
        self._cloud = cloud
        self._upgrades = upgrades
        self._referee = referee
        self._endpoints = endpoints
        self._ca = base64.b64encode(ca.read_bytes()).decode()
        location = f"/v1/projects/{cloud.project}/locations/{cloud.location}"
        cluster = f"{location}/clusters/{cloud.name}"
        self.routes: list[Route] = [
            ("GET", cluster, self._get_cluster),
            ("GET", f"{cluster}:fetchClusterUpgradeInfo", self._upgrade_info),
            ("GET", f"{location}/serverConfig", self._server_config),
            ("GET", f"{location}/operations", self._list_operations),
            ("GET", f"{location}/operations/(?P<name>[^/]+)", self._get_operation),
            ("POST", f"{location}/operations/(?P<name>[^/:]+):cancel", self._cancel_operation),
            ("POST", f"{cluster}:setMaintenancePolicy", self._set_policy),
            ("POST", f"{cluster}:updateMaster", self._update_master),
            ("PUT", f"{cluster}/nodePools/(?P<pool>[^/:]+)", self._update_pool),
            ("POST", f"{cluster}/nodePools/(?P<pool>[^/:]+):rollback", self._roll_back),
        ]

    def _get_cluster(self, request: Request) -> Reply:
        cloud, endpoints = self._cloud, self._endpoints
        addresses = {"public_endpoint": endpoints["public"], "private_endpoint": endpoints["private"]}
        by_ip, networks = cloud.scenario.ip_endpoints, cloud.scenario.authorized_networks
        authorized = {
            "enabled": networks is not None,
            "cidr_blocks": [{"cidr_block": each} for each in networks or ()],
        }
        policy = cloud.shown_policy()
        _check_fields(policy)
        cluster = container_v1.Cluster(
            name=cloud.name,
            location=cloud.location,
            locations=[cloud.zone],
            status="RUNNING",
            current_master_version=cloud.scenario.version,
            current_emulated_version=cloud.scenario.emulated_version,
            release_channel={"channel": cloud.scenario.channel},
            node_pools=list(map(self._pool, cloud.pool_versions)),
            master_auth={"cluster_ca_certificate": self._ca},
            autopilot={"enabled": cloud.scenario.autopilot},
            endpoint=endpoints["public" if by_ip else "dns"],
            private_cluster_config=addresses if by_ip else {},
            control_plane_endpoints_config={
                "dns_endpoint_config": {
                    "endpoint": endpoints["dns"],
                    "allow_external_traffic": cloud.scenario.dns_access,
                },
                "ip_endpoints_config": {
                    "enabled": True,
                    "authorized_networks_config": authorized,
                    **addresses,
                }
                if by_ip
                else {"enabled": False},
            },
        )
        shown = json.loads(render(cluster).data)
        for pool in shown.get("nodePools", ()):  # with fields and values that are newer than Google's client
            spec = cloud.pool(pool["name"])
            if spec.autopilot:
                pool["autopilotConfig"] = {"enabled": True}
            if spec.pdb_timeout is not None:
                pool["nodeDrainConfig"] = {"pdbTimeoutDuration": f"{spec.pdb_timeout:g}s"}
            if accelerators := self._accelerators(pool["name"], cloud.gpu_drivers[pool["name"]]):
                pool["config"]["accelerators"] = accelerators
        return Reply.of(shown | {"maintenancePolicy": policy})

    def _machine_type(self, pool: str) -> str:
        return next(node.machine for node in self._cloud.scenario.nodes if node.pool == pool)

    def _accelerators(self, pool: str, driver: str) -> list[Json]:
        kind = machine(self._machine_type(pool))
        pinned = {"specificVersion": PINNED_DRIVER} if driver == "SPECIFIC" else {}
        gpus = {
            "acceleratorCount": str(kind.gpus),
            "acceleratorType": kind.accelerator,
            _DRIVER: {"gpuDriverVersion": driver, **pinned},
        }
        return [gpus] if kind.gpus else []

    def _pool(self, name: str) -> container_v1.NodePool:
        spec = self._cloud.pool(name)
        surge = {"max_surge": spec.max_surge, "max_unavailable": spec.max_unavailable}
        return container_v1.NodePool(
            name=name,
            version=self._cloud.pool_versions[name],
            etag=self._cloud.etag(name),
            config={"machine_type": self._machine_type(name), "image_type": "COS_CONTAINERD"},
            upgrade_settings={"strategy": spec.strategy, **({} if spec.strategy == "SHORT_LIVED" else surge)},
            autoscaling={"enabled": spec.scale_down_after is not None, "min_node_count": spec.min_nodes},
            management={"auto_repair": spec.repair_after is not None},
            maintenance_policy={
                "exclusion_until_end_of_support": {"enabled": name in self._cloud.excluded_pools}
            },
        )

    def _upgrade_info(self, request: Request) -> Reply:
        cloud, have = self._cloud, numbers(self._cloud.scenario.version)
        standard = cloud.end_of_support - timedelta(days=300 * (cloud.scenario.channel == "EXTENDED"))
        info = container_v1.ClusterUpgradeInfo(
            end_of_standard_support_timestamp=f"{standard:%FT%TZ}",
            end_of_extended_support_timestamp=f"{standard + timedelta(days=300):%FT%TZ}",
        )
        for version in sorted(cloud.offered, key=numbers):
            if numbers(version) > have and (ahead := numbers(version)[1] - have[1]) < 2:
                setattr(info, "minor_target_version" if ahead else "patch_target_version", version)
        return render(info)

    def _server_config(self, request: Request) -> Reply:
        cloud = self._cloud
        valid = sorted(cloud.offered, key=numbers, reverse=True)
        channel = {
            "channel": cloud.scenario.channel.replace("UNSPECIFIED", "REGULAR"),
            "valid_versions": valid,
            "upgrade_target_version": cloud.offered[0],
        }
        return render(
            container_v1.ServerConfig(
                valid_master_versions=valid, valid_node_versions=valid, channels=[channel]
            )
        )

    def _list_operations(self, request: Request) -> Reply:
        foreign = container_v1.Operation(
            name="operation-0", status="RUNNING", target_link=f"{self._link}-other"
        )
        return render(
            container_v1.ListOperationsResponse(
                operations=[foreign, *map(self._operation, self._cloud.cluster_operations)]
            )
        )

    def _get_operation(self, request: Request, name: str) -> Reply:
        found = [each for each in self._cloud.cluster_operations if each.name == name]
        return render(self._operation(found[0])) if found else not_found(request)

    def _cancel_operation(self, request: Request, name: str) -> Reply:
        found = [each for each in self._cloud.cluster_operations if each.name == name]
        if not found:
            return not_found(request)
        try:
            self._upgrades.cancel(found[0])
        except Refusal as refusal:
            return error(refusal.status, str(refusal))
        return Reply.of({})

    def _set_policy(self, request: Request) -> Reply:
        policy = request.body.get("maintenancePolicy", {})
        _check_fields(policy)
        before = self._cloud.shown_policy()
        return self._start(
            lambda: self._upgrades.set_policy(policy),
            lambda: self._referee.upgrades.judge_policy(before, policy),
        )

    def _update_master(self, request: Request) -> Reply:
        asked = container_v1.UpdateMasterRequest.from_json(request.data)
        return self._start(
            lambda: self._upgrades.upgrade_control_plane(asked.master_version),
            lambda: self._referee.upgrades.judge_upgrade(None),
        )

    def _update_pool(self, request: Request, pool: str) -> Reply:
        drivers = [each.get(_DRIVER, {}) for each in request.body.get("accelerators", ())]
        if any("specificVersion" in each and each["gpuDriverVersion"] != "SPECIFIC" for each in drivers):
            return error(400, "specificVersion can be used only with gpuDriverVersion SPECIFIC")
        asked = container_v1.UpdateNodePoolRequest.from_json(request.data)
        if pool not in self._cloud.pool_versions:
            return not_found(request)
        if "maintenancePolicy" in request.body and not asked.node_version:
            on = asked.maintenance_policy.exclusion_until_end_of_support.enabled
            return self._start(
                lambda: self._upgrades.exclude_pool(pool, on, asked.etag),
                lambda: self._referee.upgrades.judge_pool_exclusion(pool, on),
            )
        if asked.accelerators and not asked.node_version:
            return self._change_driver(pool, request.body["accelerators"], asked.etag)
        if not asked.image_type:
            return error(400, "imageType is required")
        changes = request.body.keys() - {"nodeVersion", "imageType", "etag"}
        return self._start(
            lambda: self._upgrades.upgrade_pool(pool, asked.node_version, asked.etag),
            lambda: self._referee.upgrades.judge_upgrade(pool, changes),
        )

    def _change_driver(self, pool: str, accelerators: list[Json], etag: str) -> Reply:
        """The list replaces the pool's, so whatever it leaves out is lost."""
        driver = accelerators[0][_DRIVER]["gpuDriverVersion"]
        changes = [] if accelerators == self._accelerators(pool, driver) else ["accelerators"]
        return self._start(
            lambda: self._upgrades.change_driver(pool, driver, etag),
            lambda: self._referee.upgrades.judge_upgrade(pool, changes),
        )

    def _roll_back(self, request: Request, pool: str) -> Reply:
        if pool not in self._cloud.pool_versions:
            return not_found(request)
        return self._start(
            lambda: self._upgrades.roll_back(pool), lambda: self._referee.upgrades.judge_upgrade(pool)
        )

    def _start(self, begin: Callable[[], ClusterOperation], judge: Callable[[], None]) -> Reply:
        try:
            operation = begin()
        except Refusal as refusal:
            return error(refusal.status, str(refusal))
        judge()
        return render(self._operation(operation))

    def _operation(self, operation: ClusterOperation) -> container_v1.Operation:
        return container_v1.Operation(
            name=operation.name,
            operation_type=operation.kind,
            status="DONE" if operation.done else "ABORTING" if operation.cancelled else "RUNNING",
            start_time=operation.started,
            target_link=f"{self._link}/nodePools/{operation.pool}" if operation.pool else self._link,
            error={"code": 9, "message": operation.error} if operation.done and operation.error else None,
        )

    @property
    def _link(self) -> str:
        return f"{_LINK}/zones/{self._cloud.location}/clusters/{self._cloud.name}"


def _check_fields(policy: Json) -> None:
    """Raises for a field that Google's message type does not have."""
    container_v1.MaintenancePolicy.from_json(
        json.dumps({key: policy[key] for key in policy.keys() - {NEWER_FIELD}})
    )
