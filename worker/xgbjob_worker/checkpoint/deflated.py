"""Bytes that are kept compressed, and are written and read a block at a time."""

import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Self

_BLOCK_BYTES = 1 << 15
_NO_HEADER = -zlib.MAX_WBITS


@dataclass(frozen=True)
class Deflated:
    """A bare deflate stream, as in a zip archive, with the size and the checksums of what it holds."""

    data: bytes | memoryview = field(compare=False, repr=False)
    size: int
    crc: int
    sha256: str

    @classmethod
    def of(cls, blocks: Iterable[bytes]) -> Self:
        """Compresses the blocks."""
        file, compressor = io.BytesIO(), zlib.compressobj(level=1, wbits=_NO_HEADER)

        def compressed() -> Iterator[bytes]:
            for block in blocks:
                file.write(compressor.compress(block))
                yield block
            file.write(compressor.flush())

        measures = _measure(compressed())
        return cls(file.getvalue(), *measures)

    @classmethod
    def read(cls, data: bytes | memoryview) -> Self:
        """Takes a stream as it is. Raises zlib.error if it is none."""
        return cls(data, *_measure(_inflate(data)))

    def blocks(self) -> Iterator[bytes]:
        return _inflate(self.data)


def _inflate(data: bytes | memoryview) -> Iterator[bytes]:
    decompressor = zlib.decompressobj(_NO_HEADER)
    for start in range(0, len(data), _BLOCK_BYTES):
        yield decompressor.decompress(data[start : start + _BLOCK_BYTES])
    if not decompressor.eof:
        raise zlib.error("the stream is cut short")


def _measure(blocks: Iterable[bytes]) -> tuple[int, int, str]:
    size, crc, sha256 = 0, 0, hashlib.sha256()
    for block in blocks:
        size, crc = size + len(block), zlib.crc32(block, crc)
        sha256.update(block)
    return size, crc, sha256.hexdigest()
