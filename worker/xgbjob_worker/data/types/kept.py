"""Carries input columns beside the features, for predictions and the report, with one type in all batches.

Parquet's keep their type, or get one that holds every file's. A text file's are numbers if every value in
every file is one, and otherwise text as written, so that `007` keeps its zeros.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xgbjob_api.base import Record
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.values.cells import (
    BINARIES,
    EXACT_IN_A_FLOAT,
    STRINGS,
    Array,
    NumericCells,
    arrow_numbers,
    arrow_strings,
    cells_of,
)
from xgbjob_worker.data.values.literals import MISSING

WHOLE = r"^(0|-?[1-9]\d{0,18})$"
FRACTION = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d\d?)?$"
TOO_PRECISE = r"[1-9][\d.]{17,}[1-9]"
DAYS_IN_NANOSECONDS = 106_751
"""How far from 1970 a timestamp in nanoseconds reaches."""
_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class KeptType(Record):
    """The type of a kept column in some block."""

    stored: str
    """An Arrow schema with that one type, in hex."""
    large: bool
    """Whether a float64, or a timestamp in nanoseconds, would fail to hold some of its values."""


def carried(array: pa.Array, positions: Array, *, from_text: bool) -> pa.Array:
    """A kept column's values at `positions`, as a plain array."""
    plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    taken = plain.cast(_PLAIN.get(plain.type, plain.type)).take(arrow_numbers(positions))
    return _without(taken, [""]) if from_text and pa.types.is_string(taken.type) else taken


def type_of(array: pa.Array, decimal: str, *, from_text: bool) -> KeptType:
    """The type that one block of a kept column needs."""
    if from_text and pa.types.is_string(array.type):
        array = _as_numbers(array, decimal)
    stored, large = array.type, False
    if pa.types.is_integer(stored) or pa.types.is_decimal(stored):
        large = bool(
            (np.abs(NumericCells(array, "number").values.astype(np.float64)) >= EXACT_IN_A_FLOAT).any()
        )
    elif pa.types.is_timestamp(stored):
        large = bool((np.abs(NumericCells(array, "date").values) >= DAYS_IN_NANOSECONDS).any())
    return KeptType(stored=pa.schema([("", stored)]).serialize().to_pybytes().hex(), large=large)


def common_type(name: str, found: Sequence[KeptType], field: str) -> pa.DataType:
    """The narrowest type that holds all blocks' values exactly, which at worst is text."""
    stored = sorted({each.stored for each in found})
    schemas = [pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(each))) for each in stored]
    types = [schema[0].type for schema in schemas if not pa.types.is_null(schema[0].type)]
    if len(types) < 2:
        return types[0] if types else pa.string()
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        if any(map(pa.types.is_nested, types)):
            raise invalid(
                f"{field}: the files hold {shown(name)} as {listed(list(map(str, types)))}, "
                "which no one type holds: remove it there"
            ) from None
        return pa.string()
    large = any(each.large for each in found)
    if pa.types.is_floating(common):
        return pa.string() if large else pa.float64()
    if large and pa.types.is_integer(common) and pa.uint64() in types:
        return common if pa.types.is_unsigned_integer(common) else pa.decimal128(20, 0)
    return pa.string() if large and pa.types.is_timestamp(common) and common.unit == "ns" else common


def typed(array: pa.Array, name: str, common: pa.DataType, decimal: str) -> pa.Array:
    """Casts one block of a kept column to the `common` type."""
    if array.type == common:
        return array
    if pa.types.is_string(array.type) and common not in (*STRINGS, *BINARIES):
        array = _as_numbers(array, decimal)
    if array.null_count == len(array):
        return pa.nulls(len(array), common)
    if common in STRINGS and array.type not in STRINGS:
        strings = cells_of(array, name, from_text=False).as_strings()
        array = arrow_strings(strings.strings).take(arrow_numbers(strings.codes))
    elif pa.types.is_decimal(array.type) and pa.types.is_floating(common):
        array = array.cast(pa.string())  # Arrow's own cast is off in the last digit.
    return array.cast(common)


def _as_numbers(array: pa.Array, decimal: str) -> pa.Array:
    """Text as numbers, if that loses nothing, and otherwise as it is."""
    strings = _without(pc.utf8_trim_whitespace(array), sorted(MISSING))
    if strings.null_count == len(strings):
        return pa.nulls(len(strings))
    if decimal != ".":
        strings = pc.replace_substring(pc.replace_substring(strings, ".", "?"), decimal, ".")
    if pc.all(pc.match_substring_regex(strings, WHOLE)).as_py():
        try:
            return strings.cast(pa.int64())
        except pa.ArrowInvalid:
            return array
    plain = pc.all(pc.match_substring_regex(strings, FRACTION)).as_py()
    exact = plain and not pc.any(pc.match_substring_regex(strings, TOO_PRECISE)).as_py()
    return strings.cast(pa.float64()) if exact else array


def _without(strings: pa.Array, missing: Sequence[str]) -> pa.Array:
    """The strings, with null for those in `missing`."""
    return pc.if_else(pc.is_in(strings, arrow_strings(missing)), pa.nulls(len(strings), pa.string()), strings)
