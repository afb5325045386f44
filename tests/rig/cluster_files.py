"""Cluster files for tests."""

from datetime import UTC, datetime, timedelta

EVERY_DAY = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def window(opens_in=-1, hours=12):
    """A daily window that opens this many hours from now."""
    start = datetime.now(UTC) + timedelta(hours=opens_in)
    return [{"days": EVERY_DAY, "start": f"{start:%H:%M}", "end": f"{start + timedelta(hours=hours):%H:%M}"}]


def cluster_file(**changes):
    settings = {
        "name": "sandbox",
        "project": "sandbox-project",
        "location": "us-central1",
        "mode": "auto",
        "max_unavailable": 4,
        "connections": {"google": "sandbox"},
        "maintenance": {"timezone": "UTC", "windows": window(), "last_call_lead": "2m"},
        "polling": {
            "interval": "0.2s",
            "patrol_interval": "0.2s",
            "drain_interval": "0.02s",
            "pod_interval": "0.2s",
            # Tests live through hours in a second.
            "logging_calls": 100_000,
            "compute_calls": 100_000,
        },
        "activity": {"threshold": "none"},
    }
    return merged(settings, changes)


def merged(base, changes):
    both = {
        key
        for key in base.keys() & changes.keys()
        if isinstance(base[key], dict) and changes[key] is not None
    }
    found = base | changes | {key: merged(base[key], changes[key]) for key in both}
    return {key: value for key, value in found.items() if value is not None}
