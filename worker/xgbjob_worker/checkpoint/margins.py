"""The format of stored margins. The tracker uses it too, so it needs no numpy.

A *set* has the margins of all rows after one round, in *parts* of one rank and one data set each. A part is a
CRC-32 of the rest, the round, the size of the row numbers, those numbers, and the rows' float32 values.
Everything is little-endian. The tracker never decodes the numbers.
"""

import struct
import zlib
from typing import NamedTuple

from xgbjob_worker.protocol import Message

FORMAT_VERSION = 1
PART_BYTES = 1 << 20
"""The most values in a part. Its row numbers may add a quarter."""
VALUE_BYTES = 4
RANGE = struct.Struct("<II")
"""The start and the end of some bytes among a part's values."""
_CHECKSUM = struct.Struct("<I")
_HEAD = struct.Struct("<II")


class Part(NamedTuple):
    """What a set's index says of one part."""

    data_set: str
    rows: int
    lowest: int
    highest: int
    """Its row numbers lie between these two."""
    checksum: int = 0


class MarginIndex(Message):
    """Lists the parts of a set, or those that one rank offers for it."""

    format_version: int = FORMAT_VERSION
    name: str = ""
    """Given by the tracker. No two sets have the same."""
    fingerprint: str = ""
    round: int
    outputs: int
    rows: dict[str, int]
    """Those of all ranks, by data set."""
    parts: list[Part]

    @property
    def size(self) -> int:
        """About how many bytes the whole set takes."""
        values = sum(self.rows.values()) * self.outputs * VALUE_BYTES
        return values + values // 16


def seal(*pieces: bytes | bytearray | memoryview) -> bytes:
    """Joins the pieces, behind their checksum."""
    checksum = 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return b"".join([_CHECKSUM.pack(checksum), *pieces])


def checksum_of(sealed: bytes) -> int:
    """The checksum that some sealed bytes claim to have."""
    return int.from_bytes(sealed[: _CHECKSUM.size], "little")


def unseal(sealed: bytes) -> memoryview:
    """Returns what was sealed. Raises ValueError if that is missing or has changed."""
    content = memoryview(sealed)[_CHECKSUM.size :]
    if not content or zlib.crc32(content) != checksum_of(sealed):
        raise ValueError("its checksum is wrong")
    return content


def pack_part(round_: int, numbers: bytes, values: memoryview) -> bytes:
    return seal(_HEAD.pack(round_, len(numbers)), numbers, values)


def unpack_part(data: bytes, index: MarginIndex, position: int) -> tuple[memoryview, memoryview]:
    """Returns a part's row numbers and its values. Raises ValueError unless it is what the index lists."""
    content, listed = unseal(data), index.parts[position]
    if checksum_of(data) == listed.checksum and len(content) >= _HEAD.size:
        round_, size = _HEAD.unpack_from(content)
        numbers, values = content[_HEAD.size :][:size], content[_HEAD.size + size :]
        if (round_, len(values)) == (index.round, listed.rows * index.outputs * VALUE_BYTES):
            return numbers, values
    raise ValueError("it belongs to another set")
