"""A cluster's clients, each made on first use from the connections that its file names."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from propcache.api import cached_property

from pitstop.clients.errors import Unavailable
from pitstop.clients.google.api import GoogleApi
from pitstop.clients.google.compute import Compute
from pitstop.clients.google.container import Container, ControlPlane
from pitstop.clients.google.logs import Logs
from pitstop.clients.google.monitoring import Monitoring
from pitstop.clients.google.quota import Share
from pitstop.clients.kubernetes.kube import Kube
from pitstop.clients.prometheus import Prometheus
from pitstop.clients.scratch import Scratch
from pitstop.config.settings import Settings
from pitstop.model.errors import InputError


class AirflowClients:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scratch = Scratch(Path(os.environ.get("AIRFLOW_HOME", "~/airflow"), "pitstop.db").expanduser())

    @cached_property
    def kube(self) -> Kube:
        from pitstop.airflow import hooks

        if conn_id := self._settings.connections.kubernetes:
            return Kube(hooks.kube_through_connection(conn_id), self._settings.policy.kinds)
        return Kube(hooks.kube_through_gke(self._google, self._control_plane()), self._settings.policy.kinds)

    @cached_property
    def compute(self) -> Compute:
        return Compute(self._google)

    @cached_property
    def container(self) -> Container:
        return Container(self._google, self._settings.resource_name)

    @cached_property
    def logs(self) -> Logs:
        return Logs(self._google)

    @cached_property
    def monitoring(self) -> Monitoring:
        return Monitoring(self._google)

    @cached_property
    def prometheus(self) -> Prometheus:
        url, conn_id = self._settings.activity.url, self._settings.connections.prometheus
        if url is None:
            return Prometheus.managed(self._google, self._settings.project)
        if conn_id is None:
            return Prometheus.at(url)
        from pitstop.airflow import hooks

        return Prometheus.at(url, hooks.http_session(conn_id))

    def _control_plane(self) -> ControlPlane:
        """While the GKE API is down, the cluster is still where this machine last saw it."""
        endpoint, container = self._settings.connections.endpoint, self.container
        key = f"{self._settings.resource_name} {endpoint}"
        try:
            found = container.control_plane(endpoint)
        except Unavailable:
            if (last := self._scratch.copy(key, None)) is None:
                raise
            return ControlPlane(**json.loads(last))
        self._scratch.copy(key, json.dumps(asdict(found)))
        return found

    @cached_property
    def _google(self) -> GoogleApi:
        from pitstop.airflow import hooks

        connections = self._settings.connections
        if not connections.google:
            raise InputError(
                f"Cluster {self._settings.name} names no Google Cloud connection, and Pitstop never "
                "guesses one. Set connections.google in its file."
            )
        polling = self._settings.polling
        calls = {"logging": polling.logging_calls, "compute": polling.compute_calls}
        share = Share(self._scratch, self._settings.project, calls)
        return hooks.google_api(connections.google, connections.impersonation_chain, share)
