"""Reads CSV and TSV. We find the rows' edges, so that Arrow parses only a rank's own blocks."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.read.column_names import distinct, in_given_spelling
from xgbjob_worker.data.read.formats.csv_types import TEXT_TYPE, convert_options
from xgbjob_worker.data.read.formats.header import HeadRows, sample_of
from xgbjob_worker.data.read.formats.quotes import Quotes
from xgbjob_worker.data.read.formats.table import Block, Parse, QuoteAcrossPiecesError, TableFile
from xgbjob_worker.data.read.formats.text import TextFile
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.storage.files import Reader

BYTES_A_COLUMN = 4096
"""The least size of a block for each column, so that a wide file's blocks still hold many rows."""

# Arrow would answer a worker's SIGTERM by cancelling the block in hand, which then looks like a damaged file.
pa.enable_signal_handlers(False)


class CsvTable(TableFile):
    """A CSV or TSV file. Opening it finds the delimiter and the header."""

    from_text = True

    def __init__(self, reader: Reader, options: ParseOptions) -> None:
        self._options = options
        self._text = TextFile(reader, options)
        sample = sample_of(self._text.head, options, reader.file.location)
        self._delimiter = sample.delimiter
        self._quotes = Quotes(sample.delimiter)
        self.columns, self.repeated = distinct(self._read_header(sample) if sample.rows else [])
        self.indexes = [name for name in self.columns if re.fullmatch(r"Unnamed: \d+(\.\d+)?", name)]
        self._text.block_bytes = max(self._text.block_bytes, BYTES_A_COLUMN * len(self.columns))

    def piece_sizes(self) -> list[int]:
        return self._text.piece_sizes() if self.columns else []

    def count_rows(self, piece: int | None, probe: int) -> float:
        return self._text.count_lines(piece, probe)

    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        if piece is not None and self._text.ranged:
            yield partial(self._parse_piece, piece, columns, text_columns)
        else:
            for text in self._text.stream(self._quotes.last_row_end):
                yield partial(self._parse_block, text, columns, text_columns)

    def _parse_piece(self, piece: int, columns: Sequence[str], text_columns: Collection[str]) -> Block:
        text = self._text.piece(piece)
        if piece and b'"' in text:
            self.may_start_in_quotes = True
        if self._quotes.unclosed(text) is not None:
            raise QuoteAcrossPiecesError
        return self._parse(text, columns, text_columns)

    def _parse_block(self, text: bytes, columns: Sequence[str], text_columns: Collection[str]) -> Block:
        self._quotes.check(text)
        return self._parse(text, columns, text_columns)

    def _parse(self, text: bytes, columns: Sequence[str], text_columns: Collection[str]) -> Block:
        wrong: list[Any] = []
        try:
            table = self._read(self._quotes.unpadded(text), columns, text_columns, wrong)
        except pa.ArrowInvalid as error:
            if wrong:
                raise invalid(
                    f"the row {shown(wrong[0].text)} has {wrong[0].actual_columns} fields, not "
                    f"{len(self.columns)}: mend it, or check data.delimiter and data.skipRows"
                ) from None
            if "UTF8" in str(error):
                raise invalid("it is not UTF-8 text: set data.encoding, such as to cp1252") from None
            raise
        typed = [name for name in columns if table[name].type != TEXT_TYPE]

        def as_text(wanted: Collection[str]) -> dict[str, pa.Array]:
            again = [name for name in typed if name in wanted]
            return self._parse(text, again, again).columns if again else {}

        return Block(table.num_rows, {name: _single(table[name]) for name in columns}, as_text=as_text)

    def _read(
        self, text: bytes, columns: Sequence[str], text_columns: Collection[str], wrong: list[Any]
    ) -> Any:
        """Parses one block with Arrow. A row with the wrong number of fields is added to `wrong`."""

        def skip_if_blank(row: Any) -> str:
            if not row.text.replace(self._delimiter, "").strip():
                return "skip"
            wrong.append(row)
            return "error"

        read = arrow_csv.ReadOptions(column_names=self.columns, use_threads=False, block_size=len(text) + 2)
        parse = arrow_csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        convert = convert_options(self._options, columns, text_columns)
        return arrow_csv.read_csv(pa.BufferReader(text or b"\n"), read, parse, convert)

    def _read_header(self, sample: HeadRows) -> list[str]:
        """Gives the columns' names, and moves the text's start to the first row of data."""
        options, row = self._options, sample.rows[0]
        if "\ufffd" in row.text:
            raise invalid("it is not UTF-8 text: set data.encoding, such as to cp1252")
        self._quotes.check(row.text.encode())
        first = row.cells
        if options.columns and len(options.columns) != len(first):
            raise invalid(f"it has {len(first)} columns, but data.columns names {len(options.columns)}")
        as_given = in_given_spelling(first, options.columns) if options.columns else None
        has_header = options.header if options.header is not None else bool(as_given) or not options.columns
        if has_header:
            self._text.start += row.end
        if options.columns:
            if has_header and as_given:
                return as_given
            self.replaced = first if has_header else ()
            return options.columns
        if not has_header:
            self.named = False
            return [str(position) for position in range(len(first))]
        if row.filled == 1 and any(below.width > 2 for below in sample.rows[1:5]):
            raise invalid(
                f"its first line, {shown(max(first))}, is not a header: "
                "set data.skipRows to the number of lines above the header"
            )
        if options.header is None and sample.starts_with_data():
            raise invalid(
                f"its first row, {shown(self._delimiter.join(first))}, looks like data: "
                "name the columns in data.columns, or set data.header to false, or to true if it is a header"
            )
        return [name or f"Unnamed: {position}" for position, name in enumerate(first)]


def _single(column: pa.ChunkedArray) -> pa.Array:
    """The column as one array. `combine_chunks` would copy even one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
