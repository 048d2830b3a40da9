"""Reads a text file as blocks of whole lines, whatever its compression and encoding."""

import codecs
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import IO
from zipfile import BadZipFile, ZipFile

import pyarrow as pa

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, listed, shown, too_large
from xgbjob_worker.data.read.formats.bzip2 import decompressed, expansion
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage.files import Reader

BLOCK_BYTES = 2 << 20
SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
}
USUAL_COMPRESSION_RATIO = 4
READ_AHEAD = 1 << 16
"""About how far a decompressor has read beyond what it has given out."""
LINE_END = re.compile(rb"\r\n?|\n")


def last_line_end(data: bytes, start: int = 0, end: int | None = None) -> int:
    """The offset after the last line break, or 0."""
    return data.rfind(b"\n", start, end) + 1 or data.rfind(b"\r", start, end) + 1


class TextFile:
    """A text file.

    Plain UTF-8 is cut into pieces by byte ranges. Anything else is one piece, read from its start.
    """

    def __init__(self, reader: Reader, options: ParseOptions) -> None:
        self._reader = reader
        self._options = options
        signature = reader.between(0, 10)
        self._compression = next((name for name, s in SIGNATURES.items() if re.match(s, signature)), None)
        try:
            "a".encode(options.encoding)
            self._encoding = codecs.lookup(options.encoding).name.removesuffix("-sig")
        except LookupError:
            raise invalid(f"data.encoding {shown(options.encoding)} is not a known encoding") from None
        self.block_bytes = BLOCK_BYTES
        self.start = 0
        """The offset of the first row. A format moves it past its header."""
        self.head = self._read_head()
        """The first few lines, after those that are skipped."""

    @property
    def ranged(self) -> bool:
        """Whether it can be read by byte ranges."""
        return not self._compression and self._encoding == "utf-8"

    def piece_sizes(self) -> list[int]:
        """About how many bytes each piece would take as plain text."""
        size = self._reader.file.size
        if not self.ranged:
            return [size * (USUAL_COMPRESSION_RATIO if self._compression else 1)]
        return [min(self.block_bytes, size - start) for start in range(self.start, size, self.block_bytes)]

    def count_lines(self, piece: int | None, probe: int) -> float:
        """About how many lines a piece has, or the whole file, judged by at most `probe` bytes of text."""
        if self.ranged:
            sizes = self.piece_sizes()
            return (
                _lines(self.head) * (sum(sizes) if piece is None else sizes[piece]) / max(1, len(self.head))
            )
        view, lines, size = self._reader.view(), 0, 0
        for chunk in self._chunks(READ_AHEAD if self._compression else probe, view):
            lines, size = lines + _lines(chunk), size + len(chunk)
            if size >= probe and self._compression == "bz2":
                return lines / size * expansion(self._reader, probe) * self._reader.file.size
            if size >= probe:
                ahead = min(READ_AHEAD, view.tell() // 2) if self._compression else 0
                return lines * self._reader.file.size / (view.tell() - ahead)
        return lines

    def piece(self, number: int) -> bytes:
        """The lines that start in one range of a plain file."""
        start, before = self.start + number * self.block_bytes, 1 if number else 0
        for reach in (1 << 13, limits.LINE_BYTES + 1):
            text = self._reader.between(start - before, start + self.block_bytes + reach)
            last = LINE_END.search(text, self.block_bytes + before - 1)
            if last or start + self.block_bytes + reach >= self._reader.file.size:
                first = LINE_END.search(text) if number else None
                if number and not first:
                    return b""
                return _checked(text[first.end() if first else 0 : last.end() if last else None])
        raise _long_line()

    def stream(self, cut: Callable[[bytes], int] = last_line_end) -> Iterator[bytes]:
        """Reads the whole file in blocks. `cut` finds where the last whole row of some text ends."""
        rest, skip = b"", self.start
        for chunk in self._chunks(self.block_bytes, threads=self._options.threads):
            rest, skip = rest + chunk[skip:], max(0, skip - len(chunk))
            if end := cut(rest):
                yield _checked(rest[:end])
            rest = rest[end:]
            if len(rest) > limits.LINE_BYTES:
                raise _long_line()
        if rest:
            yield rest

    def _read_head(self) -> bytes:
        """Reads the first lines, and moves `start` past a byte-order mark, skipped lines and blank ones."""
        head, skipped = b"", 0
        for chunk in self._chunks(1 << 16):
            if not head and not self.start and chunk.startswith(codecs.BOM_UTF8):
                chunk, self.start = chunk[3:], 3
            head += chunk
            while skipped < self._options.skip_rows and (found := LINE_END.search(head, 0, len(head) - 1)):
                head, skipped, self.start = head[found.end() :], skipped + 1, self.start + found.end()
            if len(head) > 2 * limits.LINE_BYTES or len(head.splitlines()) > 8:
                break
        if b"\0" in head[:1024]:
            raise invalid(
                "it holds a NUL byte, which UTF-8 text does not: "
                "set data.encoding, such as to utf-16, or data.format, or leave the file out"
            )
        blank = re.match(rb"([ \t,;]*[\r\n])*", head)
        assert blank
        self.start += blank.end() if skipped == self._options.skip_rows else len(head)
        return head[blank.end() :] if skipped == self._options.skip_rows else b""

    def _chunks(self, size: int, view: Reader | None = None, threads: int = 1) -> Iterator[bytes]:
        """The whole file, as UTF-8. The position of a `view` shows how much of it has been fetched."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        try:
            with closing(self._decompressed(size, view, threads)) as chunks:
                for chunk in chunks:
                    yield chunk if self._encoding == "utf-8" else decoder.decode(chunk).encode()
        except UnicodeError:
            raise invalid(f"it is not {self._options.encoding} text: set data.encoding") from None
        except (BadZipFile, zlib.error, EOFError) as error:
            raise invalid(f"the archive is damaged: {error}") from None

    def _decompressed(self, size: int, view: Reader | None, threads: int) -> Generator[bytes]:
        if self._compression == "bz2":
            yield from decompressed(self._reader, size, threads)
            return
        with closing(self._open(size, view or self._reader.view())) as stream:
            while chunk := stream.read(size):
                yield chunk

    def _open(self, size: int, view: Reader) -> IO[bytes]:
        raw = io.BufferedReader(view, size)
        if self._compression == "zip":
            return _only_member(raw)
        return pa.CompressedInputStream(raw, self._compression) if self._compression else raw


def _lines(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")


def _only_member(raw: IO[bytes]) -> IO[bytes]:
    """Opens the one file in a zip archive."""
    try:
        archive = ZipFile(raw)
        names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX/)|/$", name)]
        if len(names) != 1:
            raise invalid(f"a zip archive must hold one file, and this holds {listed(names, 3) or 'none'}")
        return archive.open(names[0])
    except (BadZipFile, RuntimeError) as error:
        raise invalid(f"the archive cannot be read: {error}") from None


def _checked(text: bytes) -> bytes:
    """The text itself, unless it has a line past the limit."""
    offset = 0
    while len(text) - offset > limits.LINE_BYTES:
        offset = last_line_end(text, offset, offset + limits.LINE_BYTES + 1)
        if not offset:
            raise _long_line()
    return text


def _long_line() -> JobError:
    return too_large(
        f"a row is longer than the limit of {limits.LINE_BYTES:,} bytes: "
        "look for a quote that is never closed, and check data.format"
    )
