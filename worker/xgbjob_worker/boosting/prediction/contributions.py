"""The columns of `predict.contributions`: what each feature adds to a row's margin."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.prediction.feature_text import feature_at, name_of, spelled
from xgbjob_worker.boosting.prediction.shap import Shap
from xgbjob_worker.data import Schema, limits
from xgbjob_worker.data.values import Array, arrow_numbers, arrow_strings
from xgbjob_worker.errors import JobError

Columns = dict[str, pa.Array]


class Explainer(Protocol):
    """One of the two forms of `predict.contributions`."""

    def columns(self, features: Any, base: Array | None, predicted: Array | None) -> Columns:
        """Explains rows that start from `base` margins. `predicted` has each one's class, of several."""


class AllContributions:
    """A column for each feature and one for the bias, which add up to the margin. Each output has its own."""

    def __init__(self, shap: Shap, schema: Schema, outputs: Sequence[Any]) -> None:
        """`outputs` names them: by class, or by position."""
        self._shap, self._width = shap, schema.num_features + 1
        if (count := len(outputs) * self._width) > limits.COLUMNS:
            raise JobError(
                Reason.INVALID_PARAMETER,
                f"predict.contributions would write {count:,} columns, and the limit is "
                f"{limits.COLUMNS:,}: set predict.contributions.top",
            )
        prefixes = [f"contribution_{name}_" for name in outputs] if len(outputs) > 1 else ["contribution_"]
        features = [name_of(schema, position) for position in range(schema.num_features)]
        # The biases go first, so that it is a feature called `bias` whose name gives way.
        names = _distinct([f"{p}bias" for p in prefixes] + [p + name for p in prefixes for name in features])
        biases, others = names[: len(prefixes)], iter(names[len(prefixes) :])
        self._names = [name for bias in biases for name in (*(next(others) for _ in features), bias)]

    def columns(self, features: Any, base: Array | None, predicted: Array | None) -> Columns:
        table = np.zeros((self._shap.outputs, self._width, features.shape[0]), np.float32)
        places = np.append(self._shap.features, -1)
        for rows, _, values in self._shap.pieces(features, base):
            table[:, places, rows] = values.transpose(1, 2, 0)
        return dict(zip(self._names, map(arrow_numbers, table.reshape(len(self._names), -1)), strict=True))


class TopContributions:
    """Each row's largest contributions by magnitude: to its predicted class, or else to each output."""

    def __init__(self, shap: Shap, schema: Schema, top: int) -> None:
        self._shap, self._top = shap, top
        self._features = [feature_at(schema, position) for position in shap.features]
        self._names = arrow_strings([name_of(schema, position) for position in shap.features])

    def columns(self, features: Any, base: Array | None, predicted: Array | None) -> Columns:
        pieces = []
        for rows, inputs, values in self._shap.pieces(features, base):
            own = values if predicted is None else np.take_along_axis(values, predicted[rows, None, None], 1)
            order = np.argsort(-np.abs(own[..., :-1]), kind="stable")[..., : self._top].copy()
            held = np.take_along_axis(inputs[:, None], order, 2)
            pieces.append((order, held, np.take_along_axis(own, order, 2)))
        order, held, amounts = map(np.concatenate, zip(*pieces, strict=True))
        count, outputs, found = order.shape
        nothing = pa.nulls(count, pa.string()), pa.nulls(count, pa.string()), pa.nulls(count, pa.float32())
        columns: Columns = {}
        for output, place in np.ndindex(outputs, self._top):
            at = np.s_[:, output, place]
            arrays = self._one_place(order[at], held[at], amounts[at]) if place < found else nothing
            suffix = f"_{output}" if outputs > 1 else ""
            for part, array in zip(("feature", "value", "contribution"), arrays, strict=True):
                columns[f"top_{place + 1}_{part}{suffix}"] = array
        return columns

    def _one_place(self, features: Array, values: Array, amounts: Array) -> tuple[pa.Array, ...]:
        """The three columns of one place. Each distinct value of a feature is written out once."""
        texts: list[str | None] = [None]
        codes = np.zeros(len(values), np.int64)
        present = np.flatnonzero(~np.isnan(values))
        present = present[np.argsort(features[present], kind="stable")]
        named, starts = np.unique(features[present], return_index=True)
        for feature, rows in zip(named, np.split(present, starts)[1:], strict=True):
            distinct, inverse = np.unique(values[rows], return_inverse=True)
            codes[rows] = len(texts) + inverse
            texts += spelled(self._features[feature], distinct)
        names = self._names.take(arrow_numbers(features))
        return names, arrow_strings(texts).take(arrow_numbers(codes)), arrow_numbers(amounts)


def _distinct(names: Iterable[str]) -> list[str]:
    """Appends underscores to a name that has come before, until it is no other column's."""
    result, seen = list(names), set()
    taken = set(result)
    for index, name in enumerate(result):
        if name in seen:
            while result[index] in taken:
                result[index] += "_"
            taken.add(result[index])
        seen.add(name)
    return result
