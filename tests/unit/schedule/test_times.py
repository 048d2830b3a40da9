"""A schedule's times, against a clock that is read every five minutes."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from xgbjob_api.schedule.times import InvalidScheduleError, Times, UnknownTimeZoneError

MINUTE = timedelta(minutes=1)


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("schedule", "zone", "start", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2026-03-28", "03-28T01:30 03-29T01:00 03-30T00:30"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25", "10-25T00:30 10-26T01:30"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25T01:10", "10-26T01:30"),
        ("@hourly", "Europe/Berlin", "2026-10-24T23:30", "10-25T00:00 10-25T01:00 10-25T02:00"),
        ("@daily", "Asia/Kathmandu", "2026-01-01", "01-01T18:15"),
        ("@weekly", "UTC", "2026-01-01", "01-04T00:00 01-11T00:00"),
        ("@monthly", "UTC", "2026-01-01", "02-01T00:00 03-01T00:00"),
        (" @yearly ", "UTC", "2025-06-01", "01-01T00:00"),
        ("0 0 ? feb MON-tue", "UTC", "2026-01-01", "02-02T00:00 02-03T00:00 02-09T00:00"),
        # As in a CronJob, a day must match either field, and a step ends on Saturday.
        ("0 0 */10 * 1", "UTC", "2026-01-01", "01-05T00:00 01-11T00:00 01-12T00:00"),
        ("0 0 2 * */6", "UTC", "2026-01-01", "01-02T00:00 01-03T00:00 01-04T00:00 01-10T00:00"),
        ("0 0 * * 1/2", "UTC", "2026-01-01", "01-02T00:00 01-05T00:00 01-07T00:00"),
    ],
)
def test_times(schedule, zone, start, expected):
    times = [utc(f"2026-{each}") for each in expected.split()]
    assert list(islice(Times(schedule, zone).after(utc(start)), len(times))) == times


@pytest.mark.parametrize(
    "schedule",
    ["", "* * * *", "0 0 0 * * *", "60 * * * *", "*/0 * * * *", "0 0 30 2 *", "@every 1h", "² * * * *"],
)
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(InvalidScheduleError, match="is not a schedule"):
        Times(schedule, "UTC")


@pytest.mark.parametrize(("weekday", "zone"), [("0L", "Europe/Berlin"), ("sun#2", "America/New_York")])
def test_no_schedule_can_name_only_an_hour_that_the_clocks_skip(weekday, zone):
    with pytest.raises(InvalidScheduleError, match="bad day-of-week"):
        Times(f"* 2 * 3 {weekday}", zone)


@pytest.mark.parametrize(
    "zone", ["Berlin", "Europe", "europe/berlin", "Local", "localtime", "../UTC", "/UTC"]
)
def test_a_bad_zone_is_refused(zone):
    with pytest.raises(UnknownTimeZoneError, match="is not a time zone"):
        Times("@daily", zone)


def test_the_latest_time_of_a_long_outage():
    start, end = utc("2000-01-01"), utc("2026-03-02T09:14:07")
    assert Times("* * * * *", "Europe/Berlin").latest(start, end) == utc("2026-03-02T09:14")
    assert Times("0 0 29 2 *", "UTC").latest(start, end) == utc("2024-02-29")
    assert Times("0 0 29 2 *", "UTC").latest(utc("2024-02-29"), end) is None


CHANGES = [
    ("Europe/Berlin", "2026-03-29T01:00"),
    ("Europe/Berlin", "2026-10-25T01:00"),
    ("America/Santiago", "2026-04-05T03:00"),  # At midnight.
    ("America/Santiago", "2026-09-06T04:00"),
    ("Australia/Lord_Howe", "2026-04-04T15:00"),  # By half an hour.
    ("Australia/Lord_Howe", "2026-10-03T15:30"),
    ("Antarctica/Troll", "2026-03-29T01:00"),  # By two hours.
    ("Antarctica/Troll", "2026-10-25T01:00"),
]
MINUTES = {"0": [0], "30": [30], "10,45": [10, 45], "*/20": [0, 20, 40]}
HOURS = {"*": range(24), "*/3": range(0, 24, 3), "1-3": [1, 2, 3]} | {str(h): [h] for h in (0, 1, 2, 3, 23)}


def by_the_clock(clock, minute, hour, weekday):
    """A fixed time comes when the clock first reaches or passes it, and any other whenever it shows it."""
    reached = clock[0][1]
    for instant, shown in clock[1:]:
        passed = [reached + MINUTE * (step + 1) for step in range((shown - reached) // MINUTE)]
        reached = max(reached, shown)
        if any(
            each.minute in MINUTES[minute]
            and each.hour in HOURS[hour]
            and weekday in ("*", str(each.isoweekday() % 7))
            for each in ([shown] if "*" in minute + hour else passed)
        ):
            yield instant


@pytest.mark.parametrize(("zone", "change"), CHANGES)
def test_each_time_comes_once_around_a_change_of_the_clocks_wherever_the_search_starts(zone, change):
    chance, instants = random.Random(change), [utc(change) + MINUTE * step for step in range(-1500, 1500, 5)]
    clock = [(each, each.astimezone(ZoneInfo(zone)).replace(tzinfo=None)) for each in instants]
    assert clock[-1][1] - clock[0][1] != instants[-1] - instants[0]
    for minute in MINUTES:
        for hour in HOURS:
            weekday = chance.choice("*0")
            times = Times(schedule := f"{minute} {hour} * * {weekday}", zone)
            expected = list(by_the_clock(clock, minute, hour, weekday))
            assert list(times.between(instants[0], instants[-1])) == expected, schedule
            for _ in range(3):
                now = utc(change) + timedelta(seconds=chance.uniform(-9000, 9000))
                assert list(times.between(now, instants[-1])) == [t for t in expected if t > now], schedule
                latest = max((t for t in expected if t <= now), default=None)
                assert times.latest(instants[0], now) == latest, schedule
