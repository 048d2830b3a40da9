"""Finds a CSV file's delimiter, any title, and whether it has a header, from its first rows."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, listed, shown, too_large
from xgbjob_worker.data.read.column_names import in_given_spelling
from xgbjob_worker.data.read.formats.quotes import Quotes
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.data.values import literals

DELIMITERS = ",;\t|"
GLANCE_BYTES = 8192
SAMPLE_ROWS = 40
COMPARED_ROWS = 8
"""A row is told from a header by so many rows below it."""


@dataclass(frozen=True)
class Row:
    """One of the first rows of a file."""

    text: str
    delimiter: str
    width: int
    end: int
    """The offset of the next line, in the text that the sample was taken from."""

    @cached_property
    def cells(self) -> list[str]:
        """The fields as they are written.

        Arrow parses them as a header, and gives none if a quote stays open.
        """
        if self.width > limits.COLUMNS:
            raise too_large(f"it has {self.width:,} columns, and the limit is {limits.COLUMNS:,}")
        if '"' not in self.text:
            return [cell.strip() for cell in self.text.split(self.delimiter)]
        with suppress(pa.ArrowInvalid):
            return [name.strip() for name in _read(f"{self.text}\n".encode(), self.delimiter).column_names]
        return [self.text]

    @property
    def filled(self) -> int:
        """The number of fields that are not empty."""
        return sum(map(bool, self.cells))


class HeadRows:
    """The first rows, as one delimiter cuts them."""

    def __init__(self, rows: list[Row], delimiter: str, options: ParseOptions) -> None:
        self.delimiter = delimiter
        self._options = options
        self.rows = rows[self._title_rows(rows) :]
        """From the header, or the first row of data."""

    @property
    def support(self) -> int:
        """How many rows are cut into as many fields as the first."""
        widths = [row.width for row in self.rows]
        return widths.count(widths[0]) if widths and widths[0] > 1 else 0

    @property
    def numeric_fraction(self) -> float:
        """The fraction of the cells that are numbers, with either decimal mark."""
        cells = [cell for row in self.rows[:COMPARED_ROWS] for cell in row.cells]
        return sum(any(literals.as_number(c, mark) is not None for mark in ".,") for c in cells) / len(cells)

    def starts_with_data(self) -> bool:
        """Whether the first row is plainly no header."""
        return self._is_header(self.rows) is False

    def _title_rows(self, rows: list[Row]) -> int:
        """The number of rows above a header that are too short, or too empty, to be part of its table."""
        options = self._options
        widths = Counter(row.width for row in reversed(rows) if row.width > 1)
        if not widths or options.header is False:
            return 0
        width = widths.most_common(1)[0][0]
        first = next((n for n, row in enumerate(rows) if row.width == width and 2 * row.filled > width), 0)
        if not first:
            return 0
        if options.columns and in_given_spelling(rows[first].cells, options.columns):
            return first
        if options.columns and not options.header:
            return 0
        header = self._is_header(rows[first:])
        plain = width > 2 and all(row.filled == 1 for row in rows[:first])
        return first if header or (plain and (header is None or options.header)) else 0

    def _is_header(self, rows: list[Row]) -> bool | None:
        """Whether the first row is a header, or None if nothing shows it.

        It is if it has text above a number. It is not if it has mostly numbers, or cells like those below
        them.
        """
        first = rows[0]
        numbers = [self._is_number(cell) for cell in first.cells]
        if 2 * sum(numbers) >= first.filled:
            return False
        alike = False
        for row in rows[1 : COMPARED_ROWS + 1]:
            cells = row.cells if row.width == first.width else []
            for name, number, cell in zip(first.cells, numbers, cells, strict=False):
                if name not in literals.MISSING:
                    if not number and self._is_number(cell):
                        return True
                    alike = alike or name == cell or self._is_number(cell)
        return False if alike else None

    def _is_number(self, cell: str) -> bool:
        return literals.as_number(cell, self._options.decimal) is not None


def sample_of(head: bytes, options: ParseOptions, location: str) -> HeadRows:
    """A file's first rows, cut by `data.delimiter`, or else by the delimiter that gives most rows the same
    width.
    """
    usual = "\t" if re.search(r"\.(tsv|tab)(\.\w+)?$", location, re.IGNORECASE) else ","
    delimiter = "\t" if options.delimiter == "\\t" else options.delimiter or usual
    if len(delimiter.encode()) != 1 or delimiter in '"\r\n':
        raise invalid(f"data.delimiter must be one ASCII character, or \\t, not {shown(delimiter)}")
    fixed = options.delimiter or len(options.columns or ()) == 1
    others = [] if fixed else [other for other in DELIMITERS if other != delimiter and other.encode() in head]
    rows = _rows(head[:GLANCE_BYTES], delimiter, COMPARED_ROWS + 2)[:-1]  # The last may be cut short.
    if len(rows) > COMPARED_ROWS and _is_table(rows) and not any(other in rows[0].text for other in others):
        return HeadRows(rows, delimiter, options)
    return _likeliest(
        [HeadRows(_rows(head, each, SAMPLE_ROWS), each, options) for each in [delimiter, *others]]
    )


def _is_table(rows: list[Row]) -> bool:
    """Whether these rows are plainly no title, so that no more need be looked at."""
    return all(row.width == rows[0].width for row in rows) and 2 * rows[0].filled > rows[0].width > 2


def _likeliest(samples: list[HeadRows]) -> HeadRows:
    """Chooses the delimiter with the best support, and among those the one with most numbers.

    The first sample is that of the usual one.
    """
    support = max(sample.support for sample in samples)
    best = [sample for sample in samples if sample.support == support] if support else samples[:1]
    if len(best) > 1:
        fraction = max(sample.numeric_fraction for sample in best)
        best = [sample for sample in best if sample.numeric_fraction == fraction]
    first, *others = best
    if others and (
        first is not samples[0] or any(each.rows[0].width >= first.rows[0].width for each in others)
    ):
        delimiters = listed([sample.delimiter for sample in best])
        raise invalid(f"its fields could be separated by any of {delimiters}: set data.delimiter")
    return first


def _rows(head: bytes, delimiter: str, most: int) -> list[Row]:
    """The first rows that are not blank.

    Arrow shows a row's text and width only if the width is wrong. So it is told of one column, and each
    line gets a field in front.
    """
    lines = head.splitlines(keepends=True)
    quotes = Quotes(delimiter)
    text = quotes.unpadded(delimiter.encode().join([b"", *lines]))
    rows: list[Row] = []
    line = offset = 0

    def note(row: Any) -> str:
        nonlocal line, offset
        own = lines[line : line + len(row.text.encode().splitlines())]
        line, offset = line + len(own), offset + sum(map(len, own))
        if row.text.replace(delimiter, "").strip(' \t"'):
            written = quotes.unpadded(b"".join(own).rstrip(b"\r\n")).decode(errors="replace")
            rows.append(Row(written, delimiter, row.actual_columns - 1, offset))
        return "skip" if len(rows) < most else "error"

    with suppress(pa.ArrowInvalid):
        _read(text.decode(errors="replace").encode(), delimiter, ["row"], note)
    if rows and len(rows[0].text) > limits.LINE_BYTES:
        raise too_large(f"a row is longer than the limit of {limits.LINE_BYTES:,} bytes")
    return rows


def _read(text: bytes, delimiter: str, names: list[str] | None = None, on_wrong_width: Any = None) -> Any:
    return arrow_csv.read_csv(
        pa.BufferReader(text),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 2),
        arrow_csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_wrong_width
        ),
    )
