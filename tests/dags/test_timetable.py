"""When runs are due: time zones, daylight saving and downtime."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.scheduler.dags.timetable import Timetable

PARIS = "Europe/Paris"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def following(schedule, start, count):
    moment, found = at(start), []
    for _ in range(count):
        moment = Timetable(schedule, PARIS).after(moment)
        found.append(f"{datetime.fromtimestamp(moment, ZoneInfo(PARIS)):%d %H:%M%z}"[:-2])
    return found


@pytest.mark.parametrize(
    ("schedule", "start", "expected"),
    [
        # A time that spring skips runs at the jump.
        ("30 2 * * *", "2025-03-29T00:00+01:00", ["29 02:30+01", "30 03:00+02", "31 02:30+02"]),
        # One that autumn repeats runs the first time.
        ("30 2 * * *", "2025-10-25T00:00+02:00", ["25 02:30+02", "26 02:30+02", "27 02:30+01"]),
        ("30 2 * * *", "2025-10-26T02:10+01:00", ["27 02:30+01"]),
        # With * for the hour, it goes by the hours that pass.
        ("30 * * * *", "2025-03-30T01:00+01:00", ["30 01:30+01", "30 03:30+02"]),
        ("30 * * * *", "2025-10-26T02:00+02:00", ["26 02:30+02", "26 02:30+01", "26 03:30+01"]),
        ("@daily", "2025-03-29T12:00+01:00", ["30 00:00+01", "31 00:00+02"]),
        (86400.0, "2025-03-29T12:00+01:00", ["30 01:00+01", "31 02:00+02"]),
    ],
)
def test_daylight_saving(schedule, start, expected):
    assert following(schedule, start, len(expected)) == expected


@settings(max_examples=150)
@given(
    st.sampled_from(["30 2 * * *", "*/20 * * * *", "0 1-3 * * *", "15,45 2 * * *", 5400.0]),
    st.sampled_from([at("2025-03-29T22:00Z"), at("2025-10-25T22:00Z")]),
    st.integers(0, 6 * 3600),
    st.integers(0, 6 * 3600),
)
def test_after_downtime_the_latest_missed_time_is_due(schedule, night, went_down, downtime):
    timetable = Timetable(schedule, PARIS)
    missed = [timetable.after(night + went_down)]
    now = missed[0] + downtime
    while (moment := timetable.after(missed[-1])) <= now:
        missed.append(moment)
    assert timetable.due(missed[0], now) == missed[-1]
    assert Timetable(schedule, PARIS, start=night, catchup=True).due(missed[0], now) == missed[0]


def test_a_new_dag_starts_now_unless_it_catches_up():
    start, now = at("2025-01-01T00:00Z"), at("2025-01-10T12:00Z")
    assert Timetable("@daily", start=start).first(now, None) == at("2025-01-11T00:00Z")
    assert Timetable("@daily", start=start, catchup=True).first(now, None) == start
    assert Timetable("@daily", start=start, end=now).first(now, None) is None
    assert (Timetable("@once").first(now, None), Timetable("@once").first(now, start)) == (now, None)
