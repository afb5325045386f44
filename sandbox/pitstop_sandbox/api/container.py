"""The GKE API."""

import base64
from collections.abc import Mapping
from pathlib import Path

from google.cloud import container_v1

from pitstop_sandbox.api.google import Route, render
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.simulator.cloud import Cloud


class Container:
    def __init__(self, cloud: Cloud, endpoints: Mapping[str, str], ca: Path) -> None:
        self._cloud = cloud
        self._endpoints = endpoints
        self._ca = base64.b64encode(ca.read_bytes()).decode()
        cluster = f"/v1/projects/{cloud.project}/locations/{cloud.location}/clusters/{cloud.name}"
        self.routes: list[Route] = [("GET", cluster, self._get_cluster)]

    def _get_cluster(self, request: Request) -> Reply:
        cloud, endpoints = self._cloud, self._endpoints
        addresses = {"public_endpoint": endpoints["public"], "private_endpoint": endpoints["private"]}
        return render(
            container_v1.Cluster(
                name=cloud.name,
                location=cloud.location,
                locations=[cloud.zone],
                status="RUNNING",
                current_master_version=cloud.scenario.version,
                master_auth={"cluster_ca_certificate": self._ca},
                endpoint=endpoints["public"],
                private_cluster_config=addresses,
                control_plane_endpoints_config={
                    "dns_endpoint_config": {"endpoint": endpoints["dns"], "allow_external_traffic": True},
                    "ip_endpoints_config": {"enabled": True, **addresses},
                },
            )
        )
