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
from xgbjob_worker.peers import Alone
from xgbjob_worker.serving.rows import rows_of

_TEXT: Any = pd.Series([""]).dtype
"""The type in which this release of pandas reads text from Parquet."""


class LoadedModel:
    """Does for rows in memory what `PredictTask` does for files. It raises JobError, and threads may share it."""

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
        columns = {name: values.copy() for name, values in kept.items()}
        columns |= {name: _for_pandas(array) for name, array in predicted.items()}
        return pd.DataFrame(columns, index=rows.index, copy=False)

    def _new_predictor(self, contributions: Contributions | None) -> Predictor:
        predictor = Predictor(self.trained.booster, self.trained.schema, contributions=contributions)
        _ = predictor.names  # Its first prediction sets up XGBoost's predictor, before threads share that.
        return predictor


def _for_pandas(array: pa.Array) -> Any:
    """As `array.to_pandas()`, which takes longer than the prediction."""
    if pa.types.is_string(array.type) and isinstance(_TEXT, pd.StringDtype):
        return _TEXT.__from_arrow__(array)
    return array.to_numpy(zero_copy_only=False, writable=True)
