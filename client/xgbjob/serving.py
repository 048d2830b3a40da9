"""`xgbjob.load`: a job's model, to predict rows in your own process."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pandas as pd
import pyarrow as pa
import xgboost
from pydantic import ValidationError

from xgbjob.errors import XgbjobError
from xgbjob_api.spec import Predict
from xgbjob_worker.data.row_reader import input_names
from xgbjob_worker.errors import JobError
from xgbjob_worker.serving.model import LoadedModel


class Model:
    """Predicts raw rows exactly as a `predict` job does. Threads may share it. `load` makes one."""

    def __init__(self, loaded: LoadedModel, options: Predict) -> None:
        self._loaded, self._options = loaded, options

    @property
    def columns(self) -> list[str]:
        """The columns that rows must have."""
        return input_names(self._loaded.trained.schema)

    @property
    def schema(self) -> dict[str, Any]:
        """The model's schema.json."""
        return self._loaded.trained.schema.document()

    @property
    def sha256(self) -> str:
        """The digest of the model's file, as in `status.model.sha256`."""
        return self._loaded.trained.sha256

    @property
    def booster(self) -> xgboost.Booster:
        """The booster that it predicts with, which must not be changed."""
        return self._loaded.trained.booster

    def predict(
        self,
        rows: pd.DataFrame | pa.Table | Sequence[Mapping[str, Any]],
        *,
        threshold: float | None = None,
        contributions: bool | Mapping[str, Any] | None = None,
        keep: Sequence[str | int] | None = None,
    ) -> pd.DataFrame:
        """Returns a row of predictions for each row. An option overrides the one that `load` was given."""
        with _explained():
            return self._loaded.predict(rows, _changed(self._options, threshold, contributions, keep))

    def __repr__(self) -> str:
        trained = self._loaded.trained
        return f"<xgbjob.Model {trained.objective} from {trained.location}>"


def load(
    location: str | os.PathLike[str],
    *,
    threshold: float | None = None,
    contributions: bool | Mapping[str, Any] | None = None,
    keep: Sequence[str | int] | None = None,
    threads: int = 1,
) -> Model:
    """Reads the model in a job's output folder, on a disk or in a bucket, or a model file.

    The options are those of `spec.predict`, and `contributions=True` stands for `{}`. Each call of `predict`
    computes on so many `threads`.
    """
    location = os.fspath(location)
    if location.startswith("pvc://"):
        raise XgbjobError(
            f"only pods can read {location}: fetch it with `xgbjob download`, and load the copy"
        )
    if threads < 1:
        raise XgbjobError(f"threads is {threads}, and must be 1 or more")
    with _explained():
        options = _changed(Predict.model_construct(model="model"), threshold, contributions, keep)
        loaded = LoadedModel(location, threads)
        loaded.predictor(options)
    return Model(loaded, options)


def _changed(options: Predict, threshold: Any, contributions: Any, keep: Any) -> Predict:
    given = {"threshold": threshold, "contributions": contributions, "keep": keep}
    if not (changes := {name: value for name, value in given.items() if value is not None}):
        return options
    if isinstance(contributions, bool):
        changes["contributions"] = {} if contributions else None
    try:
        return Predict.model_validate(dict(options) | changes)
    except ValidationError as error:
        first = error.errors()[0]
        raise XgbjobError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (JobError, ConnectionError, pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise XgbjobError(str(error)) from None
