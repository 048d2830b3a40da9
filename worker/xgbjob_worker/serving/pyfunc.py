"""The `loader_module` of the MLflow model folder. Only MLflow imports it."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from xgbjob_api.spec import Predict
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values.cells import EXACT_IN_A_FLOAT
from xgbjob_worker.errors import JobError
from xgbjob_worker.serving.model import LoadedModel


class PyfuncModel:
    """Predicts the frame that MLflow has made of a request."""

    def __init__(self, folder: str) -> None:
        self._model = LoadedModel(folder)
        self._options = Predict.model_construct(model=folder)
        schema = self._model.trained.schema
        self._long_ids = [
            feature.column if schema.named else feature.name
            for feature in schema.features
            if any(
                isinstance(each, int) and abs(each) >= EXACT_IN_A_FLOAT for each in feature.categories or ()
            )
        ]

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            self._refuse_rounded_ids(model_input)
            predictions = self._model.predict(model_input, self._options)
        except JobError as error:  # The servers answer any other exception without its message.
            raise MlflowException.invalid_parameter_value(str(error)) from None
        # MLServer encodes only NumPy's types.
        text = [name for name, dtype in predictions.dtypes.items() if isinstance(dtype, pd.StringDtype)]
        return predictions.astype(dict.fromkeys(text, object)) if text else predictions

    def _refuse_rounded_ids(self, rows: pd.DataFrame) -> None:
        """Beside a null, MLflow turns integers into floats. A long one would then be another category."""
        for name in self._long_ids:
            if rows[name].dtype.kind == "f" and (rows[name].abs() >= EXACT_IN_A_FLOAT).any():
                raise invalid(f"column {shown(name)} has lost digits as a float: send its values as text")


def _load_pyfunc(folder: str) -> PyfuncModel:
    return PyfuncModel(folder)
