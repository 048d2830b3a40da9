"""Parses a string as a number, a boolean, a date or a time, and infers a column's type from its strings."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from xgbjob_worker.data.values import dates

ValueKind = Literal["number", "boolean", "date", "time", "category"]
"""A column's logical type."""

PLURALS = {"number": "numbers", "boolean": "booleans", "date": "dates", "time": "times", "category": "text"}
MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None")
)
"""The usual spellings of a missing value.

They are those of pandas, so that a frame read from the same file agrees.
"""
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
YES = frozenset(("true", "t", "yes", "y", "on", "1"))
NO = frozenset(("false", "f", "no", "n", "off", "0"))

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,79})(\.\d{0,80}([eE][-+]?\d{1,3})?|[eE][-+]\d{1,3})?", re.ASCII)
"""A number as a program prints it. `007`, `+49` and `12e3` are rather names."""
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,18})(\.0*)?", re.ASCII)
_FRACTION = re.compile(r"-?\d+\.\d*[1-9]0*", re.ASCII)
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE | re.ASCII)
VALUE_START = re.compile(rf"[-+.,\d]|inf|true|false|{dates.START}", re.IGNORECASE | re.ASCII)
"""Matches how a number, boolean, date or time starts. Other text is a category, and is spared the parsers."""
_FORMATTED_NUMBER = re.compile(r"[-+\u2212($€£¥\s]*\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-%)$€£¥\s]*")


class ExactValue(NamedTuple):
    """A value with none of its digits lost."""

    kind: ValueKind
    amount: Decimal | int
    """A number, 0 or 1, nanoseconds since 1970, or seconds since midnight."""

    @property
    def rounded(self) -> float:
        """The value as a model takes it."""
        return dates.days(int(self.amount)) if self.kind == "date" else float(self.amount)


def as_number(string: str, decimal: str = ".") -> float | None:
    """Parses a number with the given decimal mark.

    Like the other `as_` functions, it gives None for other text.
    """
    if decimal != ".":
        string = string.replace(".", "?").replace(decimal, ".")
    return float(string) if _NUMBER.fullmatch(string) else None


def as_boolean(string: str) -> float | None:
    return {"true": 1.0, "false": 0.0}.get(string.lower())


def as_answer(string: str) -> float | None:
    """Parses a value of a column that is known to hold booleans, which may then be `t`, `no` or `1`."""
    string = string.lower().removesuffix(".0")
    return 1.0 if string in YES else 0.0 if string in NO else None


def as_date(string: str) -> float | None:
    """Parses a date as days since 1970."""
    return None if (instant := dates.instant(string)) is None else dates.days(instant)


def as_time(string: str) -> float | None:
    """Parses a time as seconds since midnight."""
    return None if (time := dates.time_of_day(string)) is None else time / dates.NANOSECONDS


def parser(kind: ValueKind, decimal: str) -> Callable[[str], float | None]:
    """The function that parses the strings of a column of this kind."""
    others = {"boolean": as_answer, "date": as_date, "time": as_time}
    return others.get(kind, lambda string: as_number(string, decimal))


def exact(string: str, decimal: str = ".") -> ExactValue | None:
    """Parses a number, boolean, date or time with all of its digits. None for other text."""
    if not VALUE_START.match(string):
        return None
    if (number := as_number(string, decimal)) is not None:
        in_range = 0 < abs(number) < float("inf")
        return ExactValue("number", Decimal(string.replace(decimal, ".") if in_range else number))
    if (boolean := as_boolean(string)) is not None:
        return ExactValue("boolean", int(boolean))
    if (instant := dates.instant(string)) is not None:
        return ExactValue("date", instant)
    if (time := dates.time_of_day(string)) is not None:
        return ExactValue("time", Decimal(time) / dates.NANOSECONDS)
    return None


def quantity(string: str, decimal: str = ".") -> float | None:
    """The number that a model takes for a number, boolean, date or time. None for other text."""
    if not VALUE_START.match(string):
        return None
    if (number := as_number(string, decimal)) is not None:
        return number
    return None if (value := exact(string)) is None or value.kind == "number" else value.rounded


def as_whole(string: str) -> int | None:
    """Parses an integer written as `7` or `7.0`, but not `007`, which is a name."""
    whole = _WHOLE.fullmatch(string)
    return int(whole[1]) if whole and abs(int(whole[1])) < 2**63 else None


def canonical(string: str, decimal: str = ".") -> str | None:
    """The one spelling of a number, boolean, date or time, however it was stored. None for other text."""
    if _NUMERAL.fullmatch(numeral := string.replace(decimal, ".")):
        if numeral.isdigit():
            return numeral
        number = Decimal(numeral)
        if number == int(number):
            return str(int(number))
        return short if Decimal(short := repr(float(number))) == number else f"{number:f}".rstrip("0")
    if (value := exact(string)) is None or value.kind == "number":
        return None
    if value.kind == "boolean":
        return str(bool(value.amount))
    if value.kind == "date":
        return dates.spelled_instant(int(value.amount))
    return dates.spelled_time(int(value.amount * dates.NANOSECONDS))


def identifier(string: str, decimal: str = ".") -> str:
    """The one spelling of a string that names something: `7.0` is `7`, but `1.10` is not `1.1`."""
    if string.isdigit():
        return string
    if _UUID.fullmatch(string):
        return string.lower()
    if is_fraction(string, decimal):
        return string.replace(decimal, ".")
    return canonical(string, decimal) or string


def is_fraction(string: str, decimal: str = ".") -> bool:
    """Whether a string is a plain decimal number that is not whole."""
    return bool(_FRACTION.fullmatch(string.replace(decimal, ".")))


def infer_kind(strings: Collection[str | None], decimal: str) -> ValueKind | None:
    """The kind that most of these distinct strings look like. A few strays do not make numbers text."""
    present: Sequence[str] = [string for string in strings if string is not None and string not in MISSING]
    if not (sample := present[:: len(present) // 1000 + 1]):
        return None
    votes: dict[ValueKind, int] = {
        "date": sum(map(dates.looks_like_date, sample)),
        "number": sum(bool(_NUMBER.fullmatch(string) or _is_formatted_number(string)) for string in sample),
        "boolean": sum(as_boolean(string) is not None for string in sample),
        "time": sum(as_time(string) is not None for string in sample),
    }
    kind = max(votes, key=votes.__getitem__)
    return kind if 2 * votes[kind] >= len(sample) else "category"


def advice(string: str, column: str, decimal: str, *, trained: bool = False) -> str:
    """What to do about a string that does not fit its column. A `trained` one cannot change its role."""
    other = "," if decimal == "." else "."
    otherwise = "" if trained else ", or list the column in data.categorical or data.drop"
    if string == column:
        return "it repeats the header: remove that line"
    if dates.looks_like_date(string) and as_date(string) is None:
        return f"write dates as 2024-12-31, and zones as +01:00{otherwise}"
    if as_number(string, other) is not None and as_number(string, decimal) is None:
        return f"set data.decimal to '{other}' if that is its decimal mark, or else remove the separators"
    if _is_formatted_number(string) and as_number(string, decimal) is None:
        return f"write numbers without units and separators{otherwise}"
    return f"add it to data.missing{otherwise}"


def _is_formatted_number(string: str) -> bool:
    """Whether a string is a number with units or separators, such as `1,5`, `$1,200.00` or `15%`, but not
    `10.0.0.1`.
    """
    return bool(_FORMATTED_NUMBER.fullmatch(string)) and (string.count(".") < 2 or "," in string)
