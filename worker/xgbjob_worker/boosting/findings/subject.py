"""The model that findings are about."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction.columns import Predictor
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.data import Shard
from xgbjob_worker.rank.process_group import ProcessGroup


@dataclass(frozen=True)
class Subject:
    """A finished model, and this rank's rows of the job that has trained or evaluated it."""

    spec: JobSpec
    group: ProcessGroup
    shard: Shard
    model: Forest
    params: Mapping[str, Any]
    """Those that it was trained with, as far as they are known."""
    predictor: Predictor
    score: Callable[[HeldOut], dict[str, float]]
    """Computes the job's metrics on any rows. Collective."""

    @property
    def objective(self) -> str:
        return str(self.model.head["learner"]["objective"]["name"])

    @property
    def outputs(self) -> int:
        """How many margins a row has."""
        sizes = self.model.head["learner"]["learner_model_param"]
        return max(int(sizes["num_class"]), int(sizes["num_target"]), 1)

    @property
    def classes(self) -> list[Any]:
        """A classifier's labels as written, by their codes."""
        written, count = list(self.shard.schema.classes or ()), max(self.outputs, 2)
        return written + list(range(len(written), count))

    @property
    def alphas(self) -> list[float]:
        """The quantile or expectile that each output predicts. Empty for other objectives."""
        name = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}
        written = str(self.params.get(name.get(self.objective, ""), ""))
        return [float(f"{float(alpha):.6g}") for alpha in re.findall(r"[\d.]+(?:[eE]-?\d+)?", written)]

    def feature_name(self, position: int) -> str:
        features = self.shard.schema.features
        return features[position].name if features else f"f{position}"
