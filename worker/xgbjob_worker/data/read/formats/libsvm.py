"""Reads libsvm, `LABEL[:WEIGHT] [qid:QUERY] INDEX:VALUE ... [# comment]`, with Arrow's string kernels."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.read.formats.sparse import sparse_matrix
from xgbjob_worker.data.read.formats.table import Block, Parse, TableFile
from xgbjob_worker.data.read.formats.text import TextFile
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.data.values.cells import Array, arrow_numbers, to_numpy
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage.files import Reader

_NUMBER = rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
_ROW = re.compile(rb"\s*(%s(:%s)?(\s+qid:[^\s:]+)?(\s+\d{1,18}:%s)*\s*)?" % ((_NUMBER,) * 3), re.IGNORECASE)
_COMMENT = re.compile(rb"#[^\r\n]*")


class LibsvmTable(TableFile):
    """A libsvm file. Its first rows show whether it has weights and queries."""

    named = False
    sparse = True
    from_text = True

    def __init__(self, reader: Reader, options: ParseOptions) -> None:
        if options.header:
            raise invalid(
                "libsvm has no header: remove data.header, and skip a first line with data.skipRows"
            )
        self._text = TextFile(reader, options)
        rows = _COMMENT.sub(b"", self._text.head).strip().splitlines()
        weighted = any(b":" in row.split()[0] for row in rows if row.strip())
        grouped = bool(rows) and b"qid:" in rows[0]
        self.columns = ["label", *["weight"] * weighted, *["qid"] * grouped]

    def piece_sizes(self) -> list[int]:
        return self._text.piece_sizes()

    def count_rows(self, piece: int | None, probe: int) -> float:
        return self._text.count_lines(piece, probe)

    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        if piece is not None and self._text.ranged:
            yield lambda: self._parse(self._text.piece(piece))
        else:
            yield from (partial(self._parse, text) for text in self._text.stream())

    def _parse(self, text: bytes) -> Block:
        text = _COMMENT.sub(b"", text)
        try:
            return self._cut(text)
        except (pa.ArrowInvalid, _MalformedError):
            raise _first_error(text) from None

    def _cut(self, text: bytes) -> Block:
        """Splits text into lines, tokens and their parts, and builds the block from those."""
        offsets = pa.py_buffer(np.array([0, len(text)], np.int32))
        whole = pa.Array.from_buffers(
            pa.string(), 1, [None, offsets, pa.py_buffer(text.replace(b"\r", b"\n"))]
        )
        lines = pc.ascii_trim_whitespace(pc.split_pattern(whole, "\n").values)
        rows = pc.ascii_split_whitespace(_take(lines, np.flatnonzero(to_numpy(pc.binary_length(lines)))))
        tokens = pc.split_pattern(rows.values, ":")
        row_starts, token_starts = to_numpy(rows.offsets), to_numpy(tokens.offsets)
        heads, paired, parts = row_starts[:-1], np.diff(token_starts) == 2, tokens.values
        is_feature = np.ones(len(tokens), bool)
        is_feature[heads] = False
        if not paired[is_feature].all() or (np.diff(token_starts) > 2).any():
            raise _MalformedError

        weights = np.ones(len(rows))
        weights[paired[heads]] = _floats(parts, token_starts[heads[paired[heads]]] + 1)
        if "weight" not in self.columns and (weights != 1).any():
            raise invalid("some rows have a weight and the first rows have none: give every row one")
        columns = {
            "label": arrow_numbers(_floats(parts, token_starts[heads])),
            "weight": arrow_numbers(weights),
        }
        lengths = np.diff(row_starts) - 1
        if "qid" in self.columns:
            if not lengths.all() or set(_take(parts, token_starts[heads + 1]).unique().to_pylist()) - {"qid"}:
                raise invalid("some rows have a qid and others have none")
            columns["qid"] = _take(parts, token_starts[heads + 1] + 1)
            is_feature[heads + 1], lengths = False, lengths - 1
        starts = token_starts[:-1][is_feature]
        indices = to_numpy(_take(parts, starts).cast(pa.int64()))
        return Block(len(rows), columns, sparse_matrix(_floats(parts, starts + 1), indices, lengths))


class _MalformedError(Exception):
    """Some row is not libsvm. `_first_error` then finds which."""

    pass


def _take(array: pa.Array, positions: Array) -> pa.Array:
    return array.take(arrow_numbers(positions))


def _floats(parts: pa.Array, positions: Array) -> Array:
    return to_numpy(_take(parts, positions).cast(pa.float64()))


def _first_error(text: bytes) -> JobError:
    """The error that quotes the first row that is not libsvm."""
    row = next((row for row in text.splitlines() if not _ROW.fullmatch(row)), None)
    if row is None:
        return invalid("some rows have a qid and others have none")
    return invalid(
        f"the row {shown(row.decode(errors='replace'))} is not libsvm's "
        "'LABEL[:WEIGHT] [qid:QUERY] INDEX:VALUE ...': mend it, or set data.format or data.skipRows"
    )
