"""Errors as Google's REST APIs write them."""

from pitstop_sandbox.api.traffic import Reply, Request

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


def error(status: int, message: str, reason: str | None = None, cause: str | None = None) -> Reply:
    """`reason` goes into the older list of errors, and `cause` into an ErrorInfo."""
    name, usual = _ERRORS.get(status, ("UNKNOWN", "unknown"))
    reason = reason or usual
    domain = "usageLimits" if reason == "rateLimitExceeded" else "global"
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": cause, "domain": "googleapis.com"}
    body = {
        "code": status,
        "message": message,
        "status": name,
        "errors": [{"message": message, "domain": domain, "reason": reason}],
        "details": [info] if cause else [],
    }
    return Reply.of({"error": body}, status)


def not_found(request: Request) -> Reply:
    return error(404, f"The resource '{request.path}' was not found")
