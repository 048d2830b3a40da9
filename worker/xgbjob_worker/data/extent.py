"""Measures a job's data for an estimate of its memory: roughly from the files, or closely from a shard."""

from collections.abc import Mapping

import numpy as np

from xgbjob_api.sizing import Table
from xgbjob_api.spec.data import Split
from xgbjob_worker.data.batch import Batch
from xgbjob_worker.data.plan import LoadPlan
from xgbjob_worker.data.spool import Shard
from xgbjob_worker.data.values import Array

PROBED_VALUES = 1 << 17
SPARSE_VALUE_BYTES = 8
"""About what an index and a value take in a file."""
TEXT_PARSER_BYTES = 40 << 20
PARQUET_COLUMN_BYTES = 3 << 20
"""The most that Arrow holds for a column: its buffer, its dictionary and a page."""


def table_of_files(plan: LoadPlan, max_bin: int) -> Table:
    """The table before a row is read, as if all rows passed the filters and all features were continuous."""
    inventory = plan.inventory
    sparse, features = inventory.layout.sparse, len(plan.columns.roles.features)
    if sparse:
        features = 1 + inventory.size // max(1, sum(inventory.rows.values())) // SPARSE_VALUE_BYTES
    return Table(
        rows=after_split(inventory.rows, plan.split),
        features=features,
        values=features - sparse / 2,  # A sparse table is stored as one with missing values.
        sparse=sparse,
        bins=features * max_bin,
        widest=max_bin + 1,  # A column may turn out to have more categories than that.
        parser_bytes=parser_bytes(plan),
    )


def parser_bytes(plan: LoadPlan) -> int:
    """What a thread holds while it parses the largest piece."""
    most = 0
    for source in plan.inventory.sources:
        largest = max(source.weights, default=0)
        if source.format.name == "parquet":
            columns = max(1, len(plan.inventory.layout.columns))
            share = (len(plan.columns.roles.features) + 1) / columns
            most = max(most, int(share * min(5 * largest, PARQUET_COLUMN_BYTES * columns)))
        else:
            most = max(most, min(10 * largest, TEXT_PARSER_BYTES))
    return most


def table_of_shard(shard: Shard, rows: Mapping[str, int], max_bin: int) -> Table:
    """The table of so many rows, which are like those of the shard."""
    schema, own = shard.schema, shard.datasets.values()
    paths = [path for dataset in own for path in dataset.paths]
    bins, sparse = np.ones(schema.num_features), False
    if paths:
        batch = shard.spool.get(paths[0])
        bins = _distinct_values(batch, rows.get("train", 0)).clip(1, max_bin)
        sparse = not isinstance(batch.features, np.ndarray)
    if len(bins) == len(schema.features):  # A vertical party's schema also has the other parties' columns.
        for position, feature in enumerate(schema.features):
            bins[position] = len(feature.categories or ()) or bins[position]
    return Table(
        rows=dict(rows),
        features=schema.num_features,
        values=sum(dataset.values for dataset in own) / max(1, sum(dataset.rows for dataset in own)),
        sparse=sparse,
        bins=int(bins.sum()),
        widest=int(bins.max(initial=1)),
    )


def after_split(rows: Mapping[str, int], split: Split | None) -> dict[str, int]:
    """The rows of each data set, once `data.split` has held its shares out."""
    after = dict(rows)
    for dataset, share in (("validation", split.validation), ("test", split.test)) if split else ():
        if held := round(rows["train"] * share):
            after[dataset], after["train"] = after.get(dataset, 0) + held, after["train"] - held
    return after


def _distinct_values(batch: Batch, rows: int) -> Array:
    """About how many distinct values each feature has in so many rows, judged by the batch's first ones."""
    width = batch.features.shape[1]
    first = batch.features[: max(1, PROBED_VALUES * len(batch) // max(1, batch.features.size))]
    if isinstance(first, np.ndarray):
        present = ~np.isnan(first)
        columns, values = np.nonzero(present)[1], first[present]
    else:
        columns, values = first.indices, first.data
    pairs = np.sort(columns.astype(np.int64) << 32 | values.astype(np.float32).view(np.uint32))
    distinct = np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] >> 32, minlength=width)
    seldom_repeat = distinct > np.bincount(columns, minlength=width) / 2
    return np.where(seldom_repeat, distinct * max(1, rows / first.shape[0]), distinct)
