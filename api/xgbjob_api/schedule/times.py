"""`schedule` and `timeZone`: the instants that they stand for, in UTC.

cronsim parses the fields and finds the times. Daylight saving is treated as in Debian's cron: a fixed time
of day comes once a day, and a schedule whose minute or hour starts with `*` follows the clock.
"""

import functools
import heapq
import re
import zoneinfo
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from cronsim import CronSim, CronSimError

from xgbjob_api.cronjob import MACROS

_SOME_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_SOON = (timedelta(), timedelta(hours=3))
"""If the clocks go back between these, they show some times again that they have shown before."""


class InvalidScheduleError(ValueError):
    """`schedule` names no times."""


class UnknownTimeZoneError(ValueError):
    """`timeZone` is not in the tz database."""


class Times:
    """The times of a schedule. Raises InvalidScheduleError or UnknownTimeZoneError."""

    def __init__(self, schedule: str, time_zone: str) -> None:
        if time_zone not in _zones():
            raise UnknownTimeZoneError(f"{time_zone!r} is not a time zone: write one such as Europe/Berlin")
        self._zone = zoneinfo.ZoneInfo(time_zone)
        try:
            self._fields = _as_in_kubernetes(MACROS.get(schedule.strip(), schedule))
            next(CronSim(self._fields, _SOME_TIME))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "there is no such day"
            raise InvalidScheduleError(f"{schedule!r} is not a schedule: {cause}") from None

    def after(self, moment: datetime) -> Iterator[datetime]:
        """Yields the times after a moment, in order."""
        times: Iterable[datetime]
        if any(field.startswith("*") for field in self._fields.split()[:2]):
            times = heapq.merge(self._on_the_clock(moment, fold=0), self._on_the_clock(moment, fold=1))
        else:
            times = (each.astimezone(UTC) for each in CronSim(self._fields, moment.astimezone(self._zone)))
        for time in times:
            if time > moment:  # Both ways give some that have passed, or give one twice.
                yield (moment := time)

    def _on_the_clock(self, moment: datetime, fold: int) -> Iterator[datetime]:
        """Yields when the zone's clocks show a time, for the first time or with `fold` for the last.

        Given the zone, cronsim is wrong where the clocks change at midnight or by half an hour.
        """
        offsets = ((moment + ahead).astimezone(self._zone).utcoffset() for ahead in _SOON)
        start = moment.astimezone(UTC).replace(tzinfo=None) + min(each or timedelta() for each in offsets)
        for shown in CronSim(self._fields, start):
            time = shown.replace(tzinfo=self._zone, fold=fold).astimezone(UTC)
            if time.astimezone(self._zone).replace(tzinfo=None) == shown:  # Or the clocks skip it.
                yield time

    def between(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """Yields the times after `start`, up to and including `end`."""
        return takewhile(lambda time: time <= end, self.after(start))

    def latest(self, start: datetime, end: datetime) -> datetime | None:
        """The last of the times `between`, found without going through those of a long outage.

        cronsim can go backwards, but then misses times beside a change of the clocks.
        """
        span = timedelta(minutes=1)
        while True:
            found = max(self.between(max(start, end - span), end), default=None)
            if found or end - span <= start:
                return found
            span *= 2


@functools.cache
def _zones() -> frozenset[str]:
    return frozenset(zoneinfo.available_timezones() - {"localtime"})


def _as_in_kubernetes(schedule: str) -> str:
    """Spells out what cronsim would read otherwise than a CronJob does."""
    fields = schedule.replace("?", "*").split()
    if len(fields) != 5:
        raise CronSimError("it must have five fields")
    minute, hour, day, month, weekday = fields
    if re.search("[#Ll]", weekday):  # They can name an hour that the clocks skip every year, for ever.
        raise CronSimError("bad day-of-week")
    weekday = re.sub(r"(^|,)([0-6]|[A-Za-z]{3})/", r"\1\2-6/", weekday)  # cronsim would go on to 7, a Sunday.
    return " ".join((minute, hour, _days(day, "1-31"), month, _days(weekday, "0-6")))


def _days(field: str, all_days: str) -> str:
    """If both fields of days leave some out, a day need match only one. To cronsim, `*/2` leaves none out."""
    return "*" if {"*", "*/1"} & set(field.split(",")) else field.replace("*", all_days)
