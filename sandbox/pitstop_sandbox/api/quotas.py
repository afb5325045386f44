"""Rate limits, each with the reply that Google gives past it."""

import time
from collections import Counter

from pitstop_sandbox.api.errors import error
from pitstop_sandbox.api.traffic import Reply
from pitstop_sandbox.simulator.cloud import Cloud


def refusal(service: str) -> Reply:
    message = (
        "Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute' of service "
        f"'{service}.googleapis.com'"
    )
    if service == "compute":
        return error(403, message, "rateLimitExceeded", "RATE_LIMIT_EXCEEDED")
    return error(429, message, cause="RATE_LIMIT_EXCEEDED")


class Quotas:
    """Each refills at the next full minute."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._used: Counter[tuple[str, float]] = Counter()

    def reset(self) -> None:
        self._used.clear()

    def charge(self, permission: str) -> Reply | None:
        scenario, service = self._cloud.scenario, permission.partition(".")[0]
        limit = getattr(scenario.quotas, service, None)
        self._used[key := (service, time.time() // scenario.timing.minute)] += 1
        return refusal(service) if limit is not None and self._used[key] > limit else None
