"""A cluster's clients, each made on first use from the connections that its file names."""

from functools import cached_property

from pitstop.clients.compute import Compute
from pitstop.clients.container import Container
from pitstop.clients.google_api import GoogleApi
from pitstop.clients.kube import Kube
from pitstop.clients.logs import Logs
from pitstop.clients.prometheus import Prometheus
from pitstop.config.settings import Settings
from pitstop.core.errors import InputError


class AirflowLinks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def kube(self) -> Kube:
        from pitstop.airflow import hooks

        if conn_id := self._settings.connections.kubernetes:
            return Kube(hooks.kube_through_connection(conn_id), self._settings.policy.kinds)
        return Kube(hooks.kube_through_gke(self._google, self._settings), self._settings.policy.kinds)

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
    def prometheus(self) -> Prometheus:
        url, conn_id = self._settings.activity.url, self._settings.connections.prometheus
        if url is None:
            return Prometheus.managed(self._google, self._settings.project)
        if conn_id is None:
            return Prometheus.at(url)
        from pitstop.airflow import hooks

        return Prometheus.at(url, *hooks.http_login(conn_id))

    @cached_property
    def _google(self) -> GoogleApi:
        from pitstop.airflow import hooks

        connections = self._settings.connections
        if not connections.google:
            raise InputError(
                f"Cluster {self._settings.name} names no Google Cloud connection, and Pitstop never "
                "guesses one. Set connections.google in its file."
            )
        return hooks.google_api(connections.google, connections.impersonation_chain)
