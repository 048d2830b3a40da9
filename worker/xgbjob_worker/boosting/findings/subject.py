"""The model that findings are about."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xgboost

from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.scoring.link import WITH_PROBABILITIES, class_codes
from xgbjob_worker.boosting.scoring.scorer import ModelScorer
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.data.values import Array
from xgbjob_worker.rank.process_group import ProcessGroup


@dataclass(frozen=True)
class Subject:
    """A finished model, and this rank's rows of the job that has trained or evaluated it."""

    spec: JobSpec
    group: ProcessGroup
    shard: Shard
    head: xgboost.Booster
    """The model, or any part of it."""
    forest: Callable[[], Forest]
    """Gives all its trees."""
    params: Mapping[str, Any]
    """Those that it was trained with, as far as they are known."""
    scorer: ModelScorer
    """It has the model's threshold."""
    metrics: Sequence[str]
    """Those that the job gives for held-out rows."""

    @property
    def objective(self) -> str:
        return self.scorer.objective

    @cached_property
    def outputs(self) -> int:
        """How many margins a row has."""
        sizes = json.loads(self.head.save_config())["learner"]["learner_model_param"]
        return max(int(sizes["num_class"]), int(sizes["num_target"]), 1)

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.head, self.shard.schema, threshold=self.scorer.threshold)

    def score(self, rows: HeldOut) -> dict[str, float]:
        """Computes the job's metrics on any rows. Collective."""
        return rows.score(self.scorer, self.metrics)

    def predictions(self, margins: Array) -> Array:
        """What the model predicts at these margins. For a classifier, its probabilities, if it has any."""
        return self.scorer.link(WITH_PROBABILITIES.get(self.objective, self.objective))(margins)

    def class_codes(self, margins: Array) -> Array:
        """The class that a `predict` job would give each row."""
        return class_codes(self.objective, self.scorer.link(self.objective)(margins), self.scorer.threshold)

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

    def interruptible(self, batches: Callable[[], Iterable[Batch]]) -> Callable[[], Iterator[Batch]]:
        """Reads the same batches, for as long as the generation lasts."""

        def read() -> Iterator[Batch]:
            for batch in batches():
                self.group.check()
                yield batch

        return read
