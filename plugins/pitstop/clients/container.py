"""The GKE API, for one cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pitstop.clients.google_api import ONE_TRY, GoogleApi
from pitstop.core.errors import PitstopError


@dataclass(frozen=True)
class ControlPlane:
    url: str
    ca_certificate: str  # base64


class Container:
    def __init__(self, api: GoogleApi, cluster_name: str) -> None:
        self._api = api
        self._name = cluster_name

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
        return ControlPlane(f"https://{address}", cluster.master_auth.cluster_ca_certificate)

    def version(self) -> str:
        """The control plane's."""
        return str(self._cluster().current_master_version)

    def _cluster(self) -> Any:
        return self._api.call(
            "container.clusters.get", lambda: self._client.get_cluster(name=self._name, **ONE_TRY)
        )

    @cached_property
    def _client(self) -> Any:
        from google.cloud import container_v1

        return container_v1.ClusterManagerClient(**self._api.client_arguments("container"))
