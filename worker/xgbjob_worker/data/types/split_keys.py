"""Takes the values that `data.split` goes by from a block's cells, with none of their digits lost.

A float64 cannot hold a 19-digit id or a time in nanoseconds, so what it lacks is kept beside it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values import dates, literals
from xgbjob_worker.data.values.cells import (
    EXACT_IN_A_FLOAT,
    TICKS_A_SECOND,
    Array,
    Cells,
    NumericCells,
    TextCells,
)

LOW_BITS = 11
"""The bits of a 64-bit integer that a float64 has no room for."""
_PARTS = np.dtype([("value", np.float64), ("rest", np.uint64)])


@dataclass(frozen=True)
class SplitKeys:
    """What decides the data set of each row of a block."""

    position: Array
    """Each row's place among those that pass the filter and have a label: in the block, until it is
    `shifted`.
    """
    qid: Array | None
    value: Array | None = None
    """The time, or a number that stands for the `by` column's value."""
    rest: Array | None = None
    """Orders and tells apart the rows with the same `value`. None where it is 0 throughout."""
    label: Array | None = None
    """For `split.stratify`."""

    def shifted(self, start: int) -> "SplitKeys":
        """The keys with positions in the whole data set, for a block whose first row is at `start`."""
        return replace(self, position=self.position.astype(np.int64) + start)


def of_times(cells: Cells, values: Array, kind: literals.ValueKind | None) -> tuple[Array, Array | None]:
    """The `value` and the `rest` for `split.time`.

    `values` are the cells as a model takes them, and none is missing.
    """
    if kind != "date":
        return _of_numbers(cells, values)
    if isinstance(cells, TextCells):
        parts = cells.translate(
            lambda string: divmod(dates.instant(string) or 0, dates.NANOSECONDS), (0, 0), _PARTS
        )
        return _without_zeros(parts["value"], parts["rest"])
    if pa.types.is_date32(cells.array.type):
        return values * float(dates.SECONDS_A_DAY), None
    ticks = TICKS_A_SECOND[cells.array.type.unit]
    seconds, rest = np.divmod(cells.ticks, ticks)
    return _without_zeros(seconds.astype(np.float64), rest.astype(np.uint64) * (dates.NANOSECONDS // ticks))


def check_gap(gap: int | str | None, column: str, kind: literals.ValueKind | None) -> None:
    """Refuses a `split.gap` that is not in the terms of the time column."""
    timed = kind in ("date", "time")
    if gap and kind and timed != isinstance(gap, str):
        advice = f"give it a unit, as in {gap}d or {gap}h" if timed else "write a number in their unit"
        raise invalid(
            f"data.split.gap is {gap}, but {shown(column)} holds {literals.PLURALS[kind]}: {advice}"
        )


def earlier_time(value: float, rest: int, gap: int) -> tuple[float, int]:
    """The `value` and the `rest` of the time that is `gap` before another. Dates count in seconds."""
    if math.isfinite(value) and max(abs(value), abs(value - gap)) >= EXACT_IN_A_FLOAT:
        number = int(value) + rest - gap
        return _divided(number) if abs(number) >= EXACT_IN_A_FLOAT else (float(number), 0)
    return value - gap, rest


def spelled_times(times: Sequence[tuple[float, int]], kind: literals.ValueKind) -> list[int | float | str]:
    """Times for a report, from each one's `value` and `rest`. All dates have a clock if any needs one."""
    if kind == "time":
        return [(datetime.min + timedelta(seconds=value)).time().isoformat() for value, _ in times]
    if kind != "date":
        return [
            int(value) + rest if value.is_integer() else value if math.isfinite(value) else str(value)
            for value, rest in times
        ]
    days = not any(value % dates.SECONDS_A_DAY or rest for value, rest in times)
    return [
        np.datetime_as_string(np.datetime64(int(value), "s"), "D" if days else "s")
        + f".{rest:09}".rstrip("0").rstrip(".")
        for value, rest in times
    ]


def of_groups(cells: Cells) -> tuple[Array, Array | None]:
    """The `value` and the `rest` for `split.by`.

    A number stands for itself, so that it splits alike however it is stored, and text for its hash.
    """
    if isinstance(cells, NumericCells) and cells.array.type != pa.float32():
        return _of_numbers(cells, cells.values)
    strings = cells.as_strings()

    def number(string: str) -> float:
        found = literals.quantity(string, strings.decimal)
        return int.from_bytes(blake2b(string.encode(), digest_size=6).digest()) if found is None else found

    return _of_numbers(strings, strings.translate(number, np.nan, np.float64))


def _of_numbers(cells: Cells, values: Array) -> tuple[Array, Array | None]:
    """Divides numbers into the part that a float64 holds, and the rest."""
    values = values.astype(np.float64)
    rows = np.flatnonzero((np.abs(values) >= EXACT_IN_A_FLOAT) & np.isfinite(values))
    if not len(rows):
        return values, None
    large, rest = cells[rows], np.zeros(len(values), np.uint64)
    if isinstance(large, NumericCells) and pa.types.is_integer(large.array.type):
        high, rest[rows] = np.divmod(large.ticks, 1 << LOW_BITS)
        values[rows] = high * float(1 << LOW_BITS)
    else:
        strings = large.as_strings()
        parts = strings.translate(lambda string: _parts(string, strings.decimal), (0, 0), _PARTS)
        values[rows], rest[rows] = parts["value"], parts["rest"]
    return _without_zeros(values, rest)


def _parts(string: str, decimal: str) -> tuple[float, int]:
    value = literals.exact(string, decimal)
    assert value
    return _divided(int(value.amount))


def _divided(number: int) -> tuple[float, int]:
    rest = number % (1 << max(LOW_BITS, number.bit_length() - 53))
    return float(number - rest), rest % 2**64


def _without_zeros(values: Array, rest: Array) -> tuple[Array, Array | None]:
    return np.ascontiguousarray(values), np.ascontiguousarray(rest) if rest.any() else None
