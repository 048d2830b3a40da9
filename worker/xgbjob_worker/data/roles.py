"""What each column is for."""

import re
from collections import Counter
from dataclasses import dataclass, field
from difflib import get_close_matches

from xgbjob_api.spec.data import Column, Data, Filter
from xgbjob_worker.data.inventory import Layout
from xgbjob_worker.data.mistakes import invalid, listed, shown
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.errors import JobError


@dataclass(frozen=True)
class Roles:
    features: list[str]
    """Empty for a sparse format."""
    singles: dict[str, str]
    """The column of each of `label`, `upper`, `weight`, `group`, `by` and `time` that has one."""
    filters: list[tuple[str, Filter]]
    categorical: set[str]
    numeric: set[str]
    keep: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        filtered = [column for column, _ in self.filters]
        return list(dict.fromkeys([*self.features, *self.singles.values(), *filtered, *self.keep]))


def assign(
    spec: Data,
    layout: Layout,
    schema: Schema | None,
    keep: list[Column] | None = None,
    *,
    labelled: bool = True,
    key: Column | None = None,
) -> Roles:
    """`keep` is given for predictions, which need no label and no other single column.

    A party of a federated job may have no label, and a `key` that identifies its rows, which is kept.
    """
    names = _Names(layout)
    wanted = _singles(spec, layout, schema)
    if keep is not None:  # A file that holds only the features has no label, whatever the spec says.
        bare = schema is not None and len(layout.columns) == schema.num_features
        wanted = {role: given for role, given in wanted.items() if names.has(given[1]) and not bare}
    elif labelled and "label" not in wanted:
        raise invalid(f"set data.label to one of the columns of {layout.location}: {listed(layout.columns)}")
    singles = {role: names.one(column, where) for role, (where, column) in wanted.items()}
    kept = names.all(keep, "predict.keep") if key is None else [names.one(key, "data.id")]
    warnings: list[str] = []
    if layout.sparse:
        _check_sparse(spec, schema)
        features = []
    elif schema:
        features = _model_features(spec, names, schema, {*singles.values()}, kept)
    else:
        features = _chosen_features(spec, names, {*singles.values(), *kept})
        warnings = _check_features(features, singles, layout)
    return Roles(
        features=features,
        singles=singles if keep is None else {},
        filters=[(names.one(rule.column, "data.filter"), rule) for rule in spec.filter or []],
        categorical=set(names.all(spec.categorical, "data.categorical")),
        numeric=set(names.all(spec.numeric, "data.numeric")),
        keep=kept,
        warnings=warnings,
    )


def legal_names(columns: list[str]) -> list[str]:
    """XGBoost forbids `[`, `]` and `<` in a feature's name."""
    names, taken = [], set(columns)
    for column in columns:
        name = re.sub(r"[\[\]<]", "_", column)
        while name != column and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


class _Names:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._counts = Counter([*layout.columns, *layout.partition_keys])

    def has(self, column: Column) -> bool:
        count = len(self.layout.columns)
        return -count <= column < count if isinstance(column, int) else column in self._counts

    def one(self, column: Column, where: str) -> str:
        if not self.has(column):
            raise self._unknown(column, where)
        name = self.layout.columns[column] if isinstance(column, int) else column
        if self._counts[name] > 1:
            raise invalid(
                f"{self.layout.location} has {self._counts[name]} columns called {shown(name)}: "
                "rename them in data.columns, with data.header set to true"
            )
        return name

    def all(self, columns: list[Column] | list[str] | None, where: str) -> list[str]:
        return list(dict.fromkeys(self.one(column, where) for column in columns or []))

    def _unknown(self, column: Column, where: str) -> JobError:
        lowered = {name.lower(): name for name in self._counts}
        close = get_close_matches(str(column).lower(), lowered, 1) if isinstance(column, str) else []
        hint = (
            f"did you mean {shown(lowered[close[0]])}?"
            if close
            else f"its {len(self._counts)} columns are {listed(list(self._counts))}"
            " (if those are not the names, see data.skipRows, data.delimiter and data.columns)"
        )
        return JobError(
            "UnknownColumn", f"{where}: {self.layout.location} has no column {shown(column)}; {hint}"
        )


def _singles(spec: Data, layout: Layout, schema: Schema | None) -> dict[str, tuple[str, Column]]:
    """By role, the field that names the column, and the column."""
    given = {
        "label": ("data.label", spec.label),
        "upper": ("data.labelUpper", spec.label_upper),
        "weight": ("data.weight", spec.weight),
        "group": ("data.group", spec.group),
        "by": ("data.split.by", spec.split and spec.split.by),
        "time": ("data.split.time", spec.split and spec.split.time),
    }
    usual: dict[str, str | None] = {}
    if layout.sparse:
        usual = {"label": "label", "weight": "weight", "group": "qid"}
        usual = {role: column for role, column in usual.items() if column in layout.columns}
    elif schema and schema.label:
        here = _counterparts(layout, schema)
        usual = {role: here.get(getattr(schema.label, role) or "") for role in ("upper", "weight", "group")}
        usual["label"] = here.get(schema.label.column)
    chosen = {role: (where, usual.get(role) if c is None else c) for role, (where, c) in given.items()}
    return {
        role: (where, column) for role, (where, column) in chosen.items() if isinstance(column, int | str)
    }


def _counterparts(layout: Layout, schema: Schema) -> dict[str, str]:
    """For each column that the model knows, the one that it is in this file."""
    if schema.named and layout.named:
        return {column: column for column in [*layout.columns, *layout.partition_keys]}
    alike = schema.columns and len(schema.columns) == len(layout.columns)
    return dict(zip(schema.columns or [], layout.columns, strict=True)) if alike else {}


def _chosen_features(spec: Data, names: _Names, taken: set[str]) -> list[str]:
    if spec.features:
        return names.all(spec.features, "data.features")
    dropped = [column for column in spec.drop or [] if column not in names.layout.columns]
    unwanted = {*taken, *(spec.drop or []), *names.all(dropped, "data.drop"), *names.layout.indexes}
    return names.all([column for column in names.layout.columns if column not in unwanted], "data.features")


def _check_features(features: list[str], singles: dict[str, str], layout: Layout) -> list[str]:
    if not features:
        raise invalid(f"{layout.location} has no column left to learn from: see data.drop and data.delimiter")
    if leaked := [singles[role] for role in ("label", "upper") if singles.get(role) in features]:
        raise invalid(f"data.features lists the label {shown(leaked[0])}: remove it there")
    renamed = [pair for pair in zip(features, legal_names(features), strict=True) if pair[0] != pair[1]]
    unnamed = [column for column in layout.indexes if column not in features and column.startswith("Unnamed")]
    warnings = [f"columns with no name are left out: {listed(unnamed)}"] if unnamed else []
    if renamed:
        old, new = zip(*renamed, strict=True)
        warnings.append(
            f"XGBoost forbids [, ] and < in names, so the model calls {listed(old)} {listed(new)}"
        )
    return warnings


def _model_features(spec: Data, names: _Names, schema: Schema, taken: set[str], kept: list[str]) -> list[str]:
    """By name where the model and the file both have names, and otherwise by position."""
    if schema.width:
        raise invalid(f"the model takes {schema.width:,} features, which only libsvm and RecordIO can hold")
    trained = [feature.column for feature in schema.features]
    if schema.named and names.layout.named:
        return names.all(trained, "the model's features")
    here = _counterparts(names.layout, schema)
    if not spec.features and not spec.drop and set(trained) <= set(here):
        return [here[column] for column in trained]
    chosen = _chosen_features(spec, names, taken)
    for candidates in (chosen, [column for column in chosen if column not in kept]):
        if len(candidates) == len(trained):
            return candidates
    raise invalid(
        f"the model takes {len(trained)} features by position, and {names.layout.location} offers "
        f"{len(chosen)}: choose them with data.features or data.drop"
    )


def _check_sparse(spec: Data, schema: Schema | None) -> None:
    for name in ("features", "drop", "categorical", "numeric", "columns"):
        if getattr(spec, name):
            raise invalid(f"data.{name} is for CSV and Parquet: libsvm and RecordIO have no named columns")
    if schema and any(feature.categories is not None for feature in schema.features):
        raise invalid("the model has categorical features, which libsvm and RecordIO cannot hold")
