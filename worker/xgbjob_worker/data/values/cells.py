"""One column of a block: `TextCells` if it is stored as text, and otherwise `NumericCells`.

`pyarrow.array`, `pyarrow.scalar` and Arrow's `to_numpy` import pandas wherever it is installed, which costs
as much as reading a million rows. So values cross between Arrow and Python by the three functions at the end.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.dates import SECONDS_A_DAY
from xgbjob_worker.data.values.literals import ExactValue, ValueKind

Array = NDArray[Any]
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
EXACT_IN_A_FLOAT = 2**53
"""From here on, several integers round to the same float64."""
STRINGS = (pa.string(), pa.large_string(), pa.string_view())
BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())


@dataclass(frozen=True)
class TextCells:
    """Dictionary-encoded text, so that Python sees each distinct value once."""

    codes: Array
    """Each row's position in `strings`."""
    strings: list[str | None]
    """The distinct values, without padding. None stands for a missing value. Some may be unused."""
    decimal: str = "."
    from_text: bool = False
    """Whether they come from a text file, which has no types and no null."""
    padded: Sequence[str] = ()
    """The strings as Parquet stores them, if any has padding."""

    def __getitem__(self, rows: Array) -> "TextCells":
        return replace(self, codes=self.codes[rows])

    @cached_property
    def counts(self) -> Array:
        """The number of rows with each string."""
        return np.bincount(self.codes, minlength=len(self.strings))

    @property
    def present(self) -> Array:
        """Which rows have a value."""
        return np.array([string is not None for string in self.strings]).take(self.codes)

    def as_strings(self) -> "TextCells":
        return self

    def respelled(self, strings: list[str | None]) -> "TextCells":
        """The same rows, with another string for each code."""
        return replace(self, strings=strings)

    def translate(self, meaning: Callable[[str], Any], missing: Any, dtype: Any) -> Array:
        """Maps each row by `meaning`, which is called once for each string in use."""
        table = np.empty(len(self.strings), dtype)
        used = np.flatnonzero(self.counts)
        strings = map(self.strings.__getitem__, used.tolist())
        table[used] = np.array([missing if string is None else meaning(string) for string in strings], dtype)
        return table.take(self.codes)

    def coded(self, known: Mapping[str, int], other: Callable[[str], int]) -> Array:
        """Each row's code as a float32. `other` is asked for the strings in use that are not `known`."""
        get: Callable[[Any, float], float] = known.get
        table = np.fromiter(map(get, self.strings, repeat(np.nan)), np.float32, len(self.strings))
        for code in np.flatnonzero(np.isnan(table) & (self.counts > 0)).tolist():
            if (string := self.strings[code]) is not None:
                table[code] = other(string)
        return table.take(self.codes)


@dataclass(frozen=True)
class NumericCells:
    """Numbers, booleans, dates or times, in the type that they are stored in."""

    array: pa.Array
    kind: ValueKind

    def __getitem__(self, rows: Array) -> "NumericCells":
        return NumericCells(self.array.take(arrow_numbers(rows)), self.kind)

    @cached_property
    def values(self) -> Array:
        """The values as a model takes them: dates in days, times in seconds, and NaN where missing."""
        stored = self.array.type
        if pa.types.is_decimal(stored):
            return _decimals(self.array)
        if pa.types.is_boolean(stored):
            return _filled(self.array.cast(pa.uint8()))
        if not pa.types.is_temporal(stored):
            return _filled(self.array)
        values = (
            _in_days(self.ticks, stored) if self.kind == "date" else self.ticks / TICKS_A_SECOND[stored.unit]
        )
        return np.where(self.present, values, np.nan) if self.array.null_count else values

    @property
    def ticks(self) -> Array:
        """The integers that are stored, with 0 where missing."""
        array = self.array
        if pa.types.is_temporal(array.type):
            array = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
        return to_numpy(array.fill_null(_ZERO.cast(array.type)) if array.null_count else array)

    @property
    def present(self) -> Array:
        """Which rows have a value."""
        return to_numpy(pc.invert(self.array.is_null(nan_is_null=True)).cast(pa.uint8())).view(bool)

    def only(self, present: Array) -> "NumericCells":
        """The same cells, with the rows that are not `present` set to missing."""
        if present.all():
            return self
        mask = arrow_numbers(present.view(np.uint8)).cast(pa.bool_())
        return NumericCells(pc.if_else(mask, self.array, pa.nulls(1, self.array.type)[0]), self.kind)

    def among(self, bounds: Collection[ExactValue]) -> Array:
        """Which rows equal one of `bounds`."""
        found = np.isin(self.values, self._as_stored(bounds))
        amounts = {bound.amount for bound in bounds}
        return self._decided(found, found, amounts.__contains__) if self._may_round(bounds) else found

    def compared(self, op: Callable[[Any, Any], Any], bound: ExactValue) -> Array:
        """Which rows satisfy `op(value, bound)`, with no digit lost to rounding."""
        rounded = self._as_stored([bound])[0]
        holds: Array = op(self.values, rounded)
        if not self._may_round([bound]):
            return holds
        return self._decided(holds, self.values == rounded, lambda amount: op(amount, bound.amount))

    def as_strings(self) -> TextCells:
        """Each value in its canonical spelling."""
        stored = self.array.type
        encoded = self.array.dictionary_encode()
        distinct = encoded.dictionary
        texts: list[Any]
        if pa.types.is_duration(stored):
            digits = len(str(TICKS_A_SECOND[stored.unit])) - 1
            texts = [f"{ticks}e-{digits}" for ticks in distinct.view(pa.int64()).to_pylist()]
        else:
            plain = distinct.view(pa.timestamp(stored.unit)) if pa.types.is_timestamp(stored) else distinct
            texts = plain.cast(pa.string()).to_pylist()
        if not pa.types.is_integer(stored):
            texts = [None if text == "nan" else literals.canonical(text) or text for text in texts]
        return TextCells(_codes(encoded), [*texts, None])

    def _as_stored(self, bounds: Collection[ExactValue]) -> Array:
        """Rounds bounds to the column's precision, so that 0.1 equals the 0.1 of a float32 column."""
        with np.errstate(over="ignore"):
            dtype = self.values.dtype if self.values.dtype.kind == "f" else np.float64
            return np.array([bound.rounded for bound in bounds], dtype)

    def _may_round(self, bounds: Collection[ExactValue]) -> bool:
        """Whether a value that is not one of `bounds` could round to the same float."""
        stored = self.array.type
        if pa.types.is_integer(stored):
            return any(abs(bound.rounded) >= EXACT_IN_A_FLOAT for bound in bounds)
        return bool(pa.types.is_decimal(stored) or pa.types.is_timestamp(stored))

    def _decided(self, holds: Array, tied: Array, test: Callable[[Any], bool]) -> Array:
        """Corrects `holds` in the rows that rounding has `tied`, by a test of all their digits.

        Rounding keeps the order, so the other rows need none.
        """

        def passes(string: str) -> bool:
            return (value := literals.exact(string)) is not None and test(value.amount)

        rows = np.flatnonzero(tied)
        holds[rows] = self[rows].as_strings().translate(passes, False, bool)
        return holds


Cells = NumericCells | TextCells


def cells_of(array: pa.Array, name: str, *, from_text: bool, decimal: str = ".") -> Cells:
    """Wraps an Arrow array of any type that can be learnt from. `name` is the column's, for messages."""
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type) and not _is_text(array.type.value_type):
        array = array.dictionary_decode()
    elif _is_text(array.type):
        array = array.dictionary_encode()
    if not pa.types.is_dictionary(array.type):
        wider = _WIDER.get(array.type)
        if pa.types.is_decimal(array.type) and array.type.bit_width < 128:
            wider = pa.decimal128(array.type.precision, array.type.scale)
        return NumericCells(array.cast(wider) if wider else array, _kind(array.type, name))
    texts = _texts(array.dictionary, name, from_text)
    trimmed = pc.utf8_trim_whitespace(texts)
    padded = () if from_text or trimmed.equals(texts) else texts.to_pylist()
    return TextCells(_codes(array), [*trimmed.to_pylist(), None], decimal, from_text, padded)


def cells_of_strings(texts: Sequence[str | None]) -> TextCells:
    """As `cells_of` for a few strings of Python, where the calls into Arrow would cost more than the rest."""
    distinct = [text for text in dict.fromkeys(texts) if text is not None]
    codes = {text: code for code, text in enumerate([*distinct, None])}
    trimmed = [text.strip() for text in distinct]
    padded = () if trimmed == distinct else distinct
    return TextCells(np.array([codes[text] for text in texts], np.int32), [*trimmed, None], padded=padded)


def _kind(stored: pa.DataType, name: str) -> ValueKind:
    types = pa.types
    if (
        types.is_integer(stored)
        or types.is_floating(stored)
        or types.is_decimal(stored)
        or types.is_null(stored)
    ):
        return "number"
    if types.is_boolean(stored):
        return "boolean"
    if types.is_date(stored) or types.is_timestamp(stored):
        return "date"
    if types.is_time(stored) or types.is_duration(stored):
        return "time"
    raise invalid(f"column {shown(name)} has the type {stored}, which cannot be learnt: add it to data.drop")


def _is_text(stored: pa.DataType) -> bool:
    return stored in STRINGS or stored in BINARIES or bool(pa.types.is_fixed_size_binary(stored))


def _codes(encoded: pa.DictionaryArray) -> Array:
    """Each row's dictionary code. A null gets the code after the last value's."""
    codes = encoded.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(
            arrow_numbers(np.array([len(encoded.dictionary)], np.int32))[0]
        )
    return to_numpy(codes)


def _texts(dictionary: pa.Array, name: str, from_text: bool) -> pa.Array:
    """A dictionary's values as strings, though they may be stored as bytes."""
    if dictionary.type in STRINGS:
        return dictionary.cast(pa.large_string())
    if from_text:
        raise invalid(f"column {shown(name)} is not UTF-8: set data.encoding, such as to cp1252")
    return arrow_strings(
        [None if value is None else _spelled_bytes(value) for value in dictionary.to_pylist()]
    )


def _spelled_bytes(value: bytes) -> str:
    """Bytes as a string.

    Old writers store text as bytes. Other bytes are ids, and are spelled as a UUID or in hex.
    """
    text = value.decode(errors="surrogateescape")
    if "".join(text.split()).isprintable():
        return text
    return str(UUID(bytes=value)) if len(value) == 16 else value.hex()


def _filled(array: pa.Array) -> Array:
    """The numbers as a NumPy array, with NaN for null."""
    if not array.null_count:
        return to_numpy(array)
    floats = array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False)
    return to_numpy(floats.fill_null(_NAN.cast(floats.type)))


def _decimals(array: pa.Array) -> Array:
    """Converts decimals to the nearest floats.

    Arrow's own cast is off in the last digit, and makes 19.99 19.990000000000002.
    """
    stored = array.type
    if stored.bit_width == 128 and 0 <= stored.scale <= 22:  # Up to there a power of ten is an exact float.
        digits = _filled(array.view(pa.decimal128(stored.precision, 0)).cast(pa.float64()))
        if not (np.abs(digits) >= EXACT_IN_A_FLOAT).any():
            return np.asarray(digits / 10.0**stored.scale)
    return _filled(array.cast(pa.string()).cast(pa.float64()))


def _in_days(ticks: Array, stored: pa.DataType) -> Array:
    """Converts stored dates or timestamps to days, rounded in the same steps as `dates.days`."""
    if pa.types.is_date32(stored):
        return ticks
    if stored.unit == "ns":
        whole, rest = np.divmod(ticks, 1000)
        microseconds = whole + rest / 1000
    else:
        microseconds = ticks * (1e6 / TICKS_A_SECOND[stored.unit])
    return np.asarray(microseconds / (SECONDS_A_DAY * 1e6))


def to_numpy(array: pa.Array) -> Array:
    """Numbers with no null, as a numpy array that shares their memory."""
    return np.asarray(array.to_tensor().to_numpy())


def arrow_numbers(values: Array) -> pa.Array:
    """A NumPy array as an Arrow array."""
    if not len(values):  # DLPack refuses it.
        return pa.nulls(0, pa.from_numpy_dtype(values.dtype))
    return pa.Array.from_dlpack(np.ravel(values))  # Unlike ascontiguousarray, also for one row of a column.


def arrow_strings(strings: Sequence[str | None]) -> pa.Array:
    """Python strings as an Arrow array."""
    builder = pa.lib.StringBuilder()
    builder.append_values(strings)
    return builder.finish()


_ZERO, _NAN = arrow_numbers(np.zeros(1, np.uint8))[0], arrow_numbers(np.full(1, np.nan))[0]
_WIDER = {pa.null(): pa.float64(), pa.float16(): pa.float32(), pa.date64(): pa.timestamp("ms")}
