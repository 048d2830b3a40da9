"""Reads and writes Universal Binary JSON as XGBoost does, with NumPy arrays for its typed ones."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_ARRAYS = {np.dtype(form): marker for marker, form in _NUMBERS.items()}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


class EncodedArray(NamedTuple):
    """An array to write, whose items are UBJSON already."""

    length: int
    pieces: Iterable[bytes | memoryview]


def loads(data: bytes | bytearray) -> Any:
    """Parses a document. Its typed arrays are views of `data`."""
    return _Reader(data).value()


class _Reader:
    """A position in a document."""

    def __init__(self, data: bytes | bytearray) -> None:
        self._data, self._at = data, 0

    def value(self) -> Any:
        marker = self._take(1)
        if form := _NUMBERS.get(marker):
            return struct.unpack(form, self._take(struct.calcsize(form)))[0]
        if marker == b"S":
            return self._take(self.value()).decode()
        if marker == b"{":
            members = {}
            while self._data[self._at] != ord("}"):
                key = self._take(self.value()).decode()
                members[key] = self.value()
            self._at += 1
            return members
        if marker != b"[":
            return _CONSTANTS[marker]
        if self._take(1) == b"#":
            return [self.value() for _ in range(self.value())]
        kind = _NUMBERS[self._take(2)[:1]]
        count = self.value()
        array = np.frombuffer(self._data, kind, count, self._at)
        self._at += array.nbytes
        return array

    def _take(self, size: int) -> bytes:
        self._at += size
        return bytes(self._data[self._at - size : self._at])


def dumps(document: Any) -> bytes:
    return b"".join(pieces(document))


def pieces(value: Any) -> Iterator[Any]:
    """Yields the encoding of a value, without copying its arrays."""
    if isinstance(value, EncodedArray):
        yield b"[#" + _length(range(value.length))
        yield from value.pieces
    elif isinstance(value, np.ndarray) and value.dtype == np.int8:  # XGBoost 2.1 has no typed array of these.
        yield b"[#" + _length(value)
        yield np.column_stack([np.full_like(value, ord("i")), value]).tobytes()
    elif isinstance(value, np.ndarray):
        yield b"[$" + _ARRAYS[value.dtype] + b"#" + _length(value)
        yield value.data
    elif isinstance(value, dict):
        yield b"{"
        for key in sorted(value):
            yield _length(key.encode()) + key.encode()
            yield from pieces(value[key])
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _length(value)
        for item in value:
            yield from pieces(item)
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
