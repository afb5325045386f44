"""The GKE API: where a cluster's control plane is."""

from dataclasses import dataclass

from pitstop.clients.google_api import ONE_TRY, GoogleApi
from pitstop.core.errors import PitstopError


@dataclass(frozen=True)
class ControlPlane:
    url: str
    ca_certificate: str  # base64


def control_plane(api: GoogleApi, cluster_name: str, endpoint: str) -> ControlPlane:
    from google.cloud import container_v1

    with container_v1.ClusterManagerClient(**api.client_arguments("container")) as client:
        cluster = api.call("container.clusters.get", lambda: client.get_cluster(name=cluster_name, **ONE_TRY))
    config = cluster.control_plane_endpoints_config
    address = {
        "public": cluster.endpoint,
        "private": config.ip_endpoints_config.private_endpoint
        or cluster.private_cluster_config.private_endpoint,
        "dns": config.dns_endpoint_config.endpoint,
    }[endpoint]
    if not address:
        raise PitstopError(f"{cluster_name} has no {endpoint} endpoint; change connections.endpoint")
    return ControlPlane(f"https://{address}", cluster.master_auth.cluster_ca_certificate)
