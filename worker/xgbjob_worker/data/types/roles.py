"""Decides what each column is for: a feature, the label, a weight, or another role."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Column, Filter
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.read import AbsentColumns, Layout
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types import offsets, selection
from xgbjob_worker.data.types.lookup import ColumnLookup
from xgbjob_worker.data.types.options import ColumnOptions
from xgbjob_worker.errors import JobError


@dataclass(frozen=True)
class Roles:
    """The job's columns by what they are for, named as the files name them."""

    features: list[str]
    """The features in order. Empty for a sparse format."""
    by_role: dict[str, str]
    """The column of each of `label`, `upper`, `weight`, `offset`, `group`, `by` and `time` that has one."""
    filters: list[tuple[str, Filter]]
    categorical: set[str]
    numeric: set[str]
    keep: list[str]
    warnings: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        """Every column that has to be read."""
        filtered = [column for column, _ in self.filters]
        return list(dict.fromkeys([*self.features, *self.by_role.values(), *filtered, *self.keep]))


def assign_roles(
    options: ColumnOptions,
    layout: Layout,
    schema: Schema | None,
    keep: list[Column] | None = None,
    *,
    labelled: bool = True,
    key: Column | None = None,
) -> Roles:
    """Matches the manifest and the model to the files' columns.

    `keep` is given for predictions, which need no label, weight or query. A party of a federated job may not
    be `labelled`, and may have a `key` that identifies its rows, which is kept.
    """
    lookup = ColumnLookup(layout)
    if layout.sparse:
        _check_sparse(options, schema)
    by_role = _columns_by_role(options, lookup, schema, optional=keep is not None)
    if offset := offsets.column_of(options.offset, lookup, schema):
        if keep is None and offset in (by_role.get("label"), by_role.get("upper")):
            raise invalid(f"data.offset names the label {shown(offset)}, which is not known when predicting")
        by_role["offset"] = offset
    if keep is None and labelled and "label" not in by_role:
        raise invalid(f"set data.label to one of the columns of {layout.location}: {listed(layout.columns)}")
    kept = lookup.all(keep, "predict.keep") if key is None else [lookup.one(key, "data.id")]
    if layout.sparse:
        features = []
    elif schema:
        features = selection.of_model(options, lookup, schema, {*by_role.values()}, kept)
        if keep is None and by_role.get("label") in features:
            raise invalid(f"data.label names {shown(by_role['label'])}, which is a feature of the model")
    else:
        features = selection.chosen(options, lookup, {*by_role.values(), *kept})
        _check_features(features, by_role, layout)
    roles = Roles(
        features=features,
        by_role={role: name for role, name in by_role.items() if keep is None or role == "offset"},
        filters=[(lookup.one(rule.column, "data.filter"), rule) for rule in options.filter],
        categorical=set(lookup.unpacked(options.categorical, "data.categorical")),
        numeric=set(lookup.unpacked(options.numeric, "data.numeric")),
        keep=kept,
    )
    _check_types(roles, layout, schema, chosen=bool(options.features))
    warnings = _gaps(roles, lookup, kept if key is not None else [])
    if keep is None and "weight" not in by_role and schema and schema.label and schema.label.weight:
        warnings.append(f"all rows weigh the same, since none has the model's {shown(schema.label.weight)}")
    if options.trains and not layout.sparse:
        warnings += selection.left_out(options, lookup, schema, set(roles.columns))
        warnings += [] if schema else _renamings(features)
    return replace(roles, warnings=warnings)


def legal_names(columns: list[str]) -> list[str]:
    """The features' names in the model: distinct, and without the `[`, `]` and `<` that XGBoost forbids."""
    names, taken = [], set(columns)
    for column in columns:
        name = re.sub(r"[\[\]<]", "_", column)
        while name != column and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _columns_by_role(
    options: ColumnOptions, lookup: ColumnLookup, schema: Schema | None, *, optional: bool
) -> dict[str, str]:
    """The column of each role: from the spec, or else as the format or the model has it."""
    layout = lookup.layout
    if optional and schema and len(layout.columns) == schema.num_inputs:
        return {}  # A file that holds only the model's inputs has no label, whatever the spec says.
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
    by_role = {}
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
            by_role[role] = name
    return by_role


def _check_features(features: list[str], by_role: dict[str, str], layout: Layout) -> None:
    if not features:
        raise invalid(f"{layout.location} has no column left to learn from: see data.drop and data.delimiter")
    if leaked := [by_role[role] for role in ("label", "upper") if by_role.get(role) in features]:
        raise invalid(f"data.features lists the label {shown(leaked[0])}: remove it there")


def _renamings(features: list[str]) -> list[str]:
    """Warns of the features that the model knows by another name."""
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


def _gaps(roles: Roles, lookup: ColumnLookup, key: list[str]) -> list[str]:
    """Warns of columns that some files lack. Refuses a file that lacks a role's column, or all features."""
    used = set(roles.columns)
    gaps: dict[str, list[AbsentColumns]] = defaultdict(list)
    for gap in lookup.layout.gaps:
        lacking = {element for name in gap.columns for element in (name, *lookup.elements(name))}
        unneeded = () if gap.dataset == "train" else ("by", "time")
        needed = [*key, *(name for role, name in roles.by_role.items() if role not in unneeded)]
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
    """Refuses what libsvm and RecordIO cannot have."""
    for name in ("features", "drop", "categorical", "numeric", "columns"):
        if getattr(options, name):
            raise invalid(f"data.{name} is for CSV and Parquet: libsvm and RecordIO have no named columns")
    if schema and any(feature.categories is not None for feature in schema.features):
        raise invalid("the model has categorical features, which libsvm and RecordIO cannot hold")
