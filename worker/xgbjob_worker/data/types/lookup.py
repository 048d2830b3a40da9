"""Finds the column that a manifest or a model names."""

from collections.abc import Sequence
from difflib import get_close_matches

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Column
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.read import ColumnNames, Layout, elements, respelled
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.errors import JobError


class ColumnLookup:
    """Resolves names and positions to the job's columns.

    Each `where` is the field that names one, for messages.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._columns = set(layout.columns)
        self.names = list(
            dict.fromkeys([*layout.columns, *layout.vectors, *layout.indexes, *layout.partition_keys])
        )
        self._names = ColumnNames(self.names)
        hidden = set(layout.indexes) - self._columns
        self._backwards = [name for name in layout.positions if name not in hidden]
        """As in pandas, -1 is the last column, and not the index that a Parquet file stores after it."""

    def has(self, column: Column) -> bool:
        if isinstance(column, str):
            return bool(self._names.like(column))
        return -len(self._backwards) <= column < len(self.layout.positions)

    def one(self, column: Column, where: str) -> str:
        """The name of one column. Refuses one that is unknown or ambiguous."""
        if not self.has(column):
            raise self.unknown(column, where)
        if isinstance(column, int):
            return (self._backwards if column < 0 else self.layout.positions)[column]
        name, *others = self._names.like(column)
        if others:
            raise invalid(
                f"{where}: {shown(column)} could be any of {listed([name, *others])} in "
                f"{self.layout.location}: spell it as the file does"
            )
        if name in self.layout.repeated:
            raise self.repeated(name)
        return name

    def all(self, columns: Sequence[Column] | None, where: str) -> list[str]:
        """The names of several columns, each once."""
        return list(dict.fromkeys(self.one(column, where) for column in columns or []))

    def unpacked(self, columns: Sequence[Column] | None, where: str) -> list[str]:
        """The names of several columns, with each vector's elements in its place."""
        return list(dict.fromkeys(each for name in self.all(columns, where) for each in self.elements(name)))

    def elements(self, name: str) -> list[str]:
        """The names of a vector's elements, or just the name of any other column."""
        packed = name in self.layout.vectors and name not in self._columns
        return elements(name, self.layout.vectors[name]) if packed else [name]

    def dropped(self, columns: Sequence[Column] | None) -> set[str]:
        """The columns that `data.drop` names. A name that a file repeats stands for all of its columns."""
        names: set[str] = set()
        for column in columns or []:
            like = self._names.like(column) if isinstance(column, str) else []
            repeats = self.layout.repeated.get(like[0]) if len(like) == 1 else None
            names.update(repeats or self.unpacked([column], "data.drop"))
        return names

    def counterparts(self, schema: Schema) -> dict[str, str]:
        """Maps each column that the model knows to the one that it is here."""
        layout = self.layout
        if not (schema.named and layout.named):
            alike = schema.columns and len(schema.columns) == len(layout.columns)
            return dict(zip(schema.columns or [], layout.columns, strict=True)) if alike else {}
        label = schema.label
        by_role = [label.column, label.upper, label.weight, label.group] if label else []
        by_role += [str(schema.offset.column)] if schema.offset else []
        used = {*(feature.column for feature in schema.features), *filter(None, by_role)}
        wanted, known = ColumnNames(used), {*used, *(schema.columns or [])}
        try:
            spellings = respelled([name for name in self.names if wanted.like(name)], sorted(known))
        except JobError as error:
            raise invalid(f"{layout.location} and the model: {error}") from None
        for name, columns in layout.repeated.items():
            if spellings.get(name, name) in used and not any(column in known for column in columns[1:]):
                raise self.repeated(name)
        return {spellings.get(name, name): name for name in self.names}

    def repeated(self, name: str) -> JobError:
        """The error for a name that a file has several times."""
        return invalid(
            f"{self.layout.location} has {len(self.layout.repeated[name])} columns called {shown(name)}: "
            "give the one to use or to drop by its position, or rename them in data.columns, "
            "with data.header set to true"
        )

    def unknown(self, column: Column, where: str) -> JobError:
        """The error for a column that the files lack, with the closest name."""
        lowered = {name.lower(): name for name in self.names}
        close = get_close_matches(str(column).lower(), lowered, 1) if isinstance(column, str) else []
        hint = (
            f"did you mean {shown(lowered[close[0]])}?"
            if close
            else f"its {len(self.names)} columns are {listed(self.names)}"
            " (if those are not the names, see data.skipRows, data.delimiter and data.columns)"
        )
        return JobError(
            Reason.UNKNOWN_COLUMN, f"{where}: {self.layout.location} has no column {shown(column)}; {hint}"
        )
