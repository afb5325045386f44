"""The reverse proxy through which Pitstop reaches the API server."""

import secrets
from collections.abc import Iterator
from http import HTTPStatus
from ipaddress import ip_address, ip_network

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from pitstop_sandbox.api.iam import Iam
from pitstop_sandbox.api.tokens import Tokens
from pitstop_sandbox.api.traffic import RESET, Reply, Request
from pitstop_sandbox.cluster.control_plane import ControlPlane
from pitstop_sandbox.processes import LOOPBACK
from pitstop_sandbox.referee.referee import Referee
from pitstop_sandbox.simulator.cloud import Cloud

_CONNECT = "container.clusters.connect"
_FORWARDED = ("Accept", "Content-Type", "User-Agent")
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class FrontDoor:
    def __init__(
        self, control_plane: ControlPlane, cloud: Cloud, tokens: Tokens, iam: Iam, referee: Referee
    ) -> None:
        self._cloud = cloud
        self._tokens = tokens
        self._iam = iam
        self._referee = referee
        self._upstream = control_plane.client("unknown")
        self.static_tokens = {account: secrets.token_urlsafe() for account in ("pitstop", "pitstop-reader")}

    def close(self) -> None:
        self._upstream.close()

    def identify(self, request: Request) -> str | None:
        for account, token in self.static_tokens.items():
            if token == request.token:
                return f"{account}@{self._cloud.project}.iam.gserviceaccount.com"
        grant = self._tokens.grant(request.token)
        return grant.kubernetes_user if grant else None

    def answer(self, request: Request) -> Reply:
        grant = self._tokens.grant(request.token)
        if request.door != "dns" and not self._is_authorized_network():
            return Reply(RESET, b"")
        if request.door == "dns" and not self._cloud.scenario.dns_access:
            return self.error(403, "This endpoint does not allow external traffic")
        if request.door == "dns" and not self._iam.allows(grant.principal if grant else None, _CONNECT):
            return self.error(403, f"Permission '{_CONNECT}' denied")
        try:
            if request.is_write:
                return self._referee.judge(request, lambda: self._forward(request))
            return self._forward(request)
        except HTTPError:
            return self.error(503, "The API server does not answer.")

    def error(self, status: int, message: str) -> Reply:
        reason = _REASONS.get(status) or HTTPStatus(status).phrase.replace(" ", "")
        body = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        return Reply.of({**body, "message": message, "reason": reason, "code": status}, status)

    def _is_authorized_network(self) -> bool:
        networks = self._cloud.scenario.authorized_networks
        return networks is None or any(ip_address(LOOPBACK) in ip_network(each) for each in networks)

    def _forward(self, request: Request) -> Reply:
        headers = {
            name: request.headers[name.lower()] for name in _FORWARDED if name.lower() in request.headers
        }
        headers["Impersonate-User"] = request.principal or "system:anonymous"
        if request.query.get("watch", "").lower() in ("true", "1"):
            watch = self._upstream.stream(request.target, headers)
            return Reply(watch.status, b"", chunks=_until_it_ends(watch))
        response = self._upstream.send(request.method, request.target, request.data or None, headers)
        return Reply(response.status, response.data, response.content_type)


def _until_it_ends(watch: BaseHTTPResponse) -> Iterator[bytes]:
    try:
        yield from watch.stream()
    except HTTPError as error:
        raise ConnectionResetError from error
    finally:
        watch.close()
