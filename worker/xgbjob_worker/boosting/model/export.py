"""Turns a booster that knows only positions and category codes into the model that users load.

Names and vocabularies are added last. They would otherwise be copied into every checkpoint.
"""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost

from xgbjob_worker.boosting.model import json_text, portable
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.model.head import forest_section
from xgbjob_worker.boosting.version import XGBOOST_VERSION
from xgbjob_worker.data import Schema

PANDAS_UNICODE_SINCE = (3, 4)
INT64 = 15
"""XGBoost's tag for categories that are 64-bit integers."""


def export_model(forest: Forest, schema: Schema, attributes: dict[str, str]) -> Forest:
    """Returns the model to publish, with the schema's names and categories and with `attributes`.

    It takes over the list of trees, and changes it. XGBoost writes the head, for which one tree is enough.
    """
    head, load = json_text.first_tree(forest)
    head["learner"] |= {"attributes": {}, "feature_names": []}
    if any(feature.categories is not None for feature in schema.features):
        forest_section(head)["cats"] = _vocabularies([feature.categories for feature in schema.features])
    booster = load()
    booster.feature_types = feature_types(schema)
    if schema.named:
        booster.feature_names = [feature.name for feature in schema.features]
    booster.set_attr(**attributes)
    return portable.rewrite(replace(forest, head=Forest.of(booster).head))


def compatibility_warnings(schema: Schema) -> list[str]:
    """Warns of what the installed XGBoost would misread when it predicts with such a model."""
    foreign = [f.name for f in schema.features if not all(str(name).isascii() for name in f.categories or ())]
    if foreign and XGBOOST_VERSION < PANDAS_UNICODE_SINCE:
        return [
            f"XGBoost {xgboost.__version__} misreads pandas categories that are not ASCII: "
            f"to predict with it, pass {foreign[0]} as an Arrow dictionary."
        ]
    return []


def feature_types(schema: Schema) -> list[str] | None:
    """The schema's features as XGBoost types them: `q` for a number and `c` for a category."""
    return ["q" if feature.categories is None else "c" for feature in schema.features] or None


def feature_importance(model: Forest) -> dict[str, dict[str, Any]]:
    """The features that the model splits on, the most useful first."""
    gains: dict[str, Any] = {}
    splits: dict[str, Any] = {}
    for part in model.parts():
        booster = part.load()
        for kind, totals in (("total_gain", gains), ("weight", splits)):
            for name, score in booster.get_score(importance_type=kind).items():
                totals[name] = np.add(totals.get(name, 0), score).tolist()
    ranked = sorted(gains, key=lambda name: -np.sum(gains[name]))
    return {name: {"totalGain": gains[name], "splits": int(np.sum(splits[name]))} for name in ranked}


def _vocabularies(columns: Sequence[Sequence[str] | Sequence[int] | None]) -> dict[str, Any]:
    """Makes the `cats` section of a model. Its layout differs between releases, so XGBoost writes it."""
    table = pa.table({f"f{position}": _one_row(column) for position, column in enumerate(columns)})
    matrix = xgboost.DMatrix(table, np.zeros(1), enable_categorical=True, nthread=1)
    booster = xgboost.Booster({"nthread": 1}, [matrix])
    booster.update(matrix, 0)
    cats: dict[str, Any] = forest_section(json.loads(booster.save_raw("json")))["cats"]
    for position, column in enumerate(columns):
        if column and isinstance(column[0], int):
            cats["enc"][position] = {"type": INT64, "values": list(column)}
    return cats


def _one_row(categories: Sequence[str] | Sequence[int] | None) -> pa.Array:
    """Makes a column of one row that has these categories.

    It is made from buffers, since `pa.array` would spend a third of a second on importing pandas.
    """
    zero = pa.Array.from_buffers(pa.int32(), 1, [None, pa.py_buffer(bytes(4))])
    if categories is None:
        return zero
    # XGBoost takes only text from Arrow, so integers go in as text that sorts alike.
    names = [
        name.encode() if isinstance(name, str) else b"%020d" % (name + 2**63) for name in categories or [""]
    ]
    offsets = np.fromiter(itertools.accumulate(map(len, names), initial=0), np.int32)
    words = pa.Array.from_buffers(
        pa.string(), len(names), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(names))]
    )
    return pa.DictionaryArray.from_arrays(zero, words)
