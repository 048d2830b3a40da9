"""Chooses the features: the columns that the manifest asks for, or those that a model was trained on."""

from collections.abc import Collection

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, listed, shown, too_large
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types.lookup import ColumnLookup
from xgbjob_worker.data.types.options import ColumnOptions


def chosen(options: ColumnOptions, lookup: ColumnLookup, taken: Collection[str]) -> list[str]:
    """`data.features`, or else all columns that are neither `taken` by another role nor dropped."""
    layout = lookup.layout
    if options.features:
        features = lookup.unpacked(options.features, "data.features")
    else:
        dropped = lookup.dropped(options.drop)
        unwanted = {*taken, *dropped, *layout.indexes}
        features = [column for column in layout.columns if column not in unwanted]
        for name, columns in layout.repeated.items():
            if len(set(columns) - dropped) > 1 and not unwanted.issuperset(columns):
                raise lookup.repeated(name)
    for name in layout.vectors.keys() & set(features):
        length = layout.vectors[name]
        if len(layout.columns) + length - 1 > limits.COLUMNS:
            raise too_large(
                f"{layout.location}: column {shown(name)} holds vectors of {length:,} values, and the limit "
                f"is {limits.COLUMNS:,} columns: add it to data.drop, or write the rows as libsvm"
            )
        raise invalid(
            f"{layout.location}: the elements of the vector {shown(name)} would be called "
            f"{shown(f'{name}_0')} and so on, as other columns are: rename it in data.columns, or drop it"
        )
    return features


def of_model(
    options: ColumnOptions,
    lookup: ColumnLookup,
    schema: Schema,
    taken: Collection[str],
    kept: Collection[str],
) -> list[str]:
    """The columns that hold a model's features: by name where both have names, and otherwise by position."""
    if schema.width:
        raise invalid(f"the model takes {schema.width:,} features, which only libsvm and RecordIO can hold")
    trained = [feature.column for feature in schema.features]
    here = lookup.counterparts(schema)
    if schema.named and lookup.layout.named:
        _check_lengths(lookup, schema, here)
        if absent := [column for column in trained if column not in here]:
            raise lookup.unknown(absent[0], "the model's features")
        features = [here[column] for column in trained]
        _check_choice(options, lookup, features)
        return features
    if not options.features and not options.drop and set(trained) <= set(here):
        return [here[column] for column in trained]
    offered = chosen(options, lookup, taken)
    for candidates in (offered, [column for column in offered if column not in kept]):
        if len(candidates) == len(trained):
            return candidates
    raise invalid(
        f"the model takes {len(trained)} features by position, and {lookup.layout.location} offers "
        f"{len(offered)}: choose them with data.features or data.drop"
    )


def left_out(
    options: ColumnOptions, lookup: ColumnLookup, schema: Schema | None, used: Collection[str]
) -> list[str]:
    """Warnings of the columns that training leaves out without being told to."""
    if options.features:
        return []
    layout = lookup.layout
    told = {*used, *lookup.dropped([column for column in options.drop if lookup.has(column)])}
    indexes = [name for name in layout.indexes if name not in told]
    found = {
        "columns with no name are left out": [name for name in indexes if name in layout.columns],
        "the index that pandas saved is left out": [name for name in indexes if name not in layout.columns],
        "columns that data.train lacks are left out": layout.held_out,
    }
    if schema:
        known = {*told, *indexes, *(schema.columns or [])}
        found["columns that the initial model lacks are left out"] = [
            c for c in layout.columns if c not in known
        ]
    return [f"{what}: {listed(names)}" for what, names in found.items() if names]


def _check_choice(options: ColumnOptions, lookup: ColumnLookup, features: list[str]) -> None:
    """Refuses a `data.features` or `data.drop` that differs from the model's features."""
    dropped = lookup.dropped([column for column in options.drop if lookup.has(column)])
    if needed := [name for name in features if name in dropped]:
        raise invalid(f"data.drop lists {listed(needed)}, which the model needs: remove it there")
    if options.features and (
        others := set(lookup.unpacked(options.features, "data.features")) ^ set(features)
    ):
        raise invalid(
            f"data.features differs from the model's features in {listed(sorted(others))}: "
            "remove data.features, or train a new model"
        )


def _check_lengths(lookup: ColumnLookup, schema: Schema, here: dict[str, str]) -> None:
    """Refuses a vector of another length than in training, which was put together from other columns."""
    used = {here.get(feature.column) for feature in schema.features}
    known = {here.get(column) for column in schema.columns or []}
    for vector in lookup.layout.vectors if schema.columns else ():
        names = lookup.elements(vector)
        if not used.isdisjoint(names) and not known.issuperset(names):
            raise invalid(
                f"{lookup.layout.location}: column {shown(vector)} holds vectors of {len(names)} values, "
                f"but the model was trained on {len(known.intersection(names))}"
            )
