"""The GKE API, for one cluster."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC
from functools import partial
from typing import Any

from propcache.api import cached_property

from pitstop.clients.errors import Refused
from pitstop.clients.google import gke_objects
from pitstop.clients.google.api import ONE_TRY, GoogleApi
from pitstop.model.clusters import Cluster, ClusterName, ClusterOperation, Exclusion, Offer, Outlook, Pool
from pitstop.model.errors import PitstopError
from pitstop.model.text import parse_time
from pitstop.model.versions import Version

_TARGET = re.compile(
    r"/(?:zones|locations)/(?P<location>[^/]+)/clusters/(?P<cluster>[^/]+)(?:/nodePools/(?P<pool>[^/]+))?"
)
_BUSY = re.compile(
    "CLUSTER_ALREADY_HAS_OPERATION|incompatible operation|try again once it is done", re.IGNORECASE
)


class Busy(Refused):
    """Another operation is running on the cluster."""


@dataclass(frozen=True)
class ControlPlane:
    url: str
    ca_certificate: str  # base64
    by_dns: bool  # its certificate is then from a public authority, and IAM guards it
    authorized_networks: Sequence[str] | None  # the CIDR blocks that may reach it, if it is limited
    enable_dns: str | None = None  # the command that opens its DNS endpoint, if that is closed


class Container:
    def __init__(self, api: GoogleApi, cluster_name: str) -> None:
        self._api = api
        self._name = cluster_name
        self._location = cluster_name.partition("/clusters/")[0]

    def control_plane(self, endpoint: str) -> ControlPlane:
        cluster = self._cluster()
        config = cluster.control_plane_endpoints_config
        address = {
            "public": cluster.endpoint,
            "private": config.ip_endpoints_config.private_endpoint
            or cluster.private_cluster_config.private_endpoint,
            "dns": config.dns_endpoint_config.endpoint,
        }[endpoint]
        if not address:
            raise PitstopError(f"{self._name} has no {endpoint} endpoint; change connections.endpoint")
        # With its IP endpoints turned off, a cluster's usual address is its DNS name.
        by_dns = address == config.dns_endpoint_config.endpoint
        limits = (
            config.ip_endpoints_config.authorized_networks_config,
            cluster.master_authorized_networks_config,
        )
        networks = next(
            ([block.cidr_block for block in each.cidr_blocks] for each in limits if each.enabled), None
        )
        name = ClusterName.parse(self._name)
        enable_dns = f"gcloud container clusters update {name.name} --enable-dns-access {name.gcloud_flags}"
        return ControlPlane(
            f"https://{address}",
            cluster.master_auth.cluster_ca_certificate,
            by_dns,
            None if by_dns else networks,
            None if config.dns_endpoint_config.allow_external_traffic else enable_dns,
        )

    def version(self) -> str:
        """The control plane's."""
        return str(self._cluster().current_master_version)

    def cluster(self) -> Cluster:
        """As plain JSON: the client drops fields newer than itself, and a write would then erase them."""
        read = partial(self._api.rest, "container", "GET", f"/v1/{self._name}")
        return gke_objects.cluster(self._api.call("container.clusters.get", read))

    def granted(self, permissions: list[str], project: str) -> set[str]:
        """Which of these the connection has there."""
        path = f"/v1/projects/{project}:testIamPermissions"
        ask = partial(self._api.rest, "cloudresourcemanager", "POST", path, {"permissions": permissions})
        return set(self._api.call("the Cloud Resource Manager API", ask, attempts=2).get("permissions", ()))

    def set_exclusions(self, before: Cluster, ours: Mapping[str, Exclusion]) -> str:
        """Only if the policy is still as in `before`. Returns the operation's name."""
        body = {"maintenancePolicy": gke_objects.policy_with(before, ours)}
        write = partial(self._api.rest, "container", "POST", f"/v1/{self._name}:setMaintenancePolicy", body)
        return str(self._write(write, attempts=6)["name"])

    def outlook(self, channel: str | None) -> Outlook:
        info = self._read("container.clusters.get", "fetch_cluster_upgrade_info", name=self._name)
        end = (
            info.end_of_extended_support_timestamp
            if channel == "EXTENDED"
            else info.end_of_standard_support_timestamp
        )
        return Outlook(
            end_of_support=parse_time(end[:10], default_zone=UTC) if end else None,
            patch_target=Version.parse(info.patch_target_version),
            minor_target=Version.parse(info.minor_target_version),
        )

    def offer(self, channel: str | None) -> Offer:
        config = self._read("container.clusters.list", "get_server_config", name=self._location)
        own = next((each for each in config.channels if _name_of(each.channel) == channel), None)
        in_channel = list(own.valid_versions) if own else []
        return Offer(
            control_plane=_versions([*config.valid_master_versions, *in_channel]),
            nodes=_versions([*config.valid_node_versions, *in_channel]),
            channel_target=Version.parse(own.upgrade_target_version or own.default_version) if own else None,
        )

    def operations(self) -> list[ClusterOperation]:
        """This cluster's, newest first. Their links may name the project by its number."""
        listed = self._read("container.operations.list", "list_operations", parent=self._location).operations
        own = [
            each
            for each in listed
            if (found := _TARGET.search(each.target_link))
            and self._name.endswith(f"/{found['location']}/clusters/{found['cluster']}")
        ]
        return [_operation(each) for each in sorted(own, key=lambda each: each.start_time, reverse=True)]

    def operation(self, name: str) -> ClusterOperation:
        return _operation(
            self._read(
                "container.operations.get", "get_operation", name=f"{self._location}/operations/{name}"
            )
        )

    def cancel(self, name: str) -> None:
        """Safe to repeat. GKE begins no further node, but completes those that it has begun."""
        request = {"name": f"{self._location}/operations/{name}"}
        try:
            self._write(lambda: self._client.cancel_operation(request=request, **ONE_TRY), attempts=6)
        except Refused:
            if not ((operation := self.operation(name)).done or operation.aborting):
                raise

    def upgrade(self, pool: Pool | None, version: str, etag: str, *, rollback: bool = False) -> str:
        """Tried once, as these calls take no request ID. Returns the operation's name."""
        if pool is None:
            method, request = self._client.update_master, {"name": self._name, "master_version": version}
        else:
            method = self._client.rollback_node_pool_upgrade if rollback else self._client.update_node_pool
            change: dict[str, Any] = (
                {"respect_pdb": True}
                if rollback
                else {"node_version": version, "image_type": pool.image_type, "etag": etag}
            )
            request = {"name": f"{self._name}/nodePools/{pool.name}", **change}
        return str(self._write(lambda: method(request=request, **ONE_TRY), attempts=1).name)

    def change_driver(self, pool: Pool, driver: str, etag: str) -> str:
        """As `upgrade`. GKE recreates every node of the pool."""
        return self._update_pool(pool, {"accelerators": gke_objects.with_driver(pool, driver), "etag": etag})

    def exclude_pool(self, pool: Pool, on: bool) -> str:
        """It names no version or image, so that no upgrade starts. Returns the operation's name."""
        policy = {"exclusionUntilEndOfSupport": {"enabled": on}}
        return self._update_pool(pool, {"maintenancePolicy": policy, "etag": pool.etag})

    def _update_pool(self, pool: Pool, body: dict[str, Any]) -> str:
        write = partial(self._api.rest, "container", "PUT", f"/v1/{self._name}/nodePools/{pool.name}", body)
        return str(self._write(write, attempts=1)["name"])

    def _read(self, permission: str, method: str, **request: str) -> Any:
        return self._api.call(permission, lambda: getattr(self._client, method)(request=request, **ONE_TRY))

    def _write(self, request: Callable[[], Any], attempts: int) -> Any:
        try:
            return self._api.write("container.clusters.update", request, attempts)
        except Refused as error:
            if _BUSY.search(str(error)):
                raise Busy(str(error)) from error
            raise

    def _cluster(self) -> Any:
        return self._api.call(
            "container.clusters.get", lambda: self._client.get_cluster(name=self._name, **ONE_TRY)
        )

    @cached_property
    def _client(self) -> Any:
        from google.cloud import container_v1

        return container_v1.ClusterManagerClient(**self._api.client_arguments("container"))


def _name_of(value: Any) -> str:
    """An enum value that is newer than the client arrives as a number."""
    return str(getattr(value, "name", value))


def _versions(texts: list[str]) -> frozenset[Version]:
    return frozenset(filter(None, map(Version.parse, texts)))


def _operation(operation: Any) -> ClusterOperation:
    target = _TARGET.search(operation.target_link)
    failed = operation.error.code or operation.error.message
    return ClusterOperation(
        name=operation.name,
        type=_name_of(operation.operation_type),
        pool=target["pool"] if target else None,
        done=_name_of(operation.status) == "DONE",
        error=(operation.error.message or f"error {operation.error.code}") if failed else None,
        aborting=_name_of(operation.status) == "ABORTING",
    )
