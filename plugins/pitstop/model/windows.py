"""Maintenance windows and blackouts, as instants in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import product, takewhile
from zoneinfo import ZoneInfo

DAY = timedelta(days=1)
LOOK_AHEAD_DAYS = 800
_CLOCK_CHANGE = timedelta(hours=1)
_WEEK = 7 * DAY


@dataclass(frozen=True, order=True)
class Window:
    start: datetime
    end: datetime

    def is_open(self, at: datetime) -> bool:
        return self.start <= at < self.end


@dataclass(frozen=True)
class WeeklyWindow:
    days: frozenset[int]  # Monday is 0
    start: timedelta  # wall-clock time after the day's midnight
    end: timedelta  # over 24 hours where the window crosses midnight


@dataclass(frozen=True)
class Calendar:
    zone: ZoneInfo
    weekly: tuple[WeeklyWindow, ...]
    blackouts: frozenset[date] = frozenset()

    def windows(self, since: datetime) -> Iterator[Window]:
        """Every window that has not ended by `since`, in order of opening."""
        first = self._day(since) - DAY
        for offset in range(LOOK_AHEAD_DAYS):
            day = first + offset * DAY
            yield from sorted(window for window in self._on(day) if window.end > since)

    def window_at(self, at: datetime) -> Window | None:
        """The window that is open at `at`, else the next one."""
        return next(self.windows(at), None)

    def within(self, other: "Calendar") -> "Calendar":
        """The times at which both have a window."""
        shared = []
        for (start, end), (other_start, other_end), shift in product(
            self._spans(), other._spans(), (-_WEEK, timedelta(), _WEEK)
        ):
            opens, closes = max(start, other_start + shift), min(end, other_end + shift)
            if opens < closes:
                day = opens // DAY
                shared.append(WeeklyWindow(frozenset({day % 7}), opens - day * DAY, closes - day * DAY))
        return replace(self, weekly=tuple(shared))

    def _spans(self) -> list[tuple[timedelta, timedelta]]:
        """From the start of the week."""
        return [(day * DAY + rule.start, day * DAY + rule.end) for rule in self.weekly for day in rule.days]

    def window_near(self, start: datetime) -> Window | None:
        """The window that opens at `start`, give or take a clock change."""
        near = takewhile(
            lambda each: each.start <= start + _CLOCK_CHANGE, self.windows(start - _CLOCK_CHANGE)
        )
        opening = (each for each in near if each.start >= start - _CLOCK_CHANGE)
        return min(opening, key=lambda each: abs(each.start - start), default=None)

    def ahead_of_blackout(self, deadline: datetime) -> datetime:
        """The deadline itself, or the start of the blackout in which it falls."""
        day = self._day(deadline)
        if day not in self.blackouts:
            return deadline
        while day - DAY in self.blackouts:
            day -= DAY
        return self._instant(day)

    def cut_at_blackout(self, window: Window) -> Window:
        """The part of `window` before the first blackout date that it touches. It may be empty."""
        day = self._day(window.start)
        while (midnight := self._instant(day)) < window.end:
            if day in self.blackouts:
                return Window(window.start, max(window.start, midnight))
            day += DAY
        return window

    def _on(self, day: date) -> Iterator[Window]:
        for rule in self.weekly:
            if day.weekday() in rule.days:
                window = self.cut_at_blackout(
                    Window(self._instant(day, rule.start), self._instant(day, rule.end))
                )
                if window.start < window.end:
                    yield window

    def _day(self, at: datetime) -> date:
        return at.astimezone(self.zone).date()

    def _instant(self, day: date, clock: timedelta = timedelta()) -> datetime:
        # Adding to a zoned time moves the wall clock. A time that a clock change skips lands just
        # after the gap, and one that it repeats means the first of the two.
        return (datetime.combine(day, time(), self.zone) + clock).astimezone(UTC)
