"""The times that a job or its owner writes. They are input: one that makes no sense is ignored."""

from datetime import UTC, datetime, timedelta

from pitstop.model.annotations import EXPECTED_END, LAST_CHECKPOINT, LAST_PROGRESS
from pitstop.model.fleet import Workload
from pitstop.model.text import parse_time

CLOCK_SKEW = timedelta(minutes=2)
_OF_THE_PAST = (LAST_CHECKPOINT, LAST_PROGRESS)
_NONE_YET = "never"


def latest(workload: Workload, key: str, now: datetime) -> datetime | None:
    return max(filter(None, (_time(key, text, now) for text in set(workload.annotated(key)))), default=None)


def ignored(workload: Workload, now: datetime) -> list[str]:
    """A sentence for each annotation that has such a value."""
    found = []
    for key in (EXPECTED_END, *_OF_THE_PAST):
        texts = set(workload.annotated(key)) - {_NONE_YET}
        if bad := [text for text in texts if _time(key, text, now) is None]:
            wanted = "a time that has passed" if key in _OF_THE_PAST else "a time"
            found.append(f"Pitstop ignores {key}: {min(bad)[:63]!r}. It should be {wanted}, in ISO 8601")
    return found


def _time(key: str, text: str, now: datetime) -> datetime | None:
    try:
        at = parse_time(text, default_zone=UTC)
    except ValueError:
        return None
    return None if key in _OF_THE_PAST and at > now + CLOCK_SKEW else at
