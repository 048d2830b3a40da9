"""What the model predicts, from which rows and features."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from xgbjob_api.spec import Filter
from xgbjob_worker.boosting.findings.ranks import locally
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.prediction.feature_text import feature_at, name_of
from xgbjob_worker.data.values import Array
from xgbjob_worker.rank.collective import allreduce_sum
from xgbjob_worker.storage import public

FEATURES = 1000
"""How many the report lists. schema.json has all."""


def describe(subject: Subject) -> dict[str, Any]:
    """The columns' roles, the inputs and the split."""
    data, schema = subject.spec.data, subject.shard.schema
    inputs = {"train": data.train, "validation": data.validation, "test": data.test}
    described = {
        "objective": subject.objective,
        "label": schema.label and schema.label.document(),
        "offset": schema.offset and schema.offset.document(),
        "classes": len(subject.classes) if subject.objective.startswith(("binary:", "multi:")) else None,
        "features": schema.num_features,
        "inputs": {dataset: public(location) for dataset, location in inputs.items() if location},
        "filter": [_condition(rule) for rule in data.filter or ()],
        "split": data.split and data.split.document(),
        "periods": subject.shard.periods and subject.shard.periods.document(),
        "gapRows": subject.shard.gap_rows,
    }
    return {key: value for key, value in described.items() if value}


def _condition(rule: Filter) -> dict[str, Any]:
    return rule.document() | (rule.window.document() if rule.last else {})


def features(subject: Subject, important: Sequence[int]) -> list[dict[str, Any]]:
    """Each feature's type, and its missing rate in each data set. Of too many, the `important` ones first."""
    shard, schema = subject.shard, subject.shard.schema
    first = dict.fromkeys(chain(important, range(min(len(schema.features), FEATURES))))
    listed = np.sort(np.fromiter(islice(first, FEATURES), np.intp))
    counts = allreduce_sum(
        locally(lambda: np.array([_missing(subject, name, listed) for name in shard.rows]))
    )
    described = []
    for position, missing in zip(listed.tolist(), counts.T, strict=True):
        feature = feature_at(schema, position)
        entry: dict[str, Any] = {"name": name_of(schema, position), "type": feature.type}
        if feature.categories is not None:
            entry["categories"] = len(feature.categories)
        rates = {name: count / rows for (name, rows), count in zip(shard.rows.items(), missing, strict=True)}
        described.append(entry | {"missing": rates})
    return described


def _missing(subject: Subject, dataset: str, listed: Array) -> Array:
    """How many of this rank's rows lack each listed feature. The load has counted whether any does."""
    shard, counts = subject.shard, np.zeros(len(listed), np.int64)
    own = shard.datasets.get(dataset)
    if own is None or own.values == own.rows * shard.schema.num_features:
        return counts
    for batch in shard.batches(dataset):
        subject.group.check()
        cells = batch.features
        if isinstance(cells, np.ndarray):
            counts += np.einsum("ij->j", np.isnan(cells).view(np.uint8), dtype=np.uint32)[listed]
        else:
            places = np.searchsorted(listed, cells.indices).clip(max=len(listed) - 1)
            there = (listed[places] == cells.indices) & ~np.isnan(cells.data)
            counts += len(batch) - np.bincount(places[there], minlength=len(listed))
    return counts
