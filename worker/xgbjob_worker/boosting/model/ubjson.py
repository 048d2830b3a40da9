"""Reads and writes Universal Binary JSON as XGBoost does, with NumPy arrays for its typed ones."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_ARRAYS = {np.dtype(form): marker for marker, form in _NUMBERS.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def loads(data: bytes | bytearray) -> Any:
    """Parses a document. Its typed arrays are views of `data`."""
    at = 0

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        return bytes(data[at - size : at])

    def value() -> Any:
        nonlocal at
        marker = take(1)
        if form := _NUMBERS.get(marker):
            return struct.unpack(form, take(struct.calcsize(form)))[0]
        if marker == b"S":
            return take(value()).decode()
        if marker == b"{":
            members = {}
            while data[at] != ord("}"):
                key = take(value()).decode()
                members[key] = value()
            at += 1
            return members
        if marker != b"[":
            return _CONSTANTS[marker]
        if take(1) == b"#":
            return [value() for _ in range(value())]
        kind = _NUMBERS[take(2)[:1]]
        count = value()
        array = np.frombuffer(data, kind, count, at)
        at += array.nbytes
        return array

    return value()


def dumps(document: Any) -> bytes:
    return b"".join(_pieces(document))


def _pieces(value: Any) -> Iterator[Any]:
    """Yields the encoding of a value, without copying its arrays."""
    if isinstance(value, np.ndarray) and value.dtype == np.int8:  # XGBoost 2.1 has no typed array of these.
        yield b"[#" + _length(value)
        yield np.column_stack([np.full_like(value, ord("i")), value]).tobytes()
    elif isinstance(value, np.ndarray):
        yield b"[$" + _ARRAYS[value.dtype] + b"#" + _length(value)
        yield value.data
    elif isinstance(value, dict):
        yield b"{"
        for key in sorted(value):
            yield _length(key.encode()) + key.encode()
            yield from _pieces(value[key])
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _length(value)
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, str):
        yield b"S" + _length(value.encode()) + value.encode()
    elif value is None or isinstance(value, bool):
        yield next(marker for marker, constant in _CONSTANTS.items() if constant is value)
    else:
        marker = b"d" if isinstance(value, float) else _narrowest(value)
        yield marker + struct.pack(_NUMBERS[marker], value)


def _length(sized: Any) -> bytes:
    return b"L" + struct.pack(">q", len(sized))


def _narrowest(integer: int) -> bytes:
    """The marker of the narrowest integer type that XGBoost would choose."""
    widths = ((b"i", 7), (b"I", 15), (b"l", 31), (b"L", 63))
    return next(marker for marker, bits in widths if abs(integer) < 2**bits - 1)
