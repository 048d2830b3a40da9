"""Every format's interface: a file is cut into pieces that can be fetched alone, and those into blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import pyarrow as pa

BLOCK_ROWS = 65_536


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a file, parsed into Arrow columns."""

    rows: int
    columns: dict[str, pa.Array]
    matrix: Any = None
    """The features of a sparse format, as a CSR matrix. Its columns are `label`, `weight` and `qid`."""
    as_text: Callable[[Collection[str]], dict[str, pa.Array]] = lambda _: {}
    """Parses those of some columns again that a text file spells, and that have lost their spelling."""


Parse = Callable[[], Block]
"""Parses one block when it is called."""


class TableFile(ABC):
    """One open file. How it is cut depends on nothing but the file."""

    columns: list[str]
    """Distinct names, in the file's order. A caller may put others in their places."""
    repeated: Mapping[str, list[str]] = MappingProxyType({})
    """For a name that the file has several times, its columns."""
    replaced: Sequence[str] = ()
    """The file's own names, where `data.columns` takes their place."""
    named = True
    sparse = False
    from_text = False
    """Whether the file is text, so that its strings may stand for numbers."""
    indexes: Sequence[str] = ()
    """Columns that only identify the rows."""
    vector_columns: Sequence[str] = ()
    """Columns whose type can hold a vector."""
    vectors: Mapping[str, int] = MappingProxyType({})
    """The lengths of the vectors in use, which count towards the sizes of pieces and blocks."""
    may_start_in_quotes = False
    """Whether a piece may have begun inside a quoted value. If so, its errors mean nothing."""

    def vector_length(self, column: str) -> int:
        """The length of the first vector in one of `vector_columns`, or 0 if it holds none."""
        return 0

    @abstractmethod
    def piece_sizes(self) -> list[int]:
        """About how many bytes each piece would take as plain text."""

    @abstractmethod
    def count_rows(self, piece: int | None, probe: int) -> float:
        """About how many rows a piece has, or the whole file, judged by at most `probe` bytes of it."""

    @abstractmethod
    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        """The blocks of a piece, or of the whole file. One that is never called is not parsed.

        Columns in `text_columns` keep their spelling. The caller may add to them between blocks.
        """


class QuoteAcrossPiecesError(Exception):
    """A quoted value crosses from one piece into the next, so the file must be read from its start."""
