"""Rows as XGBoost takes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from xgbjob_worker.data.values.cells import Array, arrow_numbers


@dataclass(frozen=True)
class Batch:
    """Some rows, as a matrix of features and the vectors that go with it."""

    features: Any
    """C-ordered float32, with NaN for missing and categories as their codes; or a CSR matrix."""
    label: Any = None
    """float32, with classes as their codes. None in rows to predict, and for a party with no label."""
    label_upper: Array | None = None
    weight: Array | None = None
    """One for each row, and the same throughout a query."""
    qid: Array | None = None
    """Each row's query number. It never decreases, also across batches, and a batch holds whole queries."""
    number: Array | None = None
    """Each row's place in the input, as int64, whoever reads it. Rows that a split holds out keep theirs."""
    offset: Array | None = None
    """float32: what `data.offset` adds to each row's margin, with the logarithm taken."""
    fold: Array | None = None
    """int8: the fold that holds each training row out, from 0. The earliest rows in time have -1."""
    learners: Array | None = None
    """uint32: bit k is set if fold k learns from the row."""
    kept: dict[str, Any] = field(default_factory=dict)
    """Input columns by name, as Arrow arrays: those of `predict.keep`, or those that the report needs."""

    def __len__(self) -> int:
        return int(self.features.shape[0])

    def __getitem__(self, rows: Array | slice) -> "Batch":
        quick = isinstance(self.features, np.ndarray) and not isinstance(rows, slice)
        features = self.features.take(rows, axis=0) if quick else self.features[rows]
        vectors = {name: values[rows] for name, values in self._vectors().items()}
        return Batch(features, **vectors, kept=self._kept_at(rows))

    @staticmethod
    def joined(batches: Sequence["Batch"]) -> "Batch":
        """Concatenates batches. `kept` is always copied, since Arrow pickles a slice with all its parent."""
        kept = {name: pa.concat_arrays([batch.kept[name] for batch in batches]) for name in batches[0].kept}
        if len(batches) == 1:
            return replace(batches[0], kept=kept)
        matrices = [batch.features for batch in batches]
        if isinstance(matrices[0], np.ndarray):
            features = np.concatenate(matrices)
        else:
            from scipy.sparse import vstack

            features = vstack(matrices, "csr")
        vectors: dict[str, Any] = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in batches[0]._vectors()
        }
        return Batch(features, **vectors, kept=kept)

    def _kept_at(self, rows: Array | slice) -> dict[str, Any]:
        if isinstance(rows, slice) or not self.kept:
            return {name: array[rows] for name, array in self.kept.items()}
        positions = arrow_numbers(np.arange(len(self))[rows])
        return {name: array.take(positions) for name, array in self.kept.items()}

    def _vectors(self) -> dict[str, Any]:
        vectors = {
            "label": self.label,
            "label_upper": self.label_upper,
            "weight": self.weight,
            "qid": self.qid,
            "number": self.number,
            "offset": self.offset,
            "fold": self.fold,
            "learners": self.learners,
        }
        return {name: values for name, values in vectors.items() if values is not None}
