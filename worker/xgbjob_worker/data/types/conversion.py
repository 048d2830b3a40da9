"""Turns a parsed block into numbers: selects the rows that count, and then converts this rank's own."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.reasons import Reason
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.read import (
    Block,
    Parse,
    QuerySizes,
    SourceFile,
    TableFile,
    TextRules,
    condition_of,
    folder_date,
    partition_of,
)
from xgbjob_worker.data.types import kept, offsets, split_keys
from xgbjob_worker.data.types.columns import Column, ModelColumn
from xgbjob_worker.data.types.labels import LabelColumn, signed_times
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.types.queries import QueryNumbers
from xgbjob_worker.data.types.split_keys import SplitKeys
from xgbjob_worker.data.values import missing
from xgbjob_worker.data.values.cells import (
    EXACT_IN_A_FLOAT,
    Array,
    Cells,
    NumericCells,
    TextCells,
    arrow_numbers,
    arrow_strings,
    cells_of,
)
from xgbjob_worker.data.values.literals import ValueKind
from xgbjob_worker.data.values.missing import MissingValues
from xgbjob_worker.errors import JobError


class KnownTypes(Record):
    """What all ranks know of the columns before they read them."""

    kinds: dict[str, ValueKind] = Field(default_factory=dict)
    """The kinds of the features and the label, by name."""
    label: TextRules = Field(default_factory=TextRules)
    filters: dict[int, TextRules] = Field(default_factory=dict)
    """The rules of each condition, by its position."""


@dataclass(frozen=True)
class SelectedRows:
    """The rows of a block that pass the filter and have a label."""

    source: SourceFile
    block: Block
    from_text: set[str]
    """The columns that come from a text file or a path."""
    decimal: str
    positions: Array
    """The rows' positions in the block."""
    label: Array | None = None
    qid: Array | None = None
    unlabelled: int = 0
    _whole: dict[str, Cells] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return len(self.positions)

    def whole(self, column: str) -> Cells:
        """A column with all the block's rows. It is cached, for a column that has several roles."""
        if column not in self._whole:
            self._whole[column] = self._cells_of(column)
        return self._whole[column]

    def cells(self, column: str) -> Cells:
        """A column with only the selected rows."""
        cells = self._whole.get(column) or self._cells_of(column)
        return cells if self.count == self.block.rows else cells[self.positions]

    def _cells_of(self, column: str) -> Cells:
        return cells_of(
            self.block.columns[column], column, from_text=column in self.from_text, decimal=self.decimal
        )


class Converter:
    """Converts all the blocks of one scan, and remembers what it has seen of each column."""

    def __init__(self, plan: ColumnPlan, types: KnownTypes) -> None:
        roles = plan.roles
        self._missing = missing_values = MissingValues(plan.missing)
        self._missing_in_features = MissingValues(plan.missing_in_features)
        self.features = _feature_columns(plan, self._missing_in_features)
        self.label = None if plan.predicts else LabelColumn(plan, missing_values, types.label)
        self.filters = [
            condition_of(
                column,
                rule,
                missing_values,
                plan.options.decimal,
                types.filters.get(index) or _known(plan.rows_of or plan, column),
            )
            for index, (column, rule) in enumerate(roles.filters)
        ]
        self.queries: dict[str, QueryNumbers] = defaultdict(QueryNumbers)
        self.width = 0
        self.kept_types: list[set[kept.KeptType]] = [set() for _ in roles.keep]
        # What the report keeps must not change how a column is read for the model.
        modelled = () if plan.reported_in is None else replace(roles, keep=[]).columns
        self.text_columns = set(roles.keep).difference(modelled)
        self.text_columns.update(name for role, name in roles.by_role.items() if role == "group")
        self._plan = plan
        self._others = {
            role: Column(name, missing_values, numeric=True) for role, name in roles.by_role.items()
        }
        self._lock = threading.Lock()
        conditions = [*self.filters, *([self.label.positive] if self.label and self.label.positive else [])]
        self._exact = {condition.column for condition in conditions}
        self._exact.update(name for role, name in roles.by_role.items() if role in ("by", "time"))
        self.text_columns.update(condition.column for condition in conditions if condition.needs_text)
        if self.label and plan.classifies and not plan.positive:
            self.text_columns.add(self.label.column.name)
        for column in self.columns:
            column.set_kind(types.kinds.get(column.name), plan.layout.location)
        self._note_text_columns()

    @property
    def columns(self) -> list[Column]:
        """The features and the label."""
        return [*self.features, *([self.label.column] if self.label else [])]

    @property
    def time_kind(self) -> ValueKind | None:
        """The kind of `split.time`'s column, once a row of it has been read."""
        return self._others["time"].kind if "time" in self._others else None

    @property
    def types_known(self) -> bool:
        """Whether blocks may now come in any order, from several threads: every column's kind is known."""
        numeric = ("upper", "weight", "offset", "time")
        others = [column for role, column in self._others.items() if role in numeric]
        known = all(column.kind for column in [*self.features, *others])
        return known and not self._plan.grouped and (self.label is None or self.label.types_known)

    def parsed(self, table: TableFile, parse: Parse) -> Block:
        """Parses a block, and again if Arrow has rounded long ids that must stay exact, as it does past 64
        bits.
        """
        block = parse()
        floats = {
            name: NumericCells(array, "number").values
            for name in (self._exact if table.from_text else ())
            if (array := block.columns.get(name)) is not None and pa.types.is_floating(array.type)
        }
        rounded = [name for name, values in floats.items() if (np.abs(values) >= EXACT_IN_A_FLOAT).any()]
        self.text_columns.update(rounded)
        return parse() if rounded else block

    def columns_in(self, source: SourceFile, table: TableFile) -> list[str]:
        """The columns to read from a file. Held-out files need no weights, and none that `split` names."""
        roles = replace(self._plan.roles, keep=self._plan.kept_in(source.file.dataset))
        splitting = () if source.file.dataset == "train" else ("by", "time")
        wanted = replace(
            roles, by_role={r: c for r, c in roles.by_role.items() if r not in splitting}
        ).columns
        present = set(table.columns)
        optional = {*source.partition, *(["weight"] if table.sparse else [])}
        if source.file.dataset != "train" and (weight := roles.by_role.get("weight")):
            others = {role: name for role, name in roles.by_role.items() if role != "weight"}
            optional |= {weight}.difference(replace(roles, by_role=others).columns)
        if absent := [column for column in wanted if column not in present and column not in optional]:
            raise JobError(
                Reason.UNKNOWN_COLUMN, f"it lacks {listed(absent)}, which {self._plan.layout.location} has"
            )
        if len(present) < len(table.columns) and (twice := [c for c in wanted if table.columns.count(c) > 1]):
            raise invalid(f"it has several columns called {shown(twice[0])}")
        return [column for column in wanted if column in present] or table.columns[:1]

    def select(
        self, source: SourceFile, table: TableFile, block: Block, sizes: QuerySizes | None
    ) -> SelectedRows:
        """Adds the file's partition keys to a block, applies the filters, and reads the label and the
        queries.
        """
        own = {key: value for key, value in source.partition.items() if key not in table.columns}
        constants = {key: _constant(value, block.rows) for key, value in own.items()}
        block = replace(block, columns=block.columns | constants)
        from_text = set(block.columns if table.from_text else own)
        rows = SelectedRows(source, block, from_text, self._plan.options.decimal, np.arange(block.rows))
        chosen_by = partition_of(source.file)
        for condition, (_, rule) in zip(self.filters, self._plan.roles.filters, strict=True):
            if date := folder_date(rule.replace(column=condition.column), source.partition):
                dated = TextCells(np.zeros(rows.count, np.intp), [date])
                rows = replace(rows, positions=rows.positions[condition.passing(dated)])
            elif not (condition.column in own and rule.column in chosen_by):
                condition.note(
                    rows.whole(condition.column), evidence=source.file.dataset == self._plan.primary
                )
                rows = replace(
                    rows, positions=rows.positions[condition.passing(rows.cells(condition.column))]
                )
        if self.label is None:
            return replace(rows, qid=self._queries(rows, None))
        file = source.file
        rows.whole(self.label.column.name)
        label = self.label.read(rows.cells(self.label.column.name), file.location, file.dataset)
        absent = np.isnan(label)
        rows = replace(rows, label=label, unlabelled=int(absent.sum()))
        if rows.unlabelled:
            rows = replace(rows, positions=rows.positions[~absent], label=label[~absent])
        return replace(rows, qid=self._queries(rows, sizes))

    def convert(self, rows: SelectedRows, own: Array) -> tuple[Batch, SplitKeys]:
        """Converts the rows at `own` into a batch and its split keys.

        The features are column by column, and categories and classes have this rank's own codes.
        """
        if len(own) < rows.count:
            label, qid = (None if values is None else values[own] for values in (rows.label, rows.qid))
            rows = replace(rows, positions=rows.positions[own], label=label, qid=qid)
        batch = Batch(
            features=self._sparse(rows) if self._plan.layout.sparse else self._dense(rows),
            label=rows.label,
            label_upper=self._upper(rows),
            weight=self._weight(rows),
            offset=self._offset(rows),
            qid=rows.qid,
            kept=self._kept(rows),
        )
        if batch.label_upper is not None and self._plan.objective == "survival:cox":
            batch = replace(batch, label=signed_times(batch.label, batch.label_upper), label_upper=None)
        if self.label and self.label.counts_rows:
            self.label.count(rows.cells(self.label.column.name).as_strings(), rows.source.file.dataset)
        self._note_text_columns()
        classes = rows.label if self._plan.options.stratify else None
        return batch, SplitKeys(own, rows.qid, *self._split_value(rows), label=classes)

    def _note_text_columns(self) -> None:
        """Has text files keep the spelling of the columns that are now known to be categories."""
        self.text_columns.update([column.name for column in self.columns if column.kind == "category"])

    def _read(self, column: Column, rows: SelectedRows) -> Array:
        file = rows.source.file
        return column.read(rows.cells(column.name), file.location, file.dataset)

    def _dense(self, rows: SelectedRows) -> Array:
        matrix = np.empty((len(self.features), rows.count), np.float32)
        for values, column in zip(matrix, self.features, strict=True):
            store_feature(values, self._read(column, rows), column.name)
        return matrix.T

    def _sparse(self, rows: SelectedRows) -> Any:
        matrix = rows.block.matrix if rows.count == rows.block.rows else rows.block.matrix[rows.positions]
        check_sparse(matrix, self._missing_in_features)
        with self._lock:
            self.width = max(self.width, rows.block.matrix.shape[1])
        return matrix

    def _upper(self, rows: SelectedRows) -> Array | None:
        """The label's upper bounds. An empty one is open, so it becomes infinity."""
        if "upper" not in self._others:
            return None
        upper = self._read(self._others["upper"], rows).astype(np.float64)
        if rows.label is not None and (upper < rows.label).any():
            raise invalid(
                f"data.labelUpper, {shown(self._others['upper'].name)}, is below the label in some rows"
            )
        return np.where(np.isnan(upper), np.inf, upper).astype(np.float32)

    def _weight(self, rows: SelectedRows) -> Array | None:
        """The rows' weights, which are 1 in a file that has none."""
        if "weight" not in self._others:
            return None
        if self._others["weight"].name not in rows.block.columns:
            return np.ones(rows.count, np.float32)
        weight = self._read(self._others["weight"], rows).astype(np.float32)
        if not ((weight >= 0) & np.isfinite(weight)).all():
            raise invalid(
                f"data.weight, {shown(self._others['weight'].name)}, is empty, negative or infinite "
                "in some rows: mend them, or leave them out with data.filter"
            )
        return weight

    def _offset(self, rows: SelectedRows) -> Array | None:
        offset = self._plan.offset
        return offsets.margins_of(self._read(self._others["offset"], rows), offset) if offset else None

    def _queries(self, rows: SelectedRows, sizes: QuerySizes | None) -> Array | None:
        """Each row's query number, from the side file or from `data.group`."""
        file = rows.source.file
        if sizes:
            numbers = NumericCells(arrow_numbers(sizes.next(rows.block.rows)[rows.positions]), "number")
            return self.queries[file.dataset].number(numbers, "qid", file.location)
        column = self._plan.roles.by_role.get("group")
        return None if column is None else self.queries[file.dataset].number(rows.cells(column), column)

    def _split_value(self, rows: SelectedRows) -> tuple[Array | None, Array | None]:
        """The `value` and the `rest` of the rows' `SplitKeys`."""
        if rows.source.file.dataset != "train":
            return None, None
        if time := self._others.get("time"):
            cells = rows.cells(time.name)
            times = time.read(cells, rows.source.file.location, "train")
            if np.isnan(times).any():
                raise invalid(f"data.split.time, {shown(time.name)}, is empty in some rows: set data.filter")
            split_keys.check_gap(self._plan.options.split_gap, time.name, time.kind)
            return split_keys.of_times(cells, times, time.kind)
        if by := self._others.get("by"):
            return split_keys.of_groups(self._missing.masked(rows.cells(by.name)))
        return None, None

    def _kept(self, rows: SelectedRows) -> dict[str, Any]:
        if not (names := self._plan.kept_in(rows.source.file.dataset)):
            return {}
        arrays, columns = {}, rows.block.columns | rows.block.as_text(names)
        for name, types in zip(names, self.kept_types, strict=True):
            from_text = name in rows.from_text
            array = (
                columns[name] if name in columns else pa.nulls(rows.block.rows)
            )  # As libsvm's weight may be.
            arrays[name] = kept.carried(array, rows.positions, from_text=from_text)
            types.add(kept.type_of(arrays[name], rows.decimal, from_text=from_text))
        return arrays


def store_feature(values: Array, numbers: Array, name: str) -> None:
    """Writes a column's numbers into the float32 `values`, and refuses one that is too large for that."""
    with np.errstate(over="ignore"):
        values[:] = numbers
    if numbers.dtype.kind == "f" and np.isinf(values).any():
        raise _infinite(f"column {shown(name)}", numbers[np.isinf(values)][0])


def check_sparse(matrix: Any, missing_values: MissingValues) -> None:
    """Sets a CSR matrix's missing values to NaN, and refuses an infinite one."""
    matrix.data = missing_values.in_floats(matrix.data)
    if (infinite := np.isinf(matrix.data)).any():
        raise _infinite(f"feature {matrix.indices[infinite][0]}", matrix.data[infinite][0])


def _feature_columns(plan: ColumnPlan, missing_values: MissingValues) -> list[Column]:
    """A reader for each feature: with the model's types and codes, if there is a model."""
    roles = plan.roles
    if plan.schema and not plan.layout.sparse:
        pairs = zip(roles.features, plan.schema.features, strict=True)
        return [ModelColumn(name, missing_values, feature) for name, feature in pairs]
    return [
        Column(
            name,
            missing_values,
            categorical=name in roles.categorical,
            numeric=name in roles.numeric,
            values=missing.AMBIGUOUS,
            sampled=not plan.options.features and name not in roles.categorical,
        )
        for name in roles.features
    ]


def _known(plan: ColumnPlan, column: str) -> TextRules:
    """The rules with which a filter starts. It reads a feature of a model as the model does."""
    if not plan.schema or column not in plan.roles.features:
        return TextRules(categorical=column in plan.roles.categorical)
    categories = plan.schema.features[plan.roles.features.index(column)].categories
    return TextRules(values=sorted(missing.AMBIGUOUS.intersection(categories or ())), from_model=True)


def _constant(value: str | None, rows: int) -> pa.Array:
    """A column with a partition key's value in every row."""
    if value is None:
        return pa.nulls(rows, pa.string())
    return pa.DictionaryArray.from_arrays(arrow_numbers(np.zeros(rows, np.int32)), arrow_strings([value]))


def _infinite(what: str, value: float) -> JobError:
    return invalid(f"{what} holds {value}, which is too large for XGBoost: add it to data.missing")
