"""The span of time that a relative filter keeps, and the time from which a job counts it back."""

import contextlib
import re
from datetime import UTC, datetime, timedelta
from typing import Self

from xgbjob_api import duration
from xgbjob_api.base import Record

_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[-+]\d\d:\d\d))?", re.ASCII)
_EARLIEST = datetime.min.replace(tzinfo=UTC)


def parse_time(text: str) -> datetime:
    """A date, or an RFC 3339 time, in UTC and in whole seconds. Raises ValueError."""
    if _TIME.fullmatch(text.upper()):
        with contextlib.suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(text.upper())
            return time.replace(tzinfo=time.tzinfo or UTC, microsecond=0).astimezone(UTC)
    raise ValueError("write a date or a time with its zone, such as 2026-12-31 or 2026-12-31T02:00:00Z")


def spelled(time: datetime) -> str:
    """Writes a time in UTC, and midnight as its date alone."""
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z").removesuffix("T00:00:00Z")


class Window(Record):
    """The span of time that a filter with `last` keeps."""

    column: int | str
    """The filter's column."""
    start: datetime
    """The earliest time that it keeps."""
    end: datetime
    """It keeps what is before this time."""

    @classmethod
    def of(cls, column: int | str, last: str, as_of: datetime) -> Self:
        """Days and weeks are whole days in UTC, which leaves out the day that is still being written."""
        end = as_of.astimezone(UTC)
        if last.endswith(("d", "w")):
            end = end.replace(hour=0, minute=0, second=0)
        seconds = min(duration.seconds(last), (end - _EARLIEST) // timedelta(seconds=1))
        return cls(column=column, start=end - timedelta(seconds=seconds), end=end)

    def __str__(self) -> str:
        return f"{spelled(self.start)} <= {self.column} < {spelled(self.end)}"
