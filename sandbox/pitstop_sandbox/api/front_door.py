"""The reverse proxy through which Pitstop reaches the API server."""

import secrets
from http import HTTPStatus

from urllib3.exceptions import HTTPError

from pitstop_sandbox.api.tokens import Tokens
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.cluster.control_plane import OPERATOR, READER, ControlPlane
from pitstop_sandbox.referee.referee import Referee

_FORWARDED = ("Accept", "Content-Type", "User-Agent")
_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class FrontDoor:
    def __init__(self, control_plane: ControlPlane, tokens: Tokens, referee: Referee) -> None:
        self._tokens = tokens
        self._referee = referee
        self._upstream = {user: control_plane.client(user, "unknown") for user in (OPERATOR, READER)}
        self.static_tokens = {user: secrets.token_urlsafe() for user in self._upstream}

    def close(self) -> None:
        for client in self._upstream.values():
            client.close()

    def identify(self, request: Request) -> str | None:
        static = (user for user, token in self.static_tokens.items() if token == request.token)
        return next(static, None) or self._tokens.holder(request.token)

    def answer(self, request: Request) -> Reply:
        if request.query.get("watch", "").lower() in ("true", "1"):
            return self.error(405, "The sandbox does not proxy watches.")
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

    def _forward(self, request: Request) -> Reply:
        user = READER if (request.principal or "").startswith("pitstop-reader@") else OPERATOR
        headers = {
            name: request.headers[name.lower()] for name in _FORWARDED if name.lower() in request.headers
        }
        response = self._upstream[user].send(request.method, request.target, request.data or None, headers)
        return Reply(response.status, response.data, response.headers.get("Content-Type", "application/json"))
