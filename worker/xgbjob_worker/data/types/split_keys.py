"""What `data.split` goes by, taken from a block's cells with none of their digits lost.

A float64 cannot hold a 19-digit id or a time in nanoseconds, so what it lacks is kept beside it.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
import pyarrow as pa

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
"""Those of a 64-bit integer that a float64 has no room for."""
_PARTS = np.dtype([("value", np.float64), ("rest", np.uint64)])


@dataclass(frozen=True)
class Keys:
    position: Array
    """Among the rows that pass the filter and have a label: of the block, or of all input once `shifted`."""
    qid: Array | None
    value: Array | None = None
    """The time, or a number that stands for the `by` column's value."""
    rest: Array | None = None
    """Orders and tells apart the rows with the same `value`. None where it is 0 throughout."""

    def shifted(self, start: int) -> "Keys":
        """With positions in the whole data set, for a block whose first row is at `start`."""
        return replace(self, position=self.position.astype(np.int64) + start)


def of_times(cells: Cells, values: Array, kind: literals.Kind | None) -> tuple[Array, Array | None]:
    """`values` are the cells as a model takes them. None is missing."""
    if kind != "date":
        return _of_numbers(cells, values)
    if isinstance(cells, TextCells):
        parts = cells.translate(
            lambda word: divmod(dates.instant(word) or 0, dates.NANOSECONDS), (0, 0), _PARTS
        )
        return _without_zeros(parts["value"], parts["rest"])
    if pa.types.is_date32(cells.array.type):
        return values * float(dates.SECONDS_A_DAY), None
    ticks = TICKS_A_SECOND[cells.array.type.unit]
    seconds, rest = np.divmod(cells.ticks, ticks)
    return _without_zeros(seconds.astype(np.float64), rest.astype(np.uint64) * (dates.NANOSECONDS // ticks))


def of_groups(cells: Cells) -> tuple[Array, Array | None]:
    """A number stands for itself, so that it splits alike however it is stored, and text for its hash."""
    if isinstance(cells, NumericCells) and cells.array.type != pa.float32():
        return _of_numbers(cells, cells.values)
    words = cells.as_words()

    def number(word: str) -> float:
        found = literals.quantity(word, words.decimal)
        return int.from_bytes(blake2b(word.encode(), digest_size=6).digest()) if found is None else found

    return _of_numbers(words, words.translate(number, np.nan, np.float64))


def _of_numbers(cells: Cells, values: Array) -> tuple[Array, Array | None]:
    values = values.astype(np.float64)
    rows = np.flatnonzero((np.abs(values) >= EXACT_IN_A_FLOAT) & np.isfinite(values))
    if not len(rows):
        return values, None
    large, rest = cells[rows], np.zeros(len(values), np.uint64)
    if isinstance(large, NumericCells) and pa.types.is_integer(large.array.type):
        high, rest[rows] = np.divmod(large.ticks, 1 << LOW_BITS)
        values[rows] = high * float(1 << LOW_BITS)
    else:
        words = large.as_words()
        parts = words.translate(lambda word: _parts(word, words.decimal), (0, 0), _PARTS)
        values[rows], rest[rows] = parts["value"], parts["rest"]
    return _without_zeros(values, rest)


def _parts(word: str, decimal: str) -> tuple[float, int]:
    value = literals.exact(word, decimal)
    assert value
    number = int(value.amount)
    rest = number % (1 << max(LOW_BITS, number.bit_length() - 53))
    return float(number - rest), rest % 2**64


def _without_zeros(values: Array, rest: Array) -> tuple[Array, Array | None]:
    return np.ascontiguousarray(values), np.ascontiguousarray(rest) if rest.any() else None
