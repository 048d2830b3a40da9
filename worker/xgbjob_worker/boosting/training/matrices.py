"""XGBoost's matrices, built from a rank's batches. Building one is a collective call."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting.meta_info import MetaInfo, row_fields
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.rank.task import RankContext


class Builder:
    def __init__(
        self,
        share: Shard,
        context: RankContext,
        params: Mapping[str, Any],
        *,
        external: bool,
        initial: xgboost.Booster | None,
        check: Callable[[], None],
    ) -> None:
        self._share = share
        self._context = context
        self._params = params
        self._external = external
        self._initial = initial
        self._check = check
        self._types = feature_types(share.schema)

    def build(self) -> dict[str, xgboost.DMatrix]:
        matrices = {"train": self._matrix("train", None)}
        if "validation" in self._share.rows:
            matrices["validation"] = self._matrix("validation", matrices["train"])
        # glibc would keep what the sketch has freed, and boosting's large buffers cannot reuse it.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
        return matrices

    def _matrix(self, dataset: str, train: xgboost.DMatrix | None) -> xgboost.DMatrix:
        options: dict[str, Any] = {"nthread": self._params["nthread"], "enable_categorical": True}
        cache = str(self._context.scratch / f"{dataset}-pages") if self._external else None
        queries = MetaInfo()
        feed = _Feed(lambda: self._inputs(dataset, queries), cache)
        matrix: xgboost.DMatrix
        if self._params.get("tree_method", "hist") not in ("auto", "hist") or "updater" in self._params:
            matrix = xgboost.DMatrix(feed, **options) if cache else _unbinned(feed, options)
        else:
            kind = xgboost.ExtMemQuantileDMatrix if cache else xgboost.QuantileDMatrix
            matrix = kind(feed, ref=train, max_bin=int(self._params.get("max_bin", 256)), **options)
        if queries.columns:
            matrix.set_info(**queries.fields())
        return matrix

    def _inputs(self, dataset: str, queries: MetaInfo) -> Iterator[dict[str, Any]]:
        """One pass over the rows, as arguments for XGBoost. It also notes their queries."""
        device, seen = self._context.device, MetaInfo()
        for batch in self._batches(dataset):
            self._check()
            if batch.qid is not None:
                seen.add(batch)
            inputs = {"data": device.put(batch.features), "feature_types": self._types, **row_fields(batch)}
            if self._initial and batch.features.shape[0]:
                # Its trees split between other values than this matrix's bins, so they must see the raw rows.
                inputs["base_margin"] = device.margins(self._initial, batch.features)
            yield inputs
        queries.columns = seen.columns

    def _batches(self, dataset: str) -> Iterator[Batch]:
        if self._share.own_rows.get(dataset):
            return self._share.batches(dataset)
        nothing = np.empty((0, self._share.schema.num_features), np.float32)
        return iter([Batch(features=nothing, label=nothing[:, 0])])


def realign(matrix: xgboost.DMatrix, trees: xgboost.Booster, margins: NDArray[np.float32]) -> None:
    """Makes `trees` give the raw rows' `margins`, though they split inside this matrix's bins."""
    matrix.set_base_margin(np.zeros_like(margins))
    matrix.set_base_margin(margins - trees.predict(matrix, output_margin=True))


class _Feed(xgboost.DataIter):
    def __init__(self, inputs: Callable[[], Iterator[dict[str, Any]]], cache: str | None) -> None:
        # A GPU pages through host memory: XGBoost has no other cache for it.
        super().__init__(cache_prefix=cache)
        self.inputs = inputs
        self._pass = inputs()

    def reset(self) -> None:
        self._pass = self.inputs()

    def next(self, input_data: Callable[..., None]) -> bool:
        inputs = next(self._pass, None)
        if inputs is not None:
            input_data(**inputs)
        return inputs is not None


def _unbinned(feed: _Feed, options: Mapping[str, Any]) -> xgboost.DMatrix:
    """The `approx` and `exact` methods need the values themselves, all at once."""
    batches = list(feed.inputs())
    whole = {name: [batch[name] for batch in batches] for name in batches[0]}
    features, types = whole.pop("data"), whole.pop("feature_types")[0]
    data = scipy.sparse.vstack(features) if scipy.sparse.issparse(features[0]) else np.concatenate(features)
    fields = {name: np.concatenate(parts) for name, parts in whole.items()}
    return xgboost.DMatrix(data, feature_types=types, **fields, **options)
