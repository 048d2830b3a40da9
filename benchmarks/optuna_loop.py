"""The baseline of a search: a careful Optuna loop in one process, with one shared matrix.

It is told the vocabularies in advance, and each trial's parameters and where ours pruned it, since other bins
would tip some decisions. It still asks the pruner, and then trains the best again.
It prints the rounds that it ran.

    python -m benchmarks.optuna_loop FOLDER ROUNDS PATIENCE
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import optuna
import xgboost

from benchmarks.bare import read
from benchmarks.flights import LABEL

FIRST_RUNG = 10
"""As in `xgbjob_worker.tuning.study`, whose imports would cost this program time."""


class Pruning(xgboost.callback.TrainingCallback):
    """Reports the score that the trial is heading for at each rung, and ends it where ours ended."""

    def __init__(self, trial: optuna.Trial, rounds: int, pruned_at: int | None) -> None:
        self.trial, self.rounds, self.pruned_at, self.rung = trial, rounds, pruned_at, FIRST_RUNG

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self.trial.set_user_attr("rounds_run", epoch + 1)
        if epoch + 1 == self.rung < self.rounds:
            scores = evals_log["validation"]["logloss"]
            gain = min(scores) - min(scores[: self.rung // 2])
            self.trial.report(min(scores) + min(1, math.log2(self.rounds / self.rung)) * gain, self.rung)
            self.trial.should_prune()
            if self.rung == self.pruned_at:
                raise optuna.TrialPruned
            self.rung *= 2
        return False


def matrix(path: Path, ref: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
    frame = read(path, 0, 1)
    label = frame.pop(LABEL) > 0
    return xgboost.QuantileDMatrix(frame, label, ref=ref, enable_categorical=True)


def main(folder: Path, rounds: int, patience: int) -> None:
    trials, pruned_at = json.loads((folder / "trials.json").read_text())
    train = matrix(folder / "train.parquet")
    validation = matrix(folder / "validation.parquet", train)

    def objective(trial: optuna.Trial) -> float:
        booster = xgboost.train(
            trials[trial.number],
            train,
            rounds,
            evals=[(validation, "validation")],
            early_stopping_rounds=patience,
            callbacks=[Pruning(trial, rounds, pruned_at[trial.number])],
            verbose_eval=False,
        )
        trial.set_user_attr("rounds", booster.best_iteration + 1)
        return booster.best_score

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=FIRST_RUNG, reduction_factor=2)
    study = optuna.create_study(pruner=pruner)
    study.optimize(objective, len(trials))
    best = study.best_trial
    booster = xgboost.train(trials[best.number], train, best.user_attrs["rounds"])
    booster.eval(matrix(folder / "test.parquet", train))
    booster.save_model(folder / "model.ubj")
    print(sum(trial.user_attrs["rounds_run"] for trial in study.trials))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
