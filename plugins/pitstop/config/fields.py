"""The kinds of value in a cluster file. Each arrives as the text that its author typed."""

import difflib
import re
from datetime import date, timedelta
from functools import cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator, PlainValidator

from pitstop.model.text import parse_duration
from pitstop.rules.pools import Budget

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def suggestion(word: str, choices: list[str]) -> str:
    lowered = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), lowered, n=1)
    return f"; did you mean {lowered[close[0]]}?" if close else ""


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("needs a value" if value is None else "should be a single value")
    return value.strip()


def _duration(value: Any) -> timedelta:
    return parse_duration(_text(value))


def _positive_duration(value: Any) -> timedelta:
    if not (span := _duration(value)):
        raise ValueError("should be more than zero")
    return span


def _clock(value: Any) -> timedelta:
    found = re.fullmatch(r"(\d{1,2}):([0-5]\d)(?::00)?", _text(value), re.ASCII)
    if not found or (int(found[1]), int(found[2])) > (24, 0):
        raise ValueError(f'{value!r} is not a time of day; use the 24-hour clock, as in "22:00"')
    return timedelta(hours=int(found[1]), minutes=int(found[2]))


def _day(value: Any) -> int:
    word = _text(value).lower()
    for number, name in enumerate(DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{value!r} is not a day; list each one, from mon, tue, wed, thu, fri, sat and sun")


def _date(value: Any) -> date:
    try:
        day = date.fromisoformat(_text(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write it like 2027-01-15") from None
    if not 2000 <= day.year < 3000:
        raise ValueError(f"{value!r} is out of range")
    return day


@cache
def _zone_names() -> list[str]:
    return sorted(available_timezones())


def _zone(value: Any) -> ZoneInfo:
    name = _text(value)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = suggestion(name, _zone_names()) or "; use a name such as America/Chicago"
        raise ValueError(f"{name!r} is not an IANA time zone{hint}") from None


def _budget(value: Any) -> Budget:
    found = re.fullmatch(r"(\d{1,6})\s*(%?)", _text(value), re.ASCII)
    if not found or int(found[1]) < 1 or (found[2] and int(found[1]) > 100):
        raise ValueError(f"{value!r} should be a count of 1 or more, or a whole percentage from 1% to 100%")
    return Budget(int(found[1]), percent=bool(found[2]))


def _threshold(value: Any) -> float | None:
    found = re.fullmatch(r"none|(\d{1,3}(?:\.\d{1,3})?)\s*%", _text(value), re.ASCII)
    if not found:
        raise ValueError(f"{value!r} should be a percentage, such as 80%, or none")
    return float(found[1]) if found[1] else None


def _matching(pattern: str, description: str) -> PlainValidator:
    def check(value: Any) -> str:
        if not re.fullmatch(pattern, text := _text(value), re.ASCII):
            raise ValueError(f"{value!r} should be {description}")
        return text

    return PlainValidator(check)


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


OneOrMore = BeforeValidator(_as_list)
Duration = Annotated[timedelta, PlainValidator(_duration)]
PositiveDuration = Annotated[timedelta, PlainValidator(_positive_duration)]
Clock = Annotated[timedelta, PlainValidator(_clock)]
Day = Annotated[int, PlainValidator(_day)]
Date = Annotated[date, PlainValidator(_date)]
Zone = Annotated[ZoneInfo, PlainValidator(_zone)]
NodeBudget = Annotated[Budget, PlainValidator(_budget)]
ClusterName = Annotated[
    str,
    _matching(
        r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
        "up to 40 lower-case letters, digits and hyphens, starting with a letter",
    ),
]
Project = Annotated[str, _matching(r"[a-z0-9][a-z0-9.:-]{0,99}", "a Google Cloud project ID")]
Location = Annotated[str, _matching(r"[a-z][a-z0-9-]{1,62}", "a region or zone, such as us-central1")]
ObjectName = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "the name of a Kubernetes object")
]
ShortName = Annotated[
    str, _matching(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", "up to 40 lower-case letters, digits and hyphens")
]
PoolPattern = Annotated[
    str, _matching(r"[a-z0-9*][a-z0-9*-]{0,39}", "a node pool's name, in which * stands for any text")
]
GkeVersion = Annotated[
    str,
    _matching(r"\d{1,4}\.\d{1,4}\.\d{1,4}-gke\.\d{1,12}", "a whole GKE version, such as 1.35.6-gke.1300000"),
]
Threshold = Annotated[float | None, PlainValidator(_threshold)]
HttpUrl = Annotated[
    str, _matching(r"https?://[^\s@?#]{1,500}", "an http or https address, with no password in it")
]
