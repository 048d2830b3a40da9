"""`schedule` and `timeZone`: the instants that they stand for, in UTC.

cronsim parses the fields and finds the times. It treats daylight saving as Debian's cron does: a fixed time
of day comes once a day, and a schedule whose minute or hour starts with `*` follows the clock.
"""

import functools
import re
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from cronsim import CronSim, CronSimError

from xgbjob_api.cronjob import MACROS

_SOME_TIME = datetime(2000, 1, 1, tzinfo=UTC)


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
        for local in CronSim(self._fields, moment.astimezone(self._zone)):
            # From within a repeated hour, cronsim also gives times of its first pass.
            if (time := local.astimezone(UTC)) > moment:
                yield (moment := time)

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
    weekday = re.sub(r"(^|,)([0-6]|[A-Za-z]{3})/", r"\1\2-6/", weekday)  # cronsim would go on to 7, a Sunday.
    return " ".join((minute, hour, _days(day, "1-31"), month, _days(weekday, "0-6")))


def _days(field: str, all_days: str) -> str:
    """If both fields of days leave some out, a day need match only one. To cronsim, `*/2` leaves none out."""
    return "*" if {"*", "*/1"} & set(field.split(",")) else field.replace("*", all_days)
