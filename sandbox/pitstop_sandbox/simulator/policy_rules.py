"""What GKE refuses in a maintenance policy. It works on the REST API's JSON."""

from datetime import UTC, datetime, timedelta

from dateutil.rrule import rrulestr

from pitstop_sandbox.cluster.kube import Json

_DAY = timedelta(days=1)
_SLOT = timedelta(minutes=15)


def scope_of(exclusion: Json) -> str:
    return str(exclusion.get("maintenanceExclusionOptions", {}).get("scope", "NO_UPGRADES"))


def tracks_support(exclusion: Json) -> bool:
    return bool(
        exclusion.get("maintenanceExclusionOptions", {}).get("endTimeBehavior") == "UNTIL_END_OF_SUPPORT"
    )


def span_of(window: Json) -> tuple[datetime, datetime]:
    return datetime.fromisoformat(window["startTime"]), datetime.fromisoformat(window["endTime"])


def exclusions_of(policy: Json) -> dict[str, Json]:
    return dict(policy.get("window", {}).get("maintenanceExclusions", {}))


def objection(
    policy: Json, before: Json, has_channel: bool, end_of_support: datetime, now: datetime
) -> str | None:
    exclusions, old = exclusions_of(policy), exclusions_of(before)
    changed = {name: each for name, each in exclusions.items() if each != old.get(name)}
    total = [each for each in exclusions.values() if scope_of(each) == "NO_UPGRADES"]
    if len(exclusions) > 20 or len(total) > 3:
        return "at most 20 maintenance exclusions are allowed, and at most 3 with the scope NO_UPGRADES"
    for name, each in changed.items():
        if reason := _against(each, has_channel, end_of_support):
            return f"maintenance exclusion {name}: {reason}"
    if any(scope_of(each) == "NO_UPGRADES" for each in changed.values()) and _starves(
        policy["window"], list(map(span_of, total)), now
    ):
        return "the policy would leave less than 48 hours of maintenance availability in 92 days"
    return None


def _against(exclusion: Json, has_channel: bool, end_of_support: datetime) -> str | None:
    total = scope_of(exclusion) == "NO_UPGRADES"
    if not (total or has_channel):
        return "this scope needs a release channel"
    if tracks_support(exclusion):
        return (
            "UNTIL_END_OF_SUPPORT takes a narrower scope, and no end time"
            if total or "endTime" in exclusion
            else None
        )
    start, end = span_of(exclusion)
    if end <= start or (total and end - start > 90 * _DAY):
        return "it must end after it starts, and NO_UPGRADES within 90 days"
    return "it runs past the end of support" if end > end_of_support + 90 * _DAY * total else None


def _starves(window: Json, closed: list[tuple[datetime, datetime]], now: datetime) -> bool:
    """By marking quarter-hours, and sliding 92 days over them."""
    origin = now.replace(minute=0, second=0, microsecond=0)
    period = 92 * _DAY // _SLOT
    size = (max(now, *(end for _, end in closed)) - origin) // _SLOT + period

    def slots(start: datetime, end: datetime) -> range:
        return range(max(-16, -((origin - start) // _SLOT)), min(size + 16, (end - origin) // _SLOT))

    until = origin + size * _SLOT + _DAY
    free = {
        slot for start, end in _occurrences(window, origin - 7 * _DAY, until) for slot in slots(start, end)
    }
    free -= {slot for start, end in closed for slot in slots(start, end)}
    marks = "".join("x" if slot in free else " " for slot in range(-16, size + 16))
    usable = " ".join(run if len(run) >= 16 else " " * len(run) for run in marks.split(" "))[16:]
    return any(usable.count("x", start, start + period) < 48 * 4 for start in range(0, size - period + 1, 4))


def _occurrences(window: Json, since: datetime, until: datetime) -> list[tuple[datetime, datetime]]:
    midnight = since.replace(hour=0)
    if daily := window.get("dailyMaintenanceWindow"):
        first = datetime.fromisoformat(f"{midnight:%F}T{daily['startTime']}Z")
        length, rule = timedelta(hours=4), "FREQ=DAILY"
    elif older := window.get("recurringWindow"):
        first, end = span_of(older["window"])
        length, rule = end - first, older["recurrence"]
    elif newer := window.get("recurringMaintenanceWindow"):
        day = datetime(**newer["delayUntil"], tzinfo=UTC) if "delayUntil" in newer else midnight
        first = day + timedelta(**newer.get("windowStartTime", {}))
        length, rule = timedelta(seconds=int(newer["windowDuration"][:-1])), newer["recurrence"]
    else:
        return [(since, until)]
    return [(start, start + length) for start in rrulestr(rule, dtstart=first).between(since, until)]
