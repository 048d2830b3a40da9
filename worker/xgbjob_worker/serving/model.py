"""A trained model that predicts rows in memory."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from xgbjob_api.spec import Contributions, Predict
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params.metric_names import check_threshold
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.data import Batch
from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.row_reader import RowReader
from xgbjob_worker.data.types import FEW_ROWS
from xgbjob_worker.peers import Alone
from xgbjob_worker.serving.rows import rows_of

_TEXT: Any = pd.Series([""]).dtype
"""The type in which this release of pandas reads text from Parquet."""
_from_blocks = getattr(getattr(pd.api, "internals", None), "create_dataframe_from_blocks", None)
"""Since pandas 3, it makes a frame in a fraction of the constructor's time."""
_FEW_COLUMNS = 50
"""With many more blocks, pandas warns whoever adds a column."""


class LoadedModel:
    """Does for rows in memory what `PredictTask` does for files. Threads may share it. Raises JobError."""

    def __init__(self, location: str, threads: int = 1) -> None:
        self.trained = read_model(location, "model", Alone()).at_best_round()
        self.trained.booster.set_param({"device": "cpu", "nthread": threads})
        self._reader = RowReader(self.trained.schema)
        self._predictors = lru_cache(3)(
            self._new_predictor
        )  # One with contributions has a copy of the trees.

    def predictor(self, options: Predict) -> Predictor:
        """Refuses options that do not suit the model."""
        predictor = self._predictors(options.contributions)
        if options.threshold is None:
            return predictor
        check_threshold("threshold", options.threshold, self.trained.objective, self.trained.outputs)
        return predictor.at_threshold(options.threshold)

    def predict(self, given: Any, options: Predict) -> pd.DataFrame:
        rows, predictor = rows_of(given), self.predictor(options)
        if rows.count:
            batch, positions = self._reader.read(rows, tuple(options.keep or ()))
            kept = {name: rows.kept(position) for name, position in positions.items()}
            predicted = predictor.predict(batch)
        else:
            names = (c if isinstance(c, str) else rows.names[c:][:1] for c in options.keep or ())
            kept = {"".join(name): np.empty(0, object) for name in names if name}
            blank = Batch(np.zeros((1, self.trained.schema.num_features), np.float32))
            predicted = {name: array[:0] for name, array in predictor.predict(blank).items()}
        if taken := kept.keys() & predicted.keys():
            raise invalid(f"keep lists {min(taken)!r}, which the predictions use: remove it")
        columns = {name: _for_pandas(array) for name, array in predicted.items()}
        index = pd.RangeIndex(rows.count) if rows.index is None else rows.index.view()
        if kept or _from_blocks is None or len(columns) > _FEW_COLUMNS:
            return pd.DataFrame(kept | columns, index=index)
        blocks = [
            (values[None] if isinstance(values, np.ndarray) else values, np.array([position]))
            for position, values in enumerate(columns.values())
        ]
        return _from_blocks(blocks, index=index, columns=_header(tuple(columns)).view())

    def _new_predictor(self, contributions: Contributions | None) -> Predictor:
        predictor = Predictor(self.trained.booster, self.trained.schema, contributions=contributions)
        _ = predictor.names  # Its first prediction sets up XGBoost's predictor, before threads share that.
        return predictor


@lru_cache(16)
def _header(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


def _for_pandas(array: pa.Array) -> Any:
    """As `array.to_pandas()`, which takes longer than the prediction."""
    if pa.types.is_string(array.type) and isinstance(_TEXT, pd.StringDtype):
        few = len(array) <= FEW_ROWS  # Pandas would cast them, which costs more.
        return _TEXT.__from_arrow__(pa.array(array.to_pylist(), pa.large_string()) if few else array)
    return array.to_numpy(zero_copy_only=False, writable=True)
