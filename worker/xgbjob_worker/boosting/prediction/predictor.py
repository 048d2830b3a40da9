"""Names and types a model's predictions. It needs no rank, tracker or communicator."""

import copy
import json
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xgboost

from xgbjob_api.spec import Contributions
from xgbjob_worker.boosting.offset import base_margins, with_offset
from xgbjob_worker.boosting.prediction.contributions import (
    AllContributions,
    Columns,
    Explainer,
    TopContributions,
)
from xgbjob_worker.boosting.prediction.shap import Shap
from xgbjob_worker.boosting.scoring.link import Link, class_codes
from xgbjob_worker.data import Batch, Schema
from xgbjob_worker.data.values import Array, arrow_numbers, arrow_strings
from xgbjob_worker.rank.device import Device


class Predictor:
    """Gives the columns of a model's predictions, for rows or for their margins."""

    def __init__(
        self,
        booster: xgboost.Booster,
        schema: Schema,
        device: Device | None = None,
        *,
        threshold: float | None = None,
        contributions: Contributions | None = None,
    ) -> None:
        """`threshold` overrides the schema's. For `from_margins`, any part of a model does as `booster`."""
        self._booster, self._schema, self._device = booster, schema, device or Device()
        self.threshold = schema.threshold if threshold is None else threshold
        self._learner = json.loads(booster.save_config())["learner"]
        self._objective: str = self._learner["objective"]["name"]
        self._classes = schema.classes or range(int(self._learner["learner_model_param"]["num_class"]) or 2)
        self._explainer = None if contributions is None else self._explainer_for(contributions)

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns that `predict` gives."""
        return list(self.predict(Batch(np.zeros((1, self._schema.num_features), np.float32))))

    def at_threshold(self, threshold: float) -> Self:
        """The same predictor with another threshold. The two share the model."""
        other = copy.copy(self)
        other.threshold = threshold
        return other

    def predict(self, batch: Batch) -> Columns:
        """Predicts a batch of one row or more."""
        base = None if batch.offset is None else with_offset(self._intercept, batch)
        on_device = self._device.put(base) if isinstance(batch.features, np.ndarray) else base
        scores = self._device.predict(self._booster, batch.features, base_margin=on_device)
        scores = scores.reshape(len(batch), -1)
        if self._explainer is None:
            return self._columns(scores)
        predicted = class_codes(self._objective, scores, None) if self._is_multi_class else None
        return self._columns(scores) | self._explainer.columns(batch.features, base, predicted)

    def from_margins(self, margins: Array) -> Columns:
        """As `predict` without contributions, for rows whose margins have a column for each output."""
        return self._columns(self._link(margins))

    @property
    def _is_multi_class(self) -> bool:
        return self._objective.startswith("multi:")

    def _explainer_for(self, contributions: Contributions) -> Explainer:
        shap = Shap(self._booster)
        if contributions.top:
            return TopContributions(shap, self._schema, contributions.top)
        outputs = self._classes if self._is_multi_class else range(shap.outputs)
        return AllContributions(shap, self._schema, outputs)

    def _columns(self, scores: Array) -> Columns:
        objective = self._objective
        if scores.shape[1] > 1 and objective != "multi:softprob":
            return {f"prediction_{index}": arrow_numbers(column) for index, column in enumerate(scores.T)}
        if not objective.startswith(("binary:", "multi:")):
            return {"prediction": arrow_numbers(scores[:, 0])}
        codes = class_codes(objective, scores, self.threshold)
        columns = {name: arrow_numbers(scores[:, index]) for index, name in enumerate(self._score_names)}
        return {"prediction": self.labels.take(arrow_numbers(codes)), **columns}

    @cached_property
    def _score_names(self) -> list[str]:
        """The columns that a classifier has beside its class."""
        if self._objective == "multi:softprob":
            return [f"probability_{label}" for label in self._classes]
        return {"binary:logistic": ["probability"], "binary:logitraw": ["margin"]}.get(self._objective, [])

    @cached_property
    def labels(self) -> pa.Array:
        """The labels that the training rows had, by their codes."""
        classes: list[Any] = list(self._classes)
        if isinstance(classes[0], bool):
            return arrow_numbers(np.array(classes, np.int8)).cast(pa.bool_())
        return arrow_strings(classes) if isinstance(classes[0], str) else arrow_numbers(np.array(classes))

    @cached_property
    def _intercept(self) -> Array:
        """Each output's margin before the first tree, at an offset of 0."""
        return np.ravel(np.asarray(base_margins(self._booster, Batch(np.empty((1, 0)), offset=np.zeros(1)))))

    @cached_property
    def _link(self) -> Link:
        return Link.of(self._learner)
