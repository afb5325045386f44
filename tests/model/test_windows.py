from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitstop.model.text import parse_duration, parse_time, show_duration
from tests.rig.cluster_files import EVERY_DAY
from tests.rig.fleets import settings


def calendar(days=EVERY_DAY, start="22:00", end="06:00", timezone="America/Chicago", **more):
    return settings(
        timezone=timezone, windows=[{"days": days, "start": start, "end": end}], **more
    ).policy.calendar


def span(rules, at):
    window = rules.window_at(parse_time(at))
    return f"{window.start:%m-%d %H:%M} {window.end:%m-%d %H:%M}"


@pytest.mark.parametrize(
    ("at", "found"),
    [
        ("2027-01-15T21:59-06:00", "01-16 04:00 01-16 12:00"),
        ("2027-01-16T05:59-06:00", "01-16 04:00 01-16 12:00"),
        ("2027-01-16T06:00-06:00", "01-23 04:00 01-23 12:00"),
    ],
)
def test_a_window_belongs_to_the_day_on_which_it_starts(at, found):
    assert span(calendar("fri"), at) == found


def test_a_window_across_a_clock_change_keeps_its_wall_clock_times():
    assert span(calendar(), "2027-03-13T23:00-06:00") == "03-14 04:00 03-14 11:00"
    assert span(calendar(), "2027-11-06T23:00-05:00") == "11-07 03:00 11-07 12:00"


def test_a_start_that_the_clock_skips_or_repeats_opens_once():
    assert span(calendar(start="02:30"), "2027-03-14T00:00-06:00") == "03-14 08:30 03-14 11:00"
    assert span(calendar(start="01:30"), "2027-11-07T00:00-05:00") == "11-07 06:30 11-07 12:00"


def test_a_blackout_is_a_local_date_and_cuts_the_night_before_at_midnight():
    rules = calendar(blackouts="2027-01-12")
    assert span(rules, "2027-01-11T22:00-06:00") == "01-12 04:00 01-12 06:00"
    assert span(rules, "2027-01-12T00:00-06:00") == "01-14 04:00 01-14 12:00"


clocks = st.builds("{:02}:{:02}".format, st.integers(0, 23), st.sampled_from([0, 30]))


@given(
    st.lists(clocks, min_size=2, max_size=2, unique=True),
    st.sampled_from(["America/Chicago", "Australia/Lord_Howe", "America/Santiago", "Asia/Kolkata"]),
    st.datetimes(
        datetime.fromisoformat("2027-01-01"), datetime.fromisoformat("2028-01-01"), timezones=st.just(UTC)
    ),
)
def test_windows_come_in_order_and_avoid_blackouts(times, zone, at):
    blackout = (at + timedelta(days=2)).date()
    rules = calendar(start=times[0], end=times[1], timezone=zone, blackouts=str(blackout))
    windows = list(islice(rules.windows(at), 5))
    assert windows == sorted(set(windows))
    for window in windows:
        assert max(at, window.start) < window.end
        for moment in (window.start, window.end - timedelta(seconds=1)):
            assert moment.astimezone(rules.zone).date() != blackout


@pytest.mark.parametrize(("text", "shown"), [("90s", "1m 30s"), (" 1H 30m", "1h 30m"), ("1.5d", "1d 12h")])
def test_durations(text, shown):
    assert show_duration(parse_duration(text)) == shown
