"""Google's REST APIs: routing, errors and authentication.

Each service is a module with a `routes` table. A route's named groups become keyword arguments.
"""

import re
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import parse_qsl

from pitstop_sandbox.api.tokens import Tokens
from pitstop_sandbox.api.traffic import Reply, Request
from pitstop_sandbox.simulator.clock import Clock, timestamp

Route = tuple[str, str, Callable[..., Reply]]

_ERRORS = {
    400: ("INVALID_ARGUMENT", "invalid"),
    401: ("UNAUTHENTICATED", "authError"),
    403: ("PERMISSION_DENIED", "forbidden"),
    404: ("NOT_FOUND", "notFound"),
    409: ("ABORTED", "conflict"),
    429: ("RESOURCE_EXHAUSTED", "rateLimitExceeded"),
    500: ("INTERNAL", "internalError"),
    503: ("UNAVAILABLE", "backendError"),
}


def error(status: int, message: str) -> Reply:
    name, reason = _ERRORS.get(status, ("UNKNOWN", "unknown"))
    details = [{"message": message, "domain": "global", "reason": reason}]
    return Reply.of(
        {"error": {"code": status, "message": message, "status": name, "errors": details}}, status
    )


def not_found(request: Request) -> Reply:
    return error(404, f"The resource '{request.path}' was not found")


def render(message: Any) -> Reply:
    """Serialise one of Google's generated messages, in which a misspelt field cannot exist."""
    text = type(message).to_json(
        message, use_integers_for_enums=False, always_print_fields_with_no_presence=False, indent=None
    )
    return Reply(200, text.encode())


class GoogleApis:
    def __init__(self, tokens: Tokens, clock: Clock, services: Iterable[Route]) -> None:
        self._tokens = tokens
        self._clock = clock
        self.routes: list[Route] = [
            ("POST", "/token", self._exchange_assertion),
            (
                "POST",
                "/v1/projects/-/serviceAccounts/(?P<email>[^/]+):generateAccessToken",
                self._impersonate,
            ),
            *services,
        ]

    def identify(self, request: Request) -> str | None:
        if request.path == "/token":
            form = dict(parse_qsl(request.data.decode(errors="replace")))
            return self._tokens.signer(form.get("assertion", ""))
        return self._tokens.holder(request.token) or self._tokens.signer(request.token)

    def answer(self, request: Request) -> Reply:
        for method, pattern, handler in self.routes:
            if method == request.method and (match := re.fullmatch(pattern, request.path)):
                with self._clock.lock:
                    return handler(request, **match.groupdict())
        return not_found(request)

    def error(self, status: int, message: str) -> Reply:
        return error(status, message)

    def _exchange_assertion(self, request: Request) -> Reply:
        token, expiry = self._tokens.issue(self._tokens.email)
        seconds = round(expiry - time.time())
        return Reply.of({"access_token": token, "token_type": "Bearer", "expires_in": seconds})

    def _impersonate(self, request: Request, email: str) -> Reply:
        token, expiry = self._tokens.issue(email)
        return Reply.of({"accessToken": token, "expireTime": timestamp(expiry)})
