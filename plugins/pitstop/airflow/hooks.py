"""From Airflow connections to clients. Importing this loads both providers, so only running tasks do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow.providers.cncf.kubernetes.hooks.kubernetes import KubernetesHook
from airflow.providers.google.cloud.hooks.kubernetes_engine import GKEClusterConnection
from airflow.providers.google.common.hooks.base_google import GoogleBaseHook
from airflow.providers.http.hooks.http import HttpHook
from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException
from google.auth import impersonated_credentials
from google.auth.exceptions import GoogleAuthError
from kubernetes import client, config
from requests import Session
from yaml import YAMLError

from pitstop.clients.errors import NoConnection, Unavailable
from pitstop.clients.google.api import GoogleApi
from pitstop.clients.google.container import ControlPlane
from pitstop.clients.google.quota import Share
from pitstop.clients.kubernetes.api import KubeApi
from pitstop.model.errors import InputError

# Without it GKE knows a service account only by its number, which no role binding names.
# A VM's metadata server ignores the request for it, which `pitstop doctor` finds out.
_EMAIL_SCOPE = "https://www.googleapis.com/auth/userinfo.email"


def google_api(conn_id: str, impersonation_chain: tuple[str, ...], share: Share | None = None) -> GoogleApi:
    """The connection's `api_endpoints` extra redirects any of Google's services, as for a VPC."""
    _require_type(conn_id, "google_cloud_platform")
    hook = GoogleBaseHook(gcp_conn_id=conn_id)
    endpoints = dict(hook.extras.get("api_endpoints") or {})
    chain = list(impersonation_chain) or _listed(
        _extra(hook.extras, "impersonation_chain", "google_cloud_platform")
    )
    # The hook cannot be told where IAM is, so it supplies only the source credentials.
    hook.extras = {
        key: value for key, value in hook.extras.items() if not key.endswith("impersonation_chain")
    }
    scopes = list(dict.fromkeys([*hook.scopes, _EMAIL_SCOPE]))
    if not chain:
        hook.extras["scope"] = ",".join(scopes)
    with _loading(conn_id):
        source = hook.get_credentials()
    if "oauth2" in endpoints and hasattr(source, "with_token_uri"):
        source = source.with_token_uri(f"{endpoints['oauth2'].rstrip('/')}/token")
    if not chain:
        return GoogleApi(source, endpoints, share)
    path = f"/v1/projects/-/serviceAccounts/{chain[-1]}:generateAccessToken"
    credentials = impersonated_credentials.Credentials(
        source_credentials=source,
        target_principal=chain[-1],
        delegates=chain[:-1],
        target_scopes=scopes,
        # Only if the connection names one. That of a person's login is theirs, and not the account's, to use.
        quota_project_id=_extra(hook.extras, "quota_project_id", "google_cloud_platform"),
        iam_endpoint_override=endpoints["iam"].rstrip("/") + path if "iam" in endpoints else None,
    )
    return GoogleApi(credentials, endpoints, share)


def kube_through_gke(api: GoogleApi, plane: ControlPlane) -> KubeApi:
    if plane.by_dns and plane.enable_dns:
        raise InputError(
            f"The cluster's DNS endpoint does not allow external traffic. Run `{plane.enable_dns}`, "
            "or change connections.endpoint."
        )
    connection = GKEClusterConnection(
        cluster_url=plane.url,
        ssl_ca_cert=plane.ca_certificate,
        credentials=api.credentials,
        enable_tcp_keepalive=True,
        use_dns_endpoint=plane.by_dns,
    )
    try:
        return KubeApi(connection.get_conn(), renew_token=api.forget_token)
    except GoogleAuthError as error:
        raise Unavailable(f"Google Cloud gave no access token: {error}") from error


def kube_through_connection(conn_id: str) -> KubeApi:
    extras = _require_type(conn_id, "kubernetes").extra_dejson
    # Left to itself the hook loads through a process-wide default, which other clusters' threads share.
    configuration = client.Configuration()
    if str(_extra(extras, "in_cluster", "kubernetes")).lower() == "true":
        with _loading(conn_id):
            config.load_incluster_config(client_configuration=configuration)
        return KubeApi(client.ApiClient(configuration))
    if not (_extra(extras, "kube_config", "kubernetes") or _extra(extras, "kube_config_path", "kubernetes")):
        raise InputError(
            f"Connection {conn_id!r} names no cluster. Give it kube_config, kube_config_path or in_cluster: "
            "Pitstop never falls back to whatever kubeconfig is on the machine."
        )
    with _loading(conn_id):
        return KubeApi(KubernetesHook(conn_id=conn_id, client_configuration=configuration).get_conn())


def http_session(conn_id: str) -> Session:
    """With the connection's login, and its extras for TLS, proxies and headers.

    A password with no login is a bearer token.
    """
    connection = _require_type(conn_id, "http")
    bearer = (
        {"Authorization": f"Bearer {connection.password}"}
        if connection.password and not connection.login
        else {}
    )
    session = HttpHook("GET", conn_id).get_conn(bearer)
    if connection.login and not connection.password:  # which would be sent as the word None
        session.auth = (connection.login, "")
    return session


@contextmanager
def _loading(conn_id: str) -> Iterator[None]:
    try:
        yield
    except (AirflowException, GoogleAuthError, config.ConfigException, OSError, ValueError) as error:
        raise NoConnection(f"Connection {conn_id!r} gives no usable credentials: {error}") from None
    except YAMLError:  # its message would quote the kubeconfig, token and all
        raise NoConnection(f"The kubeconfig of connection {conn_id!r} is not valid YAML") from None


def _require_type(conn_id: str, conn_type: str) -> Any:
    try:
        connection = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise NoConnection(
            f"Airflow has no connection called {conn_id!r}. Add it under Admin > Connections, "
            f"or set AIRFLOW_CONN_{conn_id.upper()}."
        ) from None
    if connection.conn_type and connection.conn_type.replace("-", "_") != conn_type:
        raise InputError(
            f"Connection {conn_id!r} is of type {connection.conn_type}, and should be {conn_type}"
        )
    return connection


def _extra(extras: dict[str, Any], name: str, conn_type: str) -> Any:
    return extras.get(name) or extras.get(f"extra__{conn_type}__{name}")


def _listed(chain: str | list[str] | None) -> list[str]:
    return [each.strip() for each in (chain.split(",") if isinstance(chain, str) else chain or [])]
