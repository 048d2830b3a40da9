"""Parses dates and times of day as exports write them. Only forms that can be read in one way are taken."""

import re
from datetime import UTC, datetime, time, timedelta

NANOSECONDS = 10**9
SECONDS_A_DAY = 86_400
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4})"
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
_WEEKDAY = rf"(?:(?:{_WEEKDAYS})[a-z]*\.?,? +)?"
START = "|".join([_WEEKDAYS, *(name[:3] for name in _NAMES.split())])
"""A pattern for how a date starts, if not with a digit."""
_REST = r"(?:(?:,? +|[T:])(?P<clock>\d.*))?"
_FORMS = [
    re.compile(form + _REST, re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        rf"{_YEAR}[-/ ]{_MONTH}[-/ ]{_DAY}",
        rf"{_WEEKDAY}{_DAY}[-/ ]?{_MONTH},?[-/ ]?{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[-/ ]+{_DAY}(?:, *|[-/ ]){_YEAR}",
    )
]
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d)(?::(?P<seconds>\d\d))?)?)?(?: UTC)?",
    re.IGNORECASE | re.ASCII,
)
_DATE_LIKE = re.compile(
    rf"(\d\d?([./-]\d\d?[./-]|[ -]{_MONTH}[ -])(\d\d){{1,2}}|\d{{4}}[./-]\d\d?[./-]\d\d?)([ T].*)?",
    re.IGNORECASE,
)


def instant(string: str) -> int | None:
    """Nanoseconds since 1970, for a date with its year first or its month by name. No zone means UTC."""
    if not (found := _form_of(string)):
        return None
    month = _MONTHS.get(found["month"].lower()) or int(found["month"])
    try:
        days = (datetime(int(found["year"]), month, int(found["day"]), tzinfo=UTC) - EPOCH).days
    except ValueError:
        return None
    clock = _clock(found["clock"]) if found["clock"] else (0, 0)
    return clock and (days * SECONDS_A_DAY - clock[1]) * NANOSECONDS + clock[0]


def time_of_day(string: str) -> int | None:
    """Nanoseconds since midnight, by the clock that is written."""
    clock = _clock(string) if ":" in string[1:3] else None
    return clock and clock[0]


def looks_like_date(string: str) -> bool:
    """Whether a string is meant as a date, even one that cannot be read, such as `01/02/2024`."""
    return bool(_DATE_LIKE.fullmatch(string) or _form_of(string))


def days(nanoseconds: int) -> float:
    """Converts nanoseconds to days.

    It rounds in the same steps as a stored timestamp, so that both give the same number.
    """
    microseconds, rest = divmod(nanoseconds, 1000)
    return (float(microseconds) + rest / 1000) / (SECONDS_A_DAY * 1e6)


def spelled_instant(nanoseconds: int) -> str:
    """Writes an instant in UTC, and no longer than it takes: `2024-12-31` or `2024-12-31 23:59:59.5`."""
    day, rest = divmod(nanoseconds, SECONDS_A_DAY * NANOSECONDS)
    try:
        date = (EPOCH + timedelta(day)).date().isoformat()
    except OverflowError:  # An offset has taken it past the year 9999.
        date = str(day)
    return f"{date} {spelled_time(rest)}" if rest else date


def spelled_time(nanoseconds: int) -> str:
    """Writes a time of day as `23:59:59`, with a fraction only if it has one."""
    seconds, fraction = divmod(nanoseconds, NANOSECONDS)
    whole = time(seconds // 3600, seconds // 60 % 60, seconds % 60).isoformat()
    return f"{whole}.{fraction:09d}".rstrip("0") if fraction else whole


def _form_of(string: str) -> re.Match[str] | None:
    return next(filter(None, (form.fullmatch(string) for form in _FORMS)), None) if len(string) > 7 else None


def _clock(string: str) -> tuple[int, int] | None:
    """Nanoseconds since midnight, and the seconds by which its zone is ahead of UTC."""
    if not (found := _CLOCK.fullmatch(string)):
        return None
    hour, minute, second, hours, minutes, seconds = (
        int(part or 0) for part in found.group("hour", "minute", "second", "hours", "minutes", "seconds")
    )
    if hour > (12 if found["half"] else 23) or hours > 23 or max(minute, second, minutes) > 59:
        return None
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "pm")
    fraction = int((found["fraction"] or "")[:9].ljust(9, "0"))
    offset = (hours * 3600 + minutes * 60 + seconds) * (-1 if found["sign"] == "-" else 1)
    return (hour * 3600 + minute * 60 + second) * NANOSECONDS + fraction, offset
