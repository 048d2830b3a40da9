"""The training script of the other contenders: the bare one, which also checkpoints and resumes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xgboost
from xgboost import collective

from benchmarks import bare
from benchmarks.flights import LABEL
from benchmarks.preemption.plan import Run

LEAVE_SECONDS = 5
"""How long before the end of a notice the script makes its last checkpoint."""


@dataclass
class Checkpoints(xgboost.callback.TrainingCallback):
    """Has all ranks call `save` when a checkpoint is due, when a notice runs out, and at the end."""

    run: Run
    save: Callable[[xgboost.Booster], None]
    seconds_left: Callable[[], float]
    """Until this rank's node is taken."""
    leaves: bool
    """Whether training stops at the checkpoint that ends a notice."""

    __hash__ = object.__hash__  # XGBoost puts its callbacks into a dict.

    def before_training(self, model: Any) -> Any:
        self._plan, self._saved_at = self.run.plan, time.monotonic()
        self._note(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._note(rounds := model.num_boosted_rounds())
        overdue = time.monotonic() - self._saved_at >= self._plan.checkpoint_seconds
        mine = np.array([overdue, self.seconds_left() <= LEAVE_SECONDS], np.int32)
        overdue, ending = collective.allreduce(mine, collective.Op.MAX)
        if overdue or ending or rounds == self._plan.rounds:
            self.save(model)
            self._saved_at = time.monotonic()
        return bool(ending and self.leaves)

    def _note(self, rounds: int) -> None:
        if collective.get_rank() == 0:
            with self.run.progress.open("a") as progress:
                print(time.monotonic(), rounds, file=progress)


def read(run: Run, rank: int, workers: int) -> Any:
    """Returns a rank's rows. It needs no other rank."""
    pa.set_cpu_count(1)
    return bare.read(run.data, rank, workers)


def train(run: Run, frame: Any, checkpoint: Path | None, checkpoints: Checkpoints) -> xgboost.Booster:
    """Trains the rounds that the checkpoint lacks, inside a communicator."""
    label = frame.pop(LABEL) > 0
    matrix = xgboost.QuantileDMatrix(frame, label, enable_categorical=True, nthread=1)
    params = bare.PARAMS | {"nthread": 1}
    model = xgboost.Booster(params, model_file=checkpoint) if checkpoint else None
    rounds = run.plan.rounds - (model.num_boosted_rounds() if model else 0)
    evals = [(matrix, "train")]
    return xgboost.train(
        params, matrix, rounds, evals=evals, verbose_eval=False, xgb_model=model, callbacks=[checkpoints]
    )
