"""The input files and their pieces, which one rank lists and the tracker freezes for the life of the job.

A piece is a part of a file that can be fetched alone: a range of bytes, or a Parquet row group.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Self
from urllib.parse import unquote

from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Column, Filter
from xgbjob_worker.data.errors import invalid, reading
from xgbjob_worker.data.read.column_names import ColumnNames, folded
from xgbjob_worker.data.read.filters import matching_partitions
from xgbjob_worker.data.read.formats import format_of, open_table
from xgbjob_worker.data.read.formats.aligned import FileFormat
from xgbjob_worker.data.read.formats.table import TableFile
from xgbjob_worker.data.read.layout import FileColumns, Layout, merged
from xgbjob_worker.data.read.listing import GROUP_SUFFIXES, data_files, without_overlap
from xgbjob_worker.data.read.options import ReadOptions
from xgbjob_worker.data.read.windows import named_windows
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage import File, Input, public
from xgbjob_worker.storage.errors import fetching

DATASETS = ("train", "validation", "test")
INSPECTING_THREADS = 16
PROBE_BYTES = 1 << 20


class InputFile(File):
    """A file, and the data set that it belongs to."""

    dataset: str


class SourceFile(Record):
    """A file of rows, and how to read it."""

    file: InputFile
    format: FileFormat
    weights: list[int]
    """The size of each piece, in about the bytes that it would take as plain text."""
    group_sizes: InputFile | None = None
    """The side file with the sizes of its queries."""

    @property
    def partition(self) -> dict[str, str | None]:
        """The Hive partition keys in its path, as the job spells them."""
        return {self.format.renamed.get(key, key): value for key, value in partition_of(self.file).items()}


@dataclass(frozen=True)
class Piece:
    """A part of a file that can be fetched alone. It is the unit that is assigned to ranks."""

    source: SourceFile
    number: int | None
    """Its position in the file, or None for the whole file."""
    size: int


class Inventory(Record):
    """All files of a job, and the columns that they have together."""

    sources: list[SourceFile]
    layout: Layout
    warnings: list[str]
    """Warnings about the files that are left out."""
    rows: dict[str, int] = Field(default_factory=dict)
    """Roughly, by data set, before any filter on cells."""

    @classmethod
    def discover(cls, options: ReadOptions) -> Self:
        """Lists the files of each data set, and reads the header of each."""
        files, warnings = {}, []
        for dataset, location in options.locations.items():
            with fetching(f"data.{dataset}"):
                files[dataset], notes = data_files(location)
            warnings += [f"data.{dataset}: {note}" for note in notes]
        files, notes = without_overlap(files)
        found = [each for dataset, own in files.items() for each in _inspect_dataset(options, dataset, own)]
        if options.parse.skip_rows and not any(
            source.format.name in ("csv", "libsvm") for source, _ in found
        ):
            raise invalid(
                f"data.skipRows skips lines of text, and {found[0][0].file.location} has none: "
                "remove it, and leave rows out with data.filter"
            )
        layout, formats = merged([columns for _, columns in found])
        sources = [source.replace(format=format) for (source, _), format in zip(found, formats, strict=True)]
        rows = {name: _count_rows(options, [s for s in sources if s.file.dataset == name]) for name in files}
        return cls(sources=sources, layout=layout, warnings=warnings + notes, rows=rows)

    @property
    def datasets(self) -> list[str]:
        """The data sets that have files, in the order train, validation, test."""
        return list(dict.fromkeys(source.file.dataset for source in self.sources))

    @property
    def size(self) -> int:
        """About how many bytes all files would take as plain text."""
        return sum(sum(source.weights) for source in self.sources)

    @property
    def files(self) -> list[InputFile]:
        """Every file that the job reads, side files included."""
        return [file for source in self.sources for file in (source.file, source.group_sizes) if file]

    def pieces(self, *, whole_csv_files: bool) -> list[Piece]:
        """All pieces, in the order of the input. With `whole_csv_files`, each CSV file is one piece."""
        pieces = []
        for source in self.sources:
            if whole_csv_files and source.format.name == "csv":
                pieces.append(Piece(source, None, sum(source.weights)))
            else:
                pieces += [Piece(source, number, size) for number, size in enumerate(source.weights)]
        return pieces


def partition_of(file: File) -> dict[str, str | None]:
    """The Hive partition keys in a file's path."""
    pairs = (folder.split("=", 1) for folder in file.location.split("/")[:-1] if "=" in folder)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _count_rows(options: ReadOptions, sources: list[SourceFile]) -> int:
    """About how many rows these files have, judged by the start of the largest."""
    largest = max(sources, key=lambda source: sum(source.weights))
    file, size = largest.file, sum(sum(source.weights) for source in sources)
    with reading(f"data.{file.dataset}", file.location):
        with Input(options.locations[file.dataset]).open(file) as reader:
            rows = open_table(reader, largest.format, options.parse).count_rows(None, PROBE_BYTES)
        return int(rows * size / max(1, sum(largest.weights)))


def _inspect_dataset(
    options: ReadOptions, dataset: str, files: list[File]
) -> list[tuple[SourceFile, FileColumns]]:
    """Inspects the files of the partitions that pass the filters, and leaves out those with no columns."""

    def inspect(file: File) -> tuple[SourceFile, FileColumns]:
        return _inspect_file(options, InputFile(dataset=dataset, **dict(file)))

    def admitted_by(rules: Sequence[Filter]) -> list[File]:
        partitions = list(map(partition_of, files))
        return list(compress(files, matching_partitions(rules, options.parse.missing, partitions)))

    location = public(options.locations[dataset])
    filters = options.filters
    if files and (spellings := _key_spellings(filters, files[0])):
        by_keys = [rule.replace(column=spellings.get(rule.column, rule.column)) for rule in filters]
        probe = files[-1]
        with suppress(JobError):  # The filters may not be meant for the keys.
            probe = next(iter(admitted_by(by_keys)), probe)
        own = inspect(probe)[1].columns  # A column of that very name is no partition key.
        filters = [rule if rule.column in own else key for rule, key in zip(filters, by_keys, strict=True)]
    admitted = admitted_by(filters)
    if files and not admitted:
        raise JobError(
            Reason.NO_ROWS, f"data.filter leaves no partition of {location}{named_windows(filters)}"
        )
    with ThreadPoolExecutor(INSPECTING_THREADS) as pool:
        found = [(source, columns) for source, columns in pool.map(inspect, admitted) if columns.columns]
    if not found:
        raise JobError(Reason.NO_ROWS, f"data.{dataset}: {location} is empty")
    return found


def _key_spellings(filters: Sequence[Filter], file: File) -> dict[Column, str]:
    """The partition keys that filters name in another letter case."""
    keys = ColumnNames(partition_of(file))
    found = {rule.column: keys.like(rule.column) for rule in filters if isinstance(rule.column, str)}
    return {column: like[0] for column, like in found.items() if len(like) == 1 and like != [column]}


def _inspect_file(options: ReadOptions, file: InputFile) -> tuple[SourceFile, FileColumns]:
    """Opens one file for its format, its columns and the sizes of its pieces."""
    files = Input(options.locations[file.dataset])
    with reading(f"data.{file.dataset}", file.location), files.open(file) as reader:
        format = format_of(reader, options.parse)
        table = open_table(reader, format, options.parse)
        table.vectors = _vectors(options, table)
        sizes = None
        if options.query_files and not (table.sparse and "qid" in table.columns):
            beside = next(filter(None, (files.beside(file, suffix) for suffix in GROUP_SUFFIXES)), None)
            sizes = InputFile(dataset=file.dataset, **dict(beside)) if beside else None
        columns = FileColumns(
            dataset=file.dataset,
            location=file.location,
            format=format,
            columns=table.columns,
            partition_keys=[key for key in partition_of(file) if key not in table.columns],
            repeated=table.repeated,
            replaced=table.replaced,
            indexes=table.indexes,
            vectors=table.vectors,
            named=table.named,
            sparse=table.sparse,
        )
        return SourceFile(
            file=file, format=FileFormat(name=format), weights=table.piece_sizes(), group_sizes=sizes
        ), columns


def _vectors(options: ReadOptions, table: TableFile) -> dict[str, int]:
    """The lengths of a file's vectors. Those that the spec plainly leaves out are not read."""
    lengths = {}
    for name in table.vector_columns:
        position = table.columns.index(name)
        dropped = any(column == position or folded(str(column)) == folded(name) for column in options.drop)
        chosen = not options.features or any(
            column == position or str(column).startswith("-") or folded(str(column)).startswith(folded(name))
            for column in options.features
        )
        if chosen and not dropped and (length := table.vector_length(name)):
            lengths[name] = length
    return lengths
