"""Builds XGBoost's matrices from a rank's batches."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import scipy.sparse
import xgboost

from xgbjob_worker.boosting.meta_info import MetaInfo, row_fields
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.boosting.model.reading import TrainedModel
from xgbjob_worker.boosting.offset import base_margins
from xgbjob_worker.boosting.training import heap, paging
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import Batch

Matrices = Mapping[str, xgboost.DMatrix]
"""By data set: `train`, and `validation` if the job has such rows."""


class MatrixBuilder(Protocol):
    """Builds the matrices that a rank trains on."""

    by_columns: bool
    """Whether ranks divide the columns, and not the rows."""

    def build(self, check: Callable[[], None], sketched: Callable[[int], None]) -> Matrices:
        """Builds them with all other ranks. `check` raises once the generation is over.

        `sketched` is given the number of bins once the first pass over the training rows is done. No work
        from there to the next `check` grows with the rows (`MakeSketches` in src/data/quantile_dmatrix.cu).
        """


class RowSplitMatrixBuilder:
    """The `MatrixBuilder` of ranks that each hold all columns of some rows."""

    by_columns = False

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self._shard = setup, setup.shard
        self._types = feature_types(setup.shard.schema)

    def build(self, check: Callable[[], None], sketched: Callable[[int], None]) -> Matrices:
        initial = self._setup.initial
        if self._setup.spec.data.external_memory:
            self._setup.context.device.use_async_pool()
        matrices = {"train": self._matrix("train", None, initial, check, sketched)}
        if "validation" in self._shard.rows:
            matrices["validation"] = self._matrix("validation", matrices["train"], initial, check)
        heap.trim()  # Boosting cannot reuse what the sketch has freed.
        return matrices

    def on_bins_of(self, reference: xgboost.DMatrix, check: Callable[[], None]) -> xgboost.DMatrix:
        """Builds the training matrix on another's bins, and with no margins. It needs no other rank."""
        return self._matrix("train", reference, None, check)

    def _matrix(
        self,
        dataset: str,
        bins_of: xgboost.DMatrix | None,
        initial: TrainedModel | None,
        check: Callable[[], None],
        sketched: Callable[[int], None] = lambda _: None,
    ) -> xgboost.DMatrix:
        setup = self._setup
        options: dict[str, Any] = {"nthread": setup.threads, "enable_categorical": True}
        cache = str(setup.context.scratch / f"{dataset}-pages") if self._is_paged(dataset) else None
        queries = MetaInfo()
        batches = _BatchIterator(lambda: self._inputs(dataset, initial, queries, check), cache)
        matrix: xgboost.DMatrix
        if not setup.chosen.bins_once:
            matrix = xgboost.DMatrix(batches, **options) if cache else _unbinned(batches, options)
        else:
            batches.after_pass = lambda: sketched(self._shard.schema.num_features * setup.chosen.max_bin)
            kind = xgboost.ExtMemQuantileDMatrix if cache else xgboost.QuantileDMatrix
            matrix = kind(batches, ref=bins_of, max_bin=setup.chosen.max_bin, **options)
        if queries.columns:
            matrix.set_info(**queries.fields())
        return matrix

    def _is_paged(self, dataset: str) -> bool:
        """Whether the matrix goes to external memory. One of bins with no rows does not.

        Its one batch is on the host, which a GPU accepts only in memory. Other ranks may page theirs, since
        on given bins both kinds make the same collective calls (XGBoost's src/data/iterative_dmatrix.cc and
        extmem_quantile_dmatrix.cc).
        """
        empty = self._setup.chosen.bins_once and not self._shard.own_rows.get(dataset)
        return self._setup.spec.data.external_memory and not empty

    def _inputs(
        self, dataset: str, initial: TrainedModel | None, queries: MetaInfo, check: Callable[[], None]
    ) -> Iterator[dict[str, Any]]:
        """Yields one pass over the rows as arguments for XGBoost, and notes their queries in `queries`."""
        device, seen = self._setup.context.device, MetaInfo()
        on_disk = self._is_paged(dataset) and not (device.is_gpu and self._setup.chosen.bins_once)
        for batch in self._batches(dataset):
            check()
            if on_disk:
                paging.require_room_for_page(self._setup.context.scratch, batch)
            if batch.qid is not None:
                seen.add(batch)
            inputs = {"data": device.put(batch.features), "feature_types": self._types, **row_fields(batch)}
            if initial and batch.features.shape[0]:
                # Its trees split between other values than this matrix's bins, so they must see the raw rows.
                start = base_margins(initial.booster, batch)
                inputs["base_margin"] = device.margins(initial.booster, batch.features, start)
            yield inputs
        queries.columns = seen.columns

    def _batches(self, dataset: str) -> Iterator[Batch]:
        """The rank's batches, or an empty one: a rank with no rows must still join the sketch."""
        if self._shard.own_rows.get(dataset):
            return self._shard.batches(dataset)
        nothing = np.empty((0, self._shard.schema.num_features), np.float32)
        return iter([Batch(features=nothing, label=nothing[:, 0])])


class _BatchIterator(xgboost.DataIter):
    """Gives XGBoost the batches of `inputs()`, in as many passes as it asks for."""

    def __init__(self, inputs: Callable[[], Iterator[dict[str, Any]]], cache: str | None) -> None:
        super().__init__(cache_prefix=cache)  # A GPU keeps its bins in host memory, and only raw values here.
        self.inputs = inputs
        self.after_pass: Callable[[], None] | None = None
        """Called once, when a pass has ended."""
        self._pass = inputs()

    def reset(self) -> None:
        self._pass = self.inputs()

    def next(self, input_data: Callable[..., None]) -> bool:
        inputs = next(self._pass, None)
        if inputs is not None:
            input_data(**inputs)
        elif self.after_pass:
            self.after_pass()
            self.after_pass = None
        return inputs is not None


def _unbinned(iterator: _BatchIterator, options: Mapping[str, Any]) -> xgboost.DMatrix:
    """Builds a matrix of all the raw values at once, which the `approx` and `exact` methods need."""
    batches = list(iterator.inputs())
    whole = {name: [batch[name] for batch in batches] for name in batches[0]}
    features, types = whole.pop("data"), whole.pop("feature_types")[0]
    data = scipy.sparse.vstack(features) if scipy.sparse.issparse(features[0]) else np.concatenate(features)
    fields = {name: np.concatenate(parts) for name, parts in whole.items()}
    return xgboost.DMatrix(data, feature_types=types, **fields, **options)
