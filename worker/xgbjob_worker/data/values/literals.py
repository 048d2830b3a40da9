"""What a piece of text stands for: a number, a boolean, a date, a time, nothing, or just itself."""

import re
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from xgbjob_worker.data.values import dates

Kind = Literal["number", "boolean", "date", "time", "category"]
"""A column's logical type."""

PLURALS = {"number": "numbers", "boolean": "booleans", "date": "dates", "time": "times", "category": "text"}
MISSING = frozenset(
    ("", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan", "NULL", "null", "None")
)
"""As in pandas, so that a frame read from the same file has the same gaps."""
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
YES = frozenset(("true", "t", "yes", "y", "on", "1"))
NO = frozenset(("false", "f", "no", "n", "off", "0"))

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII)
_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,79})(\.\d{0,80}([eE][-+]?\d{1,3})?|[eE][-+]\d{1,3})?", re.ASCII)
"""A number as a program prints it. `007`, `+49` and `12e3` are rather names."""
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,18})(\.0*)?", re.ASCII)
_FRACTION = re.compile(r"-?\d+\.\d*[1-9]0*", re.ASCII)
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE | re.ASCII)
VALUE_START = re.compile(rf"[-+.,\d]|inf|true|false|{dates.FIRST_WORDS}", re.IGNORECASE | re.ASCII)
"""Text that starts otherwise is a category, and is spared the parsers."""
_DRESSED_NUMBER = re.compile(r"[-+\u2212($€£¥\s]*\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-%)$€£¥\s]*")


class Exact(NamedTuple):
    """A value with none of its digits lost."""

    kind: Kind
    amount: Decimal | int
    """A number, 0 or 1, nanoseconds since 1970, or seconds since midnight."""

    @property
    def rounded(self) -> float:
        """As a model takes it."""
        return dates.days(int(self.amount)) if self.kind == "date" else float(self.amount)


def as_number(word: str, decimal: str = ".") -> float | None:
    if decimal != ".":
        word = word.replace(".", "?").replace(decimal, ".")
    return float(word) if _NUMBER.fullmatch(word) else None


def as_boolean(word: str) -> float | None:
    return {"true": 1.0, "false": 0.0}.get(word.lower())


def as_answer(word: str) -> float | None:
    """For a column that is known to hold booleans, which may then be `t`, `no` or `1`."""
    word = word.lower().removesuffix(".0")
    return 1.0 if word in YES else 0.0 if word in NO else None


def as_date(word: str) -> float | None:
    """Days since 1970."""
    return None if (instant := dates.instant(word)) is None else dates.days(instant)


def as_time(word: str) -> float | None:
    """Seconds since midnight."""
    return None if (time := dates.time_of_day(word)) is None else time / dates.NANOSECONDS


def parser(kind: Kind, decimal: str) -> Callable[[str], float | None]:
    others = {"boolean": as_answer, "date": as_date, "time": as_time}
    return others.get(kind, lambda word: as_number(word, decimal))


def exact(word: str, decimal: str = ".") -> Exact | None:
    """What a word of any kind but a category stands for."""
    if not VALUE_START.match(word):
        return None
    if (number := as_number(word, decimal)) is not None:
        in_range = 0 < abs(number) < float("inf")
        return Exact("number", Decimal(word.replace(decimal, ".") if in_range else number))
    if (boolean := as_boolean(word)) is not None:
        return Exact("boolean", int(boolean))
    if (instant := dates.instant(word)) is not None:
        return Exact("date", instant)
    if (time := dates.time_of_day(word)) is not None:
        return Exact("time", Decimal(time) / dates.NANOSECONDS)
    return None


def quantity(word: str, decimal: str = ".") -> float | None:
    """The number that a model takes for a word of any kind but a category."""
    if not VALUE_START.match(word):
        return None
    if (number := as_number(word, decimal)) is not None:
        return number
    return None if (value := exact(word)) is None or value.kind == "number" else value.rounded


def as_whole(word: str) -> int | None:
    """For `7` and `7.0`, but not for `007`, which is a name."""
    whole = _WHOLE.fullmatch(word)
    return int(whole[1]) if whole and abs(int(whole[1])) < 2**63 else None


def canonical(word: str, decimal: str = ".") -> str | None:
    """The one spelling of a number, boolean, date or time, however it was stored. None for other text."""
    if _NUMERAL.fullmatch(numeral := word.replace(decimal, ".")):
        if numeral.isdigit():
            return numeral
        number = Decimal(numeral)
        if number == int(number):
            return str(int(number))
        return short if Decimal(short := repr(float(number))) == number else f"{number:f}".rstrip("0")
    if (value := exact(word)) is None or value.kind == "number":
        return None
    if value.kind == "boolean":
        return str(bool(value.amount))
    if value.kind == "date":
        return dates.spelled_instant(int(value.amount))
    return dates.spelled_time(int(value.amount * dates.NANOSECONDS))


def identifier(word: str, decimal: str = ".") -> str:
    """The one spelling of a word that names something: `7.0` is `7`, but `1.10` is not `1.1`."""
    if word.isdigit():
        return word
    if _UUID.fullmatch(word):
        return word.lower()
    if is_fraction(word, decimal):
        return word.replace(decimal, ".")
    return canonical(word, decimal) or word


def is_fraction(word: str, decimal: str = ".") -> bool:
    return bool(_FRACTION.fullmatch(word.replace(decimal, ".")))


def judge(words: Collection[str | None], decimal: str) -> Kind | None:
    """The kind that most of these distinct words look like. A few strays do not make numbers text."""
    present: Sequence[str] = [word for word in words if word is not None and word not in MISSING]
    if not (sample := present[:: len(present) // 1000 + 1]):
        return None
    votes: dict[Kind, int] = {
        "date": sum(map(dates.looks_like_date, sample)),
        "number": sum(bool(_NUMBER.fullmatch(word) or _is_dressed(word)) for word in sample),
        "boolean": sum(as_boolean(word) is not None for word in sample),
        "time": sum(as_time(word) is not None for word in sample),
    }
    kind = max(votes, key=votes.__getitem__)
    return kind if 2 * votes[kind] >= len(sample) else "category"


def advice(word: str, column: str, decimal: str, *, trained: bool = False) -> str:
    """What to do about a word that does not fit its column. A `trained` column cannot change its role."""
    other = "," if decimal == "." else "."
    otherwise = "" if trained else ", or list the column in data.categorical or data.drop"
    if word == column:
        return "it repeats the header: remove that line"
    if dates.looks_like_date(word) and as_date(word) is None:
        return f"write dates as 2024-12-31, and zones as +01:00{otherwise}"
    if as_number(word, other) is not None and as_number(word, decimal) is None:
        return f"set data.decimal to '{other}' if that is its decimal mark, or else remove the separators"
    if _is_dressed(word) and as_number(word, decimal) is None:
        return f"write numbers without units and separators{otherwise}"
    return f"add it to data.missing{otherwise}"


def _is_dressed(word: str) -> bool:
    """Such as `1,5`, `$1,200.00` or `15%`, but not `10.0.0.1`."""
    return bool(_DRESSED_NUMBER.fullmatch(word)) and (word.count(".") < 2 or "," in word)
