"""Google's REST APIs: routing, errors and authentication.

Each service is a module with a `routes` table. A route's named groups become keyword arguments.
"""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qsl

from pitstop_sandbox.api.errors import error, not_found
from pitstop_sandbox.api.iam import USE_SERVICES, Iam, permission_for, project_of
from pitstop_sandbox.api.quotas import Quotas
from pitstop_sandbox.api.tokens import Grant, Tokens
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.simulator.clock import Clock, timestamp

Route = tuple[str, str, Callable[..., Reply]]


def render(message: Any) -> Reply:
    """Serialise one of Google's generated messages, in which a misspelt field cannot exist."""
    text = type(message).to_json(
        message, use_integers_for_enums=False, always_print_fields_with_no_presence=False, indent=None
    )
    return Reply(200, text.encode())


class GoogleApis:
    def __init__(
        self, tokens: Tokens, iam: Iam, quotas: Quotas, clock: Clock, services: Iterable[Route]
    ) -> None:
        self._iam = iam
        self._quotas = quotas
        self._tokens = tokens
        self._clock = clock
        self.routes: list[Route] = [
            ("POST", "/token", self._exchange),
            ("POST", "/v1/projects/(?P<project>[^/]+):testIamPermissions", self._test_permissions),
            (
                "POST",
                "/v1/projects/-/serviceAccounts/(?P<email>[^/]+):generateAccessToken",
                self._impersonate,
            ),
            *services,
        ]

    def identify(self, request: Request) -> str | None:
        grant = self._grant(request)
        return grant.principal if grant else None

    def answer(self, request: Request) -> Reply:
        for method, pattern, handler in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                with self._clock.lock:
                    return self._refusal(request) or handler(request, **match.groupdict())
        return not_found(request)

    def error(self, status: int, message: str) -> Reply:
        return error(status, message)

    def _grant(self, request: Request) -> Grant | None:
        if request.path == "/token":
            return self._tokens.asked_for(dict(parse_qsl(request.data.decode(errors="replace"))))
        return self._tokens.grant(request.token) or self._tokens.signed(request.token)

    def _refusal(self, request: Request) -> Reply | None:
        billed = request.headers.get("x-goog-user-project")
        if billed and not self._iam.allows(request.principal, USE_SERVICES, billed):
            message = f"Caller does not have required permission to use project {billed}."
            return error(403, message, cause="USER_PROJECT_DENIED")
        if (permission := permission_for(request)) is None:
            return None
        if not self._iam.allows(request.principal, permission, project_of(request)):
            return error(403, f"Required '{permission}' permission")
        return self._quotas.charge(permission)

    def _test_permissions(self, request: Request, project: str) -> Reply:
        asked = request.body["permissions"]
        return Reply.of(
            {"permissions": [each for each in asked if self._iam.allows(request.principal, each, project)]}
        )

    def _exchange(self, request: Request) -> Reply:
        if (grant := self._grant(request)) is None:
            return error(401, "The request has no valid credentials.")
        token, expiry = self._tokens.exchange(grant)
        seconds = round(expiry - time.time())
        return Reply.of({"access_token": token, "token_type": "Bearer", "expires_in": seconds})

    def _impersonate(self, request: Request, email: str) -> Reply:
        token, expiry = self._tokens.issue(email, " ".join(request.body["scope"]))
        return Reply.of({"accessToken": token, "expireTime": timestamp(expiry)})
