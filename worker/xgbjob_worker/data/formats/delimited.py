"""CSV and TSV. We find the rows' edges, so that a rank parses only its own blocks; Arrow parses them."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from xgbjob_api.spec.data import Data
from xgbjob_worker.data import limits, spelling
from xgbjob_worker.data.formats.csv_types import convert_options
from xgbjob_worker.data.formats.table import Block, Parse, Table, TangledError
from xgbjob_worker.data.formats.text import LINE_END, Text, last_line_end
from xgbjob_worker.data.mistakes import invalid, shown, too_large
from xgbjob_worker.storage.files import Reader

QUOTED = rb'"(?:[^"]++|"")*+"'
BYTES_A_COLUMN = 4096
"""A wide file gets larger blocks, so that each still holds many rows."""


class CsvTable(Table):
    written = True

    def __init__(self, reader: Reader, spec: Data) -> None:
        self._spec = spec
        self._text = Text(reader, spec)
        self._delimiter = _delimiter(spec, reader.file.location)
        mark = re.escape(self._delimiter.encode())
        opening = rb"(?<![^%s\r\n])" % mark
        self._padded = re.compile(rb"%s *(%s)" % (opening, QUOTED))
        self._closed = re.compile(
            rb'(?:[^"]++|(?<![^%s\r\n ])%s(?= *(?:[%s\r\n]|$))|(?<=[^%s\r\n])")*+'
            % (mark, QUOTED, mark, mark)
        )
        self._row = re.compile(rb"(?:%s *%s|[^\r\n])*+" % (opening, QUOTED))
        self.columns = self._read_header()
        self.indexes = [name for name in self.columns if re.fullmatch(r"Unnamed: \d+", name)]
        self._text.block_bytes = max(self._text.block_bytes, BYTES_A_COLUMN * len(self.columns))

    def weights(self) -> list[int]:
        return self._text.weights() if self.columns else []

    def blocks(self, piece: int | None, columns: Sequence[str], as_text: Collection[str]) -> Iterator[Parse]:
        if piece is not None and self._text.ranged:
            yield partial(self._parse_piece, piece, columns, as_text)
        else:
            yield from (
                partial(self._parse_block, t, columns, as_text) for t in self._text.stream(self._last_row_end)
            )

    def _parse_piece(self, piece: int, columns: Sequence[str], as_text: Collection[str]) -> Block:
        text = self._text.piece(piece)
        if piece and b'"' in text:
            self.doubtful = True
        if self._open_quote(text) is not None:
            raise TangledError
        return self._parse(text, columns, as_text)

    def _parse_block(self, text: bytes, columns: Sequence[str], as_text: Collection[str]) -> Block:
        if (quote := self._open_quote(text)) is not None:
            start = text[quote : quote + 60].decode(errors="replace")
            raise invalid(
                f"the quote that opens {shown(start)} is not closed at the end of a field: "
                "double each quote within a value, as Spark does with its option escape='\"'"
            )
        return self._parse(text, columns, as_text)

    def _open_quote(self, text: bytes) -> int | None:
        """Where the first quoted value starts that does not end, or not at the end of a field."""
        closed = self._closed.match(text) if b'"' in text else None
        return closed.end() if closed and closed.end() < len(text) else None

    def _last_row_end(self, text: bytes) -> int:
        end = last_line_end(text)
        while (quote := self._open_quote(text[:end])) is not None:
            if re.compile(QUOTED).match(text, quote, end):
                return end  # More text would not mend it, and parsing says so.
            end = last_line_end(text, 0, quote)
        return end

    def _parse(self, text: bytes, columns: Sequence[str], as_text: Collection[str]) -> Block:
        if b'"' in text and b' "' in text:
            text = self._padded.sub(rb"\1", text)
        wrong: list[Any] = []
        try:
            table = self._read(text, columns, as_text, wrong)
        except pa.ArrowInvalid as error:
            if wrong:
                raise invalid(
                    f"the row {shown(wrong[0].text)} has {wrong[0].actual_columns} fields, not "
                    f"{len(self.columns)}: mend it, or check data.delimiter and data.skipRows"
                ) from None
            if "UTF8" in str(error):
                raise invalid("it is not UTF-8 text: set data.encoding, such as to cp1252") from None
            raise
        return Block(table.num_rows, {name: _single(table[name]) for name in columns})

    def _read(self, text: bytes, columns: Sequence[str], as_text: Collection[str], wrong: list[Any]) -> Any:
        def skip_if_blank(row: Any) -> str:
            if not row.text.replace(self._delimiter, "").strip():
                return "skip"
            wrong.append(row)
            return "error"

        read = arrow_csv.ReadOptions(column_names=self.columns, use_threads=False, block_size=len(text) + 2)
        parse = arrow_csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        convert = convert_options(self._spec, columns, as_text)
        return arrow_csv.read_csv(pa.BufferReader(text or b"\n"), read, parse, convert)

    def _read_header(self) -> list[str]:
        spec, head = self._spec, self._text.head
        if not head.strip():
            return []
        first, end = self._fields(head, 0)
        self._check_shape(first, head, end)
        if spec.columns and len(spec.columns) != len(first):
            raise invalid(f"it has {len(first)} columns, but data.columns names {len(spec.columns)}")
        as_given = sorted(first) == sorted(spec.columns or ())
        has_header = spec.header if spec.header is not None else as_given or not spec.columns
        if has_header:
            self._text.start += end
        if spec.columns:
            if has_header and as_given:
                return first
            self.replaced = first if has_header else ()
            return spec.columns
        if not has_header:
            self.named = False
            return [str(position) for position in range(len(first))]
        if spec.header is None and self._looks_like_data(first, head[end:]):
            raise invalid(
                f"its first row, {shown(self._delimiter.join(first))}, looks like data: "
                "name the columns in data.columns, or set data.header to false, or to true if it is a header"
            )
        return [name or f"Unnamed: {position}" for position, name in enumerate(first)]

    def _looks_like_data(self, first: list[str], below: bytes) -> bool:
        """Mostly numbers; or like the next rows in some column, and nowhere a word above a number."""

        def numeric(*cells: str) -> int:
            return sum(spelling.as_number(cell, self._spec.decimal) is not None for cell in cells)

        if 2 * numeric(*first) >= sum(map(bool, first)):
            return True
        lines = (line.decode(errors="replace").split(self._delimiter) for line in below.splitlines()[:8])
        rows = [[cell.strip(' "') for cell in line] for line in lines if len(line) == len(first)]
        alike = False
        for name, *cells in zip(first, *rows, strict=True):
            if name not in spelling.MISSING and (numeric(*cells) or name in cells):
                if not numeric(name) and numeric(*cells):
                    return False
                alike = True
        return alike

    def _fields(self, head: bytes, start: int) -> tuple[list[str], int]:
        """The row at `start`, and the offset after it."""
        row = self._row.match(head, start)
        assert row
        if len(row[0]) > limits.LINE_BYTES:
            raise too_large(f"a row is longer than the limit of {limits.LINE_BYTES:,} bytes")
        text = row[0].decode(errors="replace")
        if "\ufffd" in text and not start:
            raise invalid("it is not UTF-8 text: set data.encoding, such as to cp1252")
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        try:
            fields = next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error:
            raise invalid(f"the row {shown(text)} cannot be cut into fields: check data.delimiter") from None
        ending = LINE_END.match(head, row.end())
        return [field.strip() for field in fields], ending.end() if ending else row.end()

    def _check_shape(self, first: list[str], head: bytes, end: int) -> None:
        """Names the usual causes of a first row that is not what it seems."""
        if len(first) > limits.COLUMNS:
            raise too_large(f"it has {len(first):,} columns, and the limit is {limits.COLUMNS:,}")
        line = re.sub(QUOTED, b"", head[:end]).decode()
        usual = max(",;\t|", key=line.count)
        if line.count(usual) >= len(first) and usual != self._delimiter and not self._spec.delimiter:
            raise invalid(f"its fields seem to be separated by {usual!r}: set data.delimiter to that")
        filled = sum(map(bool, first))
        below = head[end:].lstrip().splitlines()[:4]
        widest = max((line.count(self._delimiter.encode()) + 1 for line in below), default=0)
        if self._spec.header is not False and not self._spec.columns and filled == 1 and widest > 2:
            raise invalid(
                f"its first line, {shown(max(first))}, is not a header: "
                "set data.skipRows to the number of lines above the header"
            )


def _single(column: pa.ChunkedArray) -> pa.Array:
    """`combine_chunks` would copy even one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _delimiter(spec: Data, location: str) -> str:
    usual = "\t" if re.search(r"\.(tsv|tab)(\.\w+)?$", location, re.IGNORECASE) else ","
    delimiter = "\t" if spec.delimiter == "\\t" else spec.delimiter or usual
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise invalid(f"data.delimiter must be one ASCII character, or \\t, not {shown(delimiter)}")
    return delimiter
