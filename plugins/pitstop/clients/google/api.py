"""What the Google Cloud clients share: credentials, addresses and error handling."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from pitstop.clients import permit
from pitstop.clients.errors import REQUEST_TIMEOUT, NotFound, RateLimited, Refused, Unavailable, retrying
from pitstop.clients.google.quota import Share

T = TypeVar("T")

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
# For every call of a generated client, which would otherwise retry a 503 for ten minutes.
ONE_TRY: dict[str, Any] = {"retry": None, "timeout": REQUEST_TIMEOUT}


@dataclass(frozen=True)
class GoogleApi:
    credentials: Credentials
    endpoints: Mapping[str, str] = field(default_factory=dict)  # by service, where not Google's usual one
    share: Share | None = None

    def client_arguments(self, service: str) -> dict[str, Any]:
        options = {"api_endpoint": self.endpoints[service]} if service in self.endpoints else None
        return {"credentials": self.credentials, "transport": "rest", "client_options": options}

    def forget_token(self) -> None:
        """Make the next request fetch a new token, after a server turned this one down."""
        self.credentials.token = None
        # Impersonated credentials keep a private copy of those that they start from.
        if source := getattr(self.credentials, "_source_credentials", None):
            source.token = None

    def call(self, permission: str, request: Callable[[], T], attempts: int = 6) -> T:
        def counted() -> T:
            if self.share:
                self.share.spend(permission.partition(".")[0])
            return request()

        return retrying(Unavailable, attempts)(lambda: self._once(permission, counted))

    def write(self, permission: str, request: Callable[[], T], attempts: int = 6) -> T:
        """Passing failures are tried again, so it must be conditional or carry a request ID."""

        def permitted() -> T:
            permit.ask()
            return request()

        return retrying(Unavailable, attempts)(lambda: self._once(permission, permitted))

    def rest(
        self, service: str, method: str, path: str, body: Any = None, timeout: float = REQUEST_TIMEOUT
    ) -> dict[str, Any]:
        """A plain JSON request, to pass to `call`, for what Google's own clients cannot do."""
        from google.api_core.exceptions import from_http_response
        from google.auth.transport.requests import AuthorizedSession

        base = self.endpoints.get(service, f"{service}.googleapis.com").rstrip("/")
        with AuthorizedSession(self.credentials) as session:
            reply = session.request(
                method, f"{base if '://' in base else f'https://{base}'}{path}", json=body, timeout=timeout
            )
        if not reply.ok:
            raise from_http_response(reply)
        return dict(reply.json())

    def _once(self, permission: str, request: Callable[[], T]) -> T:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError

        try:
            return request()
        except GoogleAPICallError as error:
            status = int(error.code or 500)
            text = f"Google Cloud answered {status} to a call that needs {permission}: {error.message}"
            if status == 401:
                self.forget_token()
            if _is_rate_limit(error):
                raise RateLimited(text) from error
            if error.reason == "USER_PROJECT_DENIED":
                raise Refused(
                    f"The quota project was refused: {error.message} Grant serviceusage.services.use there, "
                    "or take quota_project_id out of the connection."
                ) from error
            if status in {401, 408, 429} or status >= 500:
                raise Unavailable(text) from error
            raise (NotFound if status == 404 else Refused)(text) from error
        except (GoogleAuthError, OSError) as error:
            if "PERMISSION_DENIED" in str(error):
                raise Refused(
                    f"Impersonation was refused; it needs iam.serviceAccounts.getAccessToken: {error}"
                ) from error
            raise Unavailable(
                f"Google Cloud did not answer a call that needs {permission}: {error}"
            ) from error


def _is_rate_limit(error: Any) -> bool:
    """Compute Engine's is a 403, whose message does not say "rate limit"."""
    reasons = {each.get("reason") for each in error.errors if isinstance(each, dict)}
    by_403 = error.code == 403 and not reasons.isdisjoint({"rateLimitExceeded", "userRateLimitExceeded"})
    return by_403 or (error.code == 429 and error.reason == "RATE_LIMIT_EXCEEDED")
