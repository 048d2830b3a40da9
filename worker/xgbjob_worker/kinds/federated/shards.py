"""Loads a party's shard from its own files.

It reads them alone, and no row or location leaves it. Horizontal parties exchange column names, categories
and classes, so that all use the same codes. Vertical ones exchange their columns' descriptions, row counts
and digests.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import PartyData
from xgbjob_api.spec.federated import ROWS_LINE_UP
from xgbjob_worker.data import Feature, Loader, LoadPlan, Scan, ScanSummary, Schema, Shard
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.types import (
    Cardinality,
    ColumnProfile,
    LabelProfile,
    TableProfile,
    cardinality_of,
    check_held_out,
    too_many_categories,
)
from xgbjob_worker.data.values import cells_of, literals
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.federated.comparison import Comparison, mismatch
from xgbjob_worker.peers import Alone


def make_plan(data: PartyData, objective: str, num_class: int, *, labelled: bool) -> LoadPlan:
    """The plan for a party's own files, which it lists alone. Only one vertical party is `labelled`."""
    return LoadPlan.make(data, Alone(), objective, None, num_class, labelled=labelled, key=data.id)


def with_common_columns(plan: LoadPlan, parties: Comparison) -> LoadPlan:
    """The plan of a horizontal party, with the columns in the first party's order."""

    def difference(theirs: list[str], usual: list[str], other: str) -> str:
        lacking, extra = sorted({*usual} - {*theirs}), sorted({*theirs} - {*usual})
        faults = [f"lacks {listed(lacking)}"] * bool(lacking) + [f"also has {listed(extra)}"] * bool(extra)
        return f"does not have the columns of {other}: it {' and '.join(faults)}"

    features = plan.columns.roles.features
    parties.require_same("columns", sorted(features), difference)
    first = parties.gather("order", features)[0]
    return plan.with_roles(replace(plan.columns.roles, features=first, keep=[]))


def horizontal(loader: Loader, plan: LoadPlan, parties: Comparison) -> Shard:
    """Loads a horizontal party's shard, with the categories and classes of all parties together."""
    scan = loader.scan(Alone(), "own")
    own = scan.summaries[0].table
    with scan.spool.closed_on_error():
        scan.count_rows()  # What has been told cannot be taken back, so a party's own fault comes first.
        notes = check_held_out(plan.columns, [own.label]) if plan.columns.positive and own.label else []
        features = _without_unique(plan, own.features, parties)
        mine = _redacted(own.replace(features=features), plan, f"party {parties.name}")
        told = parties.gather("profiles", mine.document())
    counts = scan.summaries[0].block_counts
    scan.summaries = [
        ScanSummary(
            table=TableProfile.model_validate(table), block_counts=counts if index == parties.index else []
        )
        for index, table in enumerate(told)
    ]
    try:
        shard, _ = loader.build_shard(scan, Alone(), "own")
    except JobError as error:
        if error.reason == Reason.NO_ROWS:
            raise mismatch(f"party {parties.name}: {error}") from None
        raise (mismatch(str(error)) if error.reason == Reason.INVALID_DATA else error) from None
    parties.require_same(
        "codes",
        digest([shard.schema.model_dump_json(include={"features", "classes"}).encode()]),
        lambda _, __, other: (
            f"reads its columns or classes differently from {other}: compare their data settings"
        ),
    )
    told = parties.gather("rows", shard.rows)
    rows = {dataset: sum(rows[dataset] for rows in told) for dataset in shard.rows}
    return replace(shard, rows=rows, warnings=shard.warnings + notes)


def _without_unique(
    plan: LoadPlan, profiles: list[ColumnProfile], parties: Comparison
) -> list[ColumnProfile]:
    """Blanks the profiles of the columns that are nearly unique at any party, or over all.

    Only counts are exchanged to agree on that.
    """
    cardinalities = [cardinality_of([profile]) for profile in profiles]
    for name, profile, cardinality in zip(plan.columns.roles.features, profiles, cardinalities, strict=True):
        if profile.over_limit and not cardinality.nearly_unique:
            raise too_many_categories(name)
    told = np.array(parties.gather("cardinalities", cardinalities)).reshape(
        len(parties.names), -1, len(Cardinality._fields)
    )
    every = np.concatenate([told, told.sum(axis=0, keepdims=True)])
    return [
        ColumnProfile(left_out=True)
        if any(Cardinality(*counts).nearly_unique for counts in every[:, index])
        else profile
        for index, profile in enumerate(profiles)
    ]


def _redacted(table: TableProfile, plan: LoadPlan, party: str) -> TableProfile:
    """A profile that may leave the party.

    It lacks locations, hashes of values, a soft label's values, and the labels that `positive` reads.
    """

    def nameless(profile: ColumnProfile) -> ColumnProfile:
        return profile.replace(location=party, sample=None)

    assert table.label
    values = table.label.values
    soft = len(values) > 2 and 0 <= values[0] <= values[-1] <= 1
    label = LabelProfile(
        column=nameless(table.label.column),
        values=[0, 0.5, 1] if soft else values,
        counts=None if plan.columns.positive else table.label.counts,
    )
    features = list(map(nameless, table.features))
    return table.replace(features=features, label=label, filters=[])


def vertical(
    loader: Loader, plan: LoadPlan, parties: Comparison, *, aligned: bool, external_memory: bool
) -> Shard:
    """Loads a vertical party's shard, and checks that all parties hold the same rows.

    The shard's schema is still that of this party's own columns. `aligned` rows need no ids.
    """
    if plan.columns.layout.sparse or external_memory:
        raise invalid("a vertical party needs CSV or Parquet, and cannot use data.externalMemory")
    scan = loader.scan(Alone(), "own")
    ids, keys = _row_digests(plan, scan)
    shard, _ = loader.build_shard(scan, Alone(), "own")

    def counted(theirs: dict[str, int], usual: dict[str, int], other: str) -> str:
        dataset = next(dataset for dataset in usual if theirs[dataset] != usual[dataset])
        return (
            f"has {theirs[dataset]:,} {dataset} rows, and {other} has {usual[dataset]:,}: "
            "all must hold the same rows, each with a label, after data.filter"
        )

    def identified(theirs: dict[str, str], usual: dict[str, str], other: str) -> str:
        if not (theirs and usual):
            return f"names {'an' if theirs else 'no'} id column, unlike {other}: set data.id for all or none"
        dataset = next(dataset for dataset in usual if theirs.get(dataset) != usual[dataset])
        return f"has other ids in data.{dataset} than {other}, or has them in another order: sort both by id"

    parties.require_same("rows", shard.rows, counted)
    parties.require_same("ids", ids, identified)
    if not ids and not aligned:
        raise mismatch(ROWS_LINE_UP.message)
    parties.require_same(
        "keys",
        keys,
        lambda _, __, other: (
            f"splits or groups its rows differently from {other}: "
            "all need the same data.split and data.group, with the same values in those columns"
        ),
    )
    return shard


def _row_digests(plan: LoadPlan, scan: Scan) -> tuple[dict[str, str], str]:
    """Digests each data set's ids, and all that decides where a row goes. Neither depends on block sizes."""
    ids = {dataset: hashlib.sha256() for dataset in plan.inventory.datasets if plan.columns.roles.keep}
    values, queries = hashlib.sha256(), hashlib.sha256()
    for block in scan.blocks:
        for name, column in scan.spool.get(block.rows).kept.items() if ids else ():
            ids[block.dataset].update(_spelled_ids(column, name, plan.columns.options.decimal))
        keys = scan.spool.get(block.keys)
        if keys.value is not None:
            rest = np.zeros(len(keys.value), np.uint64) if keys.rest is None else keys.rest
            plain = np.where(np.isnan(keys.value), np.nan, keys.value + 0.0)
            values.update(np.column_stack([plain.view(np.uint64), rest]).tobytes())
        queries.update(b"" if keys.qid is None else keys.qid.tobytes())
    split = plan.split
    rule = split and (split.validation, split.test, split.seed, split.by is None, split.time is None)
    gap = [b"%d" % split.gap_length] if split and split.gap_length else []
    keys = digest([repr(rule).encode(), *gap, values.digest(), queries.digest()])
    return {dataset: hashed.hexdigest() for dataset, hashed in ids.items()}, keys


def _spelled_ids(column: Any, name: str, decimal: str) -> bytes:
    """Spells ids in one way, whether they are stored as text, integers, floats, decimals or UUIDs."""
    strings = cells_of(column, name, from_text=False, decimal=decimal).as_strings()

    def spelled(string: str) -> str:
        return (
            ""
            if string in literals.MISSING
            else literals.canonical(string, strings.decimal) or literals.identifier(string)
        )

    return "".join(strings.translate(lambda string: f"{spelled(string)}\0", "\0", object)).encode()


def joined_schema(schemas: list[Schema], names: list[str], holder: int) -> Schema:
    """The schema of a table with all vertical parties' columns side by side, in the order of `parties`."""
    named = any(schema.named for schema in schemas)
    features: list[Feature] = []
    owners: dict[str, str] = {}
    for party, schema in zip(names, schemas, strict=True):
        for feature in schema.features:
            if not schema.named:
                name = f"{party}.{feature.column}" if named else f"f{len(features)}"
                feature = feature.replace(name=name, column=name if named else str(len(features)))
            if (owner := owners.setdefault(feature.name, party)) != party:
                raise mismatch(
                    f"party {party} has a column {shown(feature.name)}, and so has party {owner}: "
                    "name it in data.id if it identifies rows, or else drop or rename one"
                )
            features.append(feature)
    missing = {repr(value): value for schema in schemas for value in schema.missing}
    return schemas[holder].replace(features=features, named=named, missing=list(missing.values()))


def content_digest(shard: Shard) -> str:
    """Digests a party's rows.

    That stands for the files in the fingerprint, so their locations need not be told, and may change.
    """

    def parts() -> Iterable[Any]:
        yield shard.schema.model_dump_json(include={"features", "classes"}).encode()
        for dataset in shard.datasets:
            yield dataset.encode()
            for batch in shard.batches(dataset):
                cells = batch.features
                matrix = (
                    [cells] if isinstance(cells, np.ndarray) else [cells.data, cells.indices, cells.indptr]
                )
                vectors = [batch.label, batch.label_upper, batch.weight, batch.qid]
                yield from (np.ascontiguousarray(array) for array in matrix + vectors if array is not None)

    return digest(parts())


def digest(parts: Iterable[Any]) -> str:
    """The SHA-256 of these buffers in a row, in hex."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.hexdigest()
