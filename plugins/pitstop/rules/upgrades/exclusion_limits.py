"""GKE's limits on maintenance exclusions.

They are from cloud.google.com/kubernetes-engine/docs/concepts/maintenance-windows-and-exclusions.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

from dateutil.rrule import rrulestr

from pitstop.model.clusters import Exclusion, Recurrence, Scope
from pitstop.model.text import show_duration, show_time
from pitstop.model.windows import Window

MAX_EXCLUSIONS = 20
MAX_TOTAL_FREEZES = 3
LONGEST_TOTAL_FREEZE = timedelta(days=90)  # and the furthest that one may run past the end of support
_PERIOD = timedelta(days=92)
_MUST_BE_FREE = timedelta(hours=48)
_SHORTEST_STRETCH = timedelta(hours=4)


def latest_end(scope: Scope, start: datetime, end_of_support: datetime | None) -> tuple[datetime, str] | None:
    """How far an exclusion may run, and what sets that limit."""
    total = scope is Scope.NO_UPGRADES
    limits = [(start + LONGEST_TOTAL_FREEZE, "NO_UPGRADES may last 90 days")] if total else []
    if end_of_support:
        ends = f"support for this version ends on {end_of_support:%F}"
        limits.append(
            (end_of_support + LONGEST_TOTAL_FREEZE, f"{ends}, and NO_UPGRADES may pass that by 90 days")
            if total
            else (end_of_support, ends)
        )
    return min(limits, default=None)


def why_not_add(
    new: Exclusion, others: Collection[Exclusion], window: Recurrence | None, now: datetime
) -> str | None:
    if len(others) >= MAX_EXCLUSIONS:
        return f"a cluster may have {MAX_EXCLUSIONS} exclusions"
    if new.scope is not Scope.NO_UPGRADES:
        return None
    total = [each for each in (*others, new) if each.scope is Scope.NO_UPGRADES]
    if len(total) > MAX_TOTAL_FREEZES:
        return f"a cluster may have {MAX_TOTAL_FREEZES} NO_UPGRADES exclusions"
    closed = sorted(Window(each.start, each.end) for each in total if each.end and each.end > now)
    try:
        free, since = _least_free(closed, window, now)
    except ValueError as error:
        return f"the recurrence of the cluster's window cannot be read ({error})"
    if free < _MUST_BE_FREE:
        return (
            f"GKE needs 48 hours of its window in any 92 days, and those from {show_time(since)} would "
            f"have {show_duration(free)}"
        )
    return None


def _least_free(closed: list[Window], window: Recurrence | None, now: datetime) -> tuple[timedelta, datetime]:
    first = min(now, closed[0].start)
    first = max(first, window.first) if window else first
    last = max(first, *(each.end for each in closed))
    stretches = _openings(window, Window(first, last + _PERIOD))
    for shut in closed:
        parts = (
            (Window(w.start, min(w.end, shut.start)), Window(max(w.start, shut.end), w.end))
            for w in stretches
        )
        stretches = [part for pair in parts for part in pair if part.start < part.end]
    stretches = [each for each in stretches if each.end - each.start >= _SHORTEST_STRETCH]

    def free_from(since: datetime) -> timedelta:
        overlaps = (min(each.end, since + _PERIOD) - max(each.start, since) for each in stretches)
        return sum((each for each in overlaps if each > timedelta()), timedelta())

    # The worst 92 days begin as a stretch ends, or end as one begins.
    starts = {first, last, *(each.end for each in stretches), *(each.start - _PERIOD for each in stretches)}
    return min((free_from(since), since) for since in starts if first <= since <= last)


def _openings(window: Recurrence | None, span: Window) -> list[Window]:
    if window is None:
        return [span]
    found: list[Window] = []
    for start in rrulestr(window.rule, dtstart=window.first).between(
        span.start - window.length, span.end, inc=True
    ):
        joined = found.pop().start if found and found[-1].end >= start else start  # windows may overlap
        found.append(Window(joined, start + window.length))
    return found
