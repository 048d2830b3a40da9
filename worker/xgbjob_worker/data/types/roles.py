"""What each column is for."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Column, Filter
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.read import Gap, Layout
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import selection
from xgbjob_worker.data.types.lookup import Lookup
from xgbjob_worker.data.types.options import ColumnOptions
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


def assign_roles(
    options: ColumnOptions,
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
    lookup = Lookup(layout)
    if layout.sparse:
        _check_sparse(options, schema)
    singles = _singles(options, lookup, schema, optional=keep is not None)
    if keep is None and labelled and "label" not in singles:
        raise invalid(f"set data.label to one of the columns of {layout.location}: {listed(layout.columns)}")
    kept = lookup.all(keep, "predict.keep") if key is None else [lookup.one(key, "data.id")]
    if layout.sparse:
        features = []
    elif schema:
        features = selection.of_model(options, lookup, schema, {*singles.values()}, kept)
        if keep is None and singles.get("label") in features:
            raise invalid(f"data.label names {shown(singles['label'])}, which is a feature of the model")
    else:
        features = selection.chosen(options, lookup, {*singles.values(), *kept})
        _check_features(features, singles, layout)
    roles = Roles(
        features=features,
        singles=singles if keep is None else {},
        filters=[(lookup.one(rule.column, "data.filter"), rule) for rule in options.filter],
        categorical=set(lookup.unpacked(options.categorical, "data.categorical")),
        numeric=set(lookup.unpacked(options.numeric, "data.numeric")),
        keep=kept,
    )
    _check_types(roles, layout, schema, chosen=bool(options.features))
    warnings = _gaps(roles, lookup, kept if key is not None else [])
    if keep is None and "weight" not in singles and schema and schema.label and schema.label.weight:
        warnings.append(f"all rows weigh the same, since none has the model's {shown(schema.label.weight)}")
    if options.trains and not layout.sparse:
        warnings += selection.left_out(options, lookup, schema, set(roles.columns))
        warnings += [] if schema else _renamings(features)
    return replace(roles, warnings=warnings)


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


def _singles(
    options: ColumnOptions, lookup: Lookup, schema: Schema | None, *, optional: bool
) -> dict[str, str]:
    """The column of each role: from the spec, or else as the format or the model has it."""
    layout = lookup.layout
    if optional and schema and len(layout.columns) == schema.num_features:
        return {}  # A file that holds only the features has no label, whatever the spec says.
    given = {
        "label": ("data.label", options.label),
        "upper": ("data.labelUpper", options.label_upper),
        "weight": ("data.weight", options.weight),
        "group": ("data.group", options.group),
        "by": ("data.split.by", options.split_by),
        "time": ("data.split.time", options.split_time),
    }
    usual: dict[str, str | None] = {}
    if layout.sparse:
        usual = {"label": "label", "weight": "weight", "group": "qid"}
        usual = {role: column for role, column in usual.items() if column in layout.columns}
    elif schema and schema.label:
        here = lookup.counterparts(schema)
        usual = {role: here.get(getattr(schema.label, role) or "") for role in ("upper", "weight", "group")}
        usual["label"] = here.get(schema.label.column)
    singles = {}
    for role, (where, column) in given.items():
        if column is None:
            name = usual.get(role)
        else:
            name = None if optional and not lookup.has(column) else lookup.one(column, where)
        if name in layout.vectors:
            raise invalid(
                f"{where}: {shown(name)} holds vectors, so name an element, as in {shown(f'{name}_0')}"
            )
        if name is not None:
            singles[role] = name
    return singles


def _check_features(features: list[str], singles: dict[str, str], layout: Layout) -> None:
    if not features:
        raise invalid(f"{layout.location} has no column left to learn from: see data.drop and data.delimiter")
    if leaked := [singles[role] for role in ("label", "upper") if singles.get(role) in features]:
        raise invalid(f"data.features lists the label {shown(leaked[0])}: remove it there")


def _renamings(features: list[str]) -> list[str]:
    renamed = [pair for pair in zip(features, legal_names(features), strict=True) if pair[0] != pair[1]]
    if not renamed:
        return []
    old, new = zip(*renamed, strict=True)
    return [f"XGBoost forbids [, ] and < in names, so the model calls {listed(old)} {listed(new)}"]


def _check_types(roles: Roles, layout: Layout, schema: Schema | None, *, chosen: bool) -> None:
    """Refuses a `categorical` or a `numeric` that could not take effect."""
    if both := sorted(roles.categorical & roles.numeric):
        raise invalid(f"data.categorical and data.numeric both list {listed(both)}: keep each in one")
    if schema:
        for column, feature in zip(roles.features, schema.features, strict=False):
            listing = "numeric" if feature.categories is not None else "categorical"
            if column in getattr(roles, listing):
                taken = "categories" if feature.categories is not None else "numbers"
                raise invalid(
                    f"data.{listing} lists {shown(column)}, but the model takes it as {taken}: remove it"
                )
    elif not chosen:
        idle = (roles.categorical | roles.numeric).difference(roles.columns, layout.columns)
        if idle:
            raise invalid(
                f"data.categorical or data.numeric lists {listed(sorted(idle))}, but an index or a partition "
                "key is a feature only if data.features lists it"
            )


def _gaps(roles: Roles, lookup: Lookup, key: list[str]) -> list[str]:
    """Warns of columns that some files lack. Refuses a file that lacks a role's column, or all features."""
    used = set(roles.columns)
    gaps: dict[str, list[Gap]] = defaultdict(list)
    for gap in lookup.layout.gaps:
        lacking = {element for name in gap.columns for element in (name, *lookup.elements(name))}
        unneeded = () if gap.dataset == "train" else ("by", "time")
        needed = [*key, *(name for role, name in roles.singles.items() if role not in unneeded)]
        if lacking.issuperset(roles.features):
            needed += roles.features
        if absent := [name for name in needed if name in lacking]:
            raise JobError(
                Reason.UNKNOWN_COLUMN,
                f"{gap.location}: it lacks {listed(absent)}, which other files have: "
                f"mend it, or leave it out of data.{gap.dataset}",
            )
        if nulls := [name for name in gap.columns if not used.isdisjoint([name, *lookup.elements(name)])]:
            gaps[gap.dataset].append(gap.replace(columns=nulls))
    warnings = []
    for dataset, found in gaps.items():
        names = list(dict.fromkeys(name for gap in found for name in gap.columns))
        others = sum(gap.files for gap in found) - 1
        files = shown(found[0].location.rpartition("/")[2]) + (f" and {others:,} more" if others else "")
        warnings.append(
            f"data.{dataset}: columns that some files lack are missing there: {listed(names)}, in {files}"
        )
    return warnings


def _check_sparse(options: ColumnOptions, schema: Schema | None) -> None:
    for name in ("features", "drop", "categorical", "numeric", "columns"):
        if getattr(options, name):
            raise invalid(f"data.{name} is for CSV and Parquet: libsvm and RecordIO have no named columns")
    if schema and any(feature.categories is not None for feature in schema.features):
        raise invalid("the model has categorical features, which libsvm and RecordIO cannot hold")
