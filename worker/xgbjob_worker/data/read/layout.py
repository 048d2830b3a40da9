"""Unites the columns of a job's files by name, as `pandas.concat` does."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xgbjob_api.base import Record
from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, too_large
from xgbjob_worker.data.read.column_names import elements, folded, respelled
from xgbjob_worker.data.read.formats.aligned import FileFormat
from xgbjob_worker.errors import JobError


@dataclass(frozen=True)
class FileColumns:
    """One file's columns, as it spells them. `TableFile` explains the fields."""

    dataset: str
    location: str
    format: str
    columns: Sequence[str]
    partition_keys: Sequence[str]
    repeated: Mapping[str, list[str]]
    replaced: Sequence[str]
    indexes: Sequence[str]
    vectors: Mapping[str, int]
    named: bool
    sparse: bool


class AbsentColumns(Record):
    """Columns that some files of a data set lack, and that are null there."""

    dataset: str
    location: str
    """The first of those files."""
    files: int
    columns: list[str]


class Layout(Record):
    """The columns of the job's first data set."""

    location: str
    """The first file."""
    positions: list[str]
    """The columns as the first file stores them."""
    columns: list[str]
    """The table as it is in any format: with no index of a Parquet file, and with vectors' elements."""
    partition_keys: list[str]
    indexes: list[str]
    vectors: dict[str, int]
    """The length of each vector column.

    One that is itself among `columns` is too long, or its elements' names are taken.
    """
    repeated: dict[str, list[str]]
    gaps: list[AbsentColumns]
    held_out: list[str]
    """Columns that only the other data sets have."""
    named: bool
    sparse: bool


def merged(files: Sequence[FileColumns]) -> tuple[Layout, list[FileFormat]]:
    """The job's columns, and how each file is read so that it has them."""
    first = files[0]
    for file in files:
        _check_alike(file, first)
    if first.sparse:
        return _sparse_layout(files), [FileFormat(name=file.format) for file in files]
    union = _Union(first.dataset)
    renamed = [union.add(file) for file in files]
    absent = union.absent(files)
    columns, vectors = union.unpacked()
    layout = Layout(
        location=first.location,
        positions=list(first.columns),
        columns=columns,
        partition_keys=[name for name in union.names if name not in union.stored],
        indexes=[name for name in union.names if name in union.indexes],
        vectors=union.vectors,
        repeated=union.repeated,
        gaps=_gaps(files, absent),
        held_out=list(union.held_out),
        named=first.named,
        sparse=False,
    )
    formats = []
    for file, spellings, lacking, own in zip(files, renamed, absent, union.of_files, strict=True):
        lengths = {name: length for name, length in vectors.items() if name in own or name in lacking}
        formats.append(FileFormat(name=file.format, renamed=spellings, absent=lacking, vectors=lengths))
    return layout, formats


class _Union:
    """The columns of one data set's files, each spelled as in the first file that has it."""

    def __init__(self, dataset: str) -> None:
        self._dataset = dataset
        self.names: dict[str, None] = {}
        """Columns, indexes and partition keys."""
        self.stored: dict[str, None] = {}
        self.indexes: set[str] = set()
        self.vectors: dict[str, int] = {}
        self.repeated: dict[str, list[str]] = {}
        self.held_out: dict[str, None] = {}
        self.of_files: list[frozenset[str]] = []
        self._sets: dict[frozenset[str], frozenset[str]] = {}
        self._placed: set[str] = set()
        """The indexes that have a place among the columns: those of a text file, which may have no header."""

    def add(self, file: FileColumns) -> dict[str, str]:
        """Adds a file's columns.

        Gives the job's spelling of the names that the file spells in another case.
        """
        written = [*file.columns, *file.partition_keys]
        try:
            renamed = respelled(written, self.names)
        except JobError as error:
            raise invalid(f"{file.location}: {error}") from None

        def spelled(names: Iterable[str]) -> list[str]:
            return [renamed.get(name, name) for name in names]

        own = frozenset(spelled(written))
        self.of_files.append(self._sets.setdefault(own, own))
        self.repeated |= {renamed.get(name, name): spelled(all_of) for name, all_of in file.repeated.items()}
        if file.dataset != self._dataset:
            columns = spelled(name for name in file.columns if name not in file.indexes)
            self.held_out |= dict.fromkeys(name for name in columns if name not in self.names)
            return renamed
        if not self.names and file.format == "csv":
            self._placed = set(file.indexes)
        self.names |= dict.fromkeys(spelled(written))
        self.stored |= dict.fromkeys(spelled(file.columns))
        self.indexes.update(spelled(file.indexes))
        self.vectors = dict(zip(spelled(file.vectors), file.vectors.values(), strict=True)) | self.vectors
        if len(self.stored) > limits.COLUMNS + len(self.indexes):
            raise too_large(
                f"the files up to {file.location} have {len(self.stored):,} different columns, "
                f"and the limit is {limits.COLUMNS:,}"
            )
        return renamed

    def absent(self, files: Sequence[FileColumns]) -> list[list[str]]:
        """The columns that are null in each file.

        A held-out data set must have those that all of the first one's files have.
        """
        kinds: dict[str, set[frozenset[str]]] = defaultdict(set)
        for file, own in zip(files, self.of_files, strict=True):
            kinds[file.dataset].add(own)
        everywhere = frozenset.intersection(*kinds[self._dataset])
        lacking = {}
        for dataset, sets in kinds.items():
            required = everywhere.difference(*sets)
            for own in sets:
                lacking[dataset, own] = [
                    name for name in self.names if name not in own and name not in required
                ]
        return [lacking[file.dataset, own] for file, own in zip(files, self.of_files, strict=True)]

    def unpacked(self) -> tuple[list[str], dict[str, int]]:
        """The columns with vectors' elements in their places, and the lengths of those vectors."""
        columns: list[str] = []
        vectors: dict[str, int] = {}
        room = limits.COLUMNS - len(self.stored)
        for name in self.stored:
            length = self.vectors.get(name, 0)
            names = elements(name, length) if length - 1 <= room else []
            if names and self.names.keys().isdisjoint(names):
                vectors[name], room = length, room - length + 1
                columns += names
            elif name not in self.indexes or name in self._placed:
                columns.append(name)
        return columns, vectors


def _gaps(files: Sequence[FileColumns], absent: list[list[str]]) -> list[AbsentColumns]:
    """Groups the files of each data set by the columns that they lack."""
    locations = defaultdict(list)
    for file, columns in zip(files, absent, strict=True):
        if columns:
            locations[file.dataset, tuple(columns)].append(file.location)
    return [
        AbsentColumns(dataset=dataset, location=found[0], files=len(found), columns=list(columns))
        for (dataset, columns), found in locations.items()
    ]


def _sparse_layout(files: Sequence[FileColumns]) -> Layout:
    """The layout of libsvm or RecordIO files. If any file has weights, the rows of the others weigh 1."""
    weighted = any("weight" in file.columns for file in files)
    columns = list(dict.fromkeys([*files[0].columns, *["weight"] * weighted]))
    return Layout(
        location=files[0].location,
        positions=columns,
        columns=columns,
        partition_keys=list(files[0].partition_keys),
        indexes=[],
        vectors={},
        repeated={},
        gaps=[],
        held_out=[],
        named=False,
        sparse=True,
    )


def _check_alike(file: FileColumns, first: FileColumns) -> None:
    """Refuses a file whose columns cannot be matched with those of the first."""
    if file.sparse != first.sparse:
        raise invalid(f"of {first.location} and {file.location} only one is sparse: set data.format")
    own, usual = (list(map(folded, each.replaced)) for each in (file, first))
    if own != usual and sorted(own) == sorted(usual):
        raise invalid(
            f"{file.location} has its columns in another order than {first.location}, "
            "but data.columns renames them by position: remove data.columns, so that they match by name"
        )
    if not first.named and not first.sparse and len(file.columns) != len(first.columns):
        raise invalid(
            f"{file.location} has {len(file.columns)} columns, but {first.location} has {len(first.columns)}"
        )
