"""Checkpoints with SageMaker's names for the files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import xgboost
from xgboost.callback import TrainingCallback

import xgbjob_script
from xgbjob_script import checkpoints

_HOME = Path("/opt/ml")


def train(train_args: dict[str, Any], checkpoint_dir: str | None) -> xgboost.Booster:
    """`xgboost.train(**train_args)`, where `num_boost_round` counts the rounds of the checkpoint too."""
    return xgbjob_script.train(**train_args, checkpoint_dir=checkpoint_dir and str(_moved(checkpoint_dir)))


def load_checkpoint(checkpoint_dir: str | None, max_try: int = 5) -> tuple[xgboost.Booster | None, int]:
    """What to pass as `xgb_model`, and its count of rounds."""
    found = checkpoints.newest(_moved(checkpoint_dir)) if checkpoint_dir else None
    return (found.load(), found.rounds) if found else (None, 0)


def save_checkpoint(
    checkpoint_dir: str, start_iteration: int = 0, max_to_keep: int = 5, **_: Any
) -> TrainingCallback:
    """Returns a callback that saves a checkpoint after each round. The model says which round it is at."""
    return _Saver(_moved(checkpoint_dir), max_to_keep)


class _Saver(TrainingCallback):
    """Saves rank 0's model after each round, and keeps the last few."""

    def __init__(self, folder: Path, kept: int) -> None:
        super().__init__()
        self._folder, self._kept = folder, kept

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        if xgboost.collective.get_rank() == 0:
            checkpoints.save(self._folder, model, model.num_boosted_rounds(), kept=self._kept)
        return False


def _moved(folder: str) -> Path:
    """Maps a path under /opt/ml, which scripts spell out, to where a local run has it."""
    path = Path(folder)
    return Path(os.environ["SAGEMAKER_BASE_DIR"], path.relative_to(_HOME)) if _HOME in path.parents else path
