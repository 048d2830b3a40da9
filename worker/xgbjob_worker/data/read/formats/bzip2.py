"""Decompresses bzip2 with indexed_bzip2, which is many times as fast as Arrow, and uses several threads.

The library checks every CRC, but passes silently over a stream whose first bytes are damaged or cut off. So
at the end, the streams that it has read must make up the whole file.
"""

import atexit
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

from xgbjob_worker.data.errors import invalid
from xgbjob_worker.storage.files import Reader

MOST_THREADS = 8
CACHED_PAGES = 8
PROBE_PAGE_BYTES = 1 << 18
HEADER_BYTES = 4
FOOTER_BITS = 80
EMPTY_STREAMS = re.compile(rb"(BZh\d\x17rE8P\x90\0{4})+")
LONGEST_GAP = 1 << 20


def decompressed(reader: Reader, size: int, threads: int) -> Generator[bytes]:
    """The file's text, in chunks of `size` bytes. Closing the generator ends the library's threads."""
    with _opened(reader, size, threads) as stream:
        yield from iter(partial(stream.read, size), b"")
        for start, end in _gaps(stream.block_offsets(), reader.file.size):
            if end - start > LONGEST_GAP or not EMPTY_STREAMS.fullmatch(reader.between(start, end)):
                raise ValueError(f"it is not bzip2 from byte {start:,}")


def expansion(reader: Reader, probe: int) -> float:
    """The bytes of text for each of the file's, in the first blocks that hold `probe` bytes of text."""
    bits = text = 0
    with _opened(reader, PROBE_PAGE_BYTES, 1) as stream:
        while text < probe and stream.read(PROBE_PAGE_BYTES):
            bits, text = max(stream.available_block_offsets().items())
    return 8 * text / max(1, bits)


@contextmanager
def _opened(reader: Reader, page_bytes: int, threads: int) -> Iterator[Any]:
    """The library's reader. What goes wrong in it is raised as storage's error, or else as damage."""
    import indexed_bzip2

    source = _Source(reader, page_bytes)
    try:
        with indexed_bzip2.open(source, min(threads, MOST_THREADS)) as stream:
            atexit.register(stream.close)  # Its threads would abort an interpreter that exits under them.
            try:
                yield stream
            finally:
                atexit.unregister(stream.close)
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise source.error or invalid(f"the archive is damaged: {cause}") from None


def _gaps(offsets: dict[int, int], size: int) -> Iterator[tuple[int, int]]:
    """The ranges of bytes that belong to no stream.

    `offsets` gives the place in the text for the first bit of each block and footer, and for the end.
    """
    covered, in_stream = 0, False
    for (bit, before), (_, after) in pairwise(sorted(offsets.items())):
        if not in_stream and (start := bit // 8 - HEADER_BYTES) != covered:
            yield covered, start
        in_stream = after > before
        if not in_stream:
            covered = (bit + FOOTER_BITS + 7) // 8
    if covered != size:
        yield covered, size


class _Source(Reader):
    """Fetches a file by pages and keeps the last few, since the library reads small parts, and each twice."""

    def __init__(self, reader: Reader, page_bytes: int) -> None:
        super().__init__(reader.file)
        self._page_bytes = page_bytes
        self._page = lru_cache(CACHED_PAGES)(lambda start: reader.between(start, start + page_bytes))
        self.error: Exception | None = None
        """Why storage failed. It is kept here, since the library would turn it into an error of its own."""

    def _fetch(self, start: int, end: int) -> bytes:
        pages = () if self.error else range(start - start % self._page_bytes, end, self._page_bytes)
        try:
            return b"".join(self._page(page)[max(0, start - page) : end - page] for page in pages)
        except Exception as error:
            self.error = error
            return b""
