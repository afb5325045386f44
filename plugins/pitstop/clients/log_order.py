"""Whether a kernel log in plain text has its oldest line first or its newest, as its timestamps tell."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAY = rf"({'|'.join(_MONTHS)}) +(\d\d?) (\d\d):(\d\d):(\d\d)"
UPTIME = re.compile(r"\[\s*(\d{1,10}\.\d{6})\]")
KMSG = re.compile(r"^\d{1,4},\d{1,12},(\d{1,16}),[-c+]")  # in microseconds
DMESG_DATE = re.compile(rf"\[\w{{3}} {_DAY} (\d{{4}})\] (?!\[)")
_SYSLOG_DATE = re.compile(rf"^\W*{_DAY}")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_LEAP_YEAR = 2000  # stands in for the year that syslog leaves out
_DAYS = timedelta(days=1).total_seconds()
_NEAR = 60  # seconds, within which lines may be out of order, and a line may follow its boot's banner


class LogOrder:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}  # by clock
        self._lead = 0  # of the steps forward in time over those back
        self._leaps: set[bool] = set()  # for each long step of a calendar, whether it is forward

    @property
    def is_stamped(self) -> bool:
        return bool(self._last)

    @property
    def is_known(self) -> bool:
        return self._lead != 0

    @property
    def is_newest_first(self) -> bool:
        return self._lead < 0

    @property
    def is_jumbled(self) -> bool:
        """As when rotated files are joined in the order of their names."""
        return len(self._leaps) > 1 or self.is_newest_first in self._leaps

    def see(self, line: str) -> bool:
        """Whether the line has a timestamp."""
        times = dict(_times(line))
        for clock, seconds in times.items():
            self._step(clock, self._last.get(clock, seconds), seconds)
        self._last |= times
        return bool(times)

    def _step(self, clock: str, before: float, after: float) -> None:
        step = after - before
        if clock == "uptime" and abs(step) > _NEAR and min(before, after) < 1:
            return  # a boot begins there, whichever way the log runs
        if clock == "day of the year" and abs(step) > 330 * _DAYS:
            step = -step  # New Year
        elif clock == "day of the year" and abs(step) > 180 * _DAYS:
            self._leaps |= {True, False}  # New Year or not
        if clock != "uptime" and abs(step) > _NEAR:
            self._leaps.add(step > 0)
        if step:
            self._lead += 1 if step > 0 else -1


def _times(line: str) -> Iterator[tuple[str, float]]:
    """In seconds, by each clock that the line shows."""
    if found := UPTIME.search(line):
        yield "uptime", float(found[1])
    elif found := KMSG.match(line):
        yield "uptime", int(found[1]) / 1e6
    with suppress(ValueError, OverflowError):  # there is no such day
        if found := DMESG_DATE.search(line):
            yield "date", _seconds(found, int(found[6]))
        elif found := _SYSLOG_DATE.match(line):
            yield "day of the year", _seconds(found, _LEAP_YEAR)
        elif found := _ISO_DATE.search(line):
            moment = datetime.fromisoformat(found[0])
            yield "date", moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _seconds(found: re.Match[str], year: int) -> float:
    day, hour, minute, second = map(int, found.group(2, 3, 4, 5))
    return datetime(year, _MONTHS.index(found[1]) + 1, day, hour, minute, second, tzinfo=UTC).timestamp()
