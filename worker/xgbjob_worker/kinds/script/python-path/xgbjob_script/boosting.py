"""The rounds of one call of `train`, from its newest checkpoint on."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xgboost
from xgboost import collective
from xgboost.callback import CallbackContainer, TrainingCallback
from xgboost.core import XGBoostError

from . import checkpoints, configs
from .callbacks import CallbackStates, Unstorable
from .calls import TrainCall, total
from .checkpoints import Checkpoint, CheckpointSearch

T = TypeVar("T")


class Boosting(TrainingCallback):
    """A callback that does all rounds in `before_training`, so that each has its true number."""

    def __init__(self, call: TrainCall, home: Path | None) -> None:
        super().__init__()
        self._call, self._home = call, home
        self._folder: Path | None = None
        self._callbacks = CallbackContainer(
            [], call.custom_metric or call.feval, output_margin=callable(call.obj) or call.feval is not None
        )
        # Ours comes first, since none is called once one has asked to stop. XGBoost 2.1 would shuffle them.
        self._callbacks.callbacks = [_AfterRound(self._finish_round), *call.callbacks]
        self.history = self._callbacks.history
        self._printed = 0

    def before_training(self, model: Any) -> Any:
        call, callbacks = self._call, self._callbacks
        checkpoint = self._find(self._home, model) if self._home else None
        model = callbacks.before_training(model)
        self._states = CallbackStates(call.callbacks, model)
        self._done = checkpoint.rounds if checkpoint else 0
        self._print(f"Round {self._done} of {call.num_boost_round}")
        stopped = checkpoint is not None and self._resume(model, checkpoint)
        while not stopped and (epoch := self._done) < call.num_boost_round:
            if callbacks.before_iteration(model, epoch, call.dtrain, list(call.evals)):
                break
            configs.reseed(model)
            model.update(call.dtrain, iteration=epoch, fobj=call.obj)
            stopped = callbacks.after_iteration(model, epoch, call.dtrain, list(call.evals))
        if self._printed < self._done:
            self._report()
        return callbacks.after_training(model)

    def _find(self, home: Path, start: xgboost.Booster) -> Checkpoint | None:
        """Finds this call's newest checkpoint, and the folder for its next.

        Rank 0 looks, so that all ranks go on from one file whatever their folders hold.
        """
        call = self._call
        self._identity = call.identify(start)
        search = CheckpointSearch(home, self._identity, call.num_boost_round)
        checkpoint = _on_rank_0(search.own)
        while checkpoint and not self._has_these_rows(checkpoint):
            checkpoint = _on_rank_0(search.own)
        if checkpoint is None and _on_rank_0(lambda: bool(search.unlabelled)) and not call.needs_history:
            first = self._first_round()
            if not configs.samples(first):  # Such a checkpoint holds no random state.
                fits = partial(_begins_with, first.num_boosted_rounds(), self._margins(first), self._margins)
                checkpoint = _on_rank_0(partial(search.adopt, fits))
        self._folder = checkpoint.path.parent if checkpoint else _on_rank_0(search.empty_folder)
        return checkpoint

    def _has_these_rows(self, checkpoint: Checkpoint) -> bool:
        """Whether the checkpoint was trained on this call's rows.

        Rows that are too many for a digest must give the margins that they gave when it was saved.
        """
        stored = checkpoint.identity
        if stored is None or stored.whole or stored.world != self._identity.world:
            return True
        assert checkpoint.state
        squares = total(self._squared_margins(checkpoint.load(self._call.params)))[0]
        return bool(np.isclose(squares, checkpoint.state["squares"], rtol=1e-7, atol=0))

    def _squared_margins(self, booster: xgboost.Booster) -> Any:
        """Sums the squared margins. Every other row counts twice, so that the order of rows matters too."""
        squares = np.square(self._margins(booster))
        return np.array([squares.sum(dtype=np.float64) + squares[::2].sum(dtype=np.float64)])

    def _first_round(self) -> xgboost.Booster:
        call = self._call
        return xgboost.train(call.params, call.dtrain, 1, obj=call.obj, xgb_model=call.xgb_model)

    def _margins(self, booster: xgboost.Booster) -> Any:
        return booster.predict(self._call.dtrain, output_margin=True)

    def _resume(self, model: xgboost.Booster, checkpoint: Checkpoint) -> bool:
        """Loads a checkpoint into the model and the callbacks. Returns whether one stops training there."""
        call = self._call
        if dict(call.settings).get("tree_method") == "approx" and call.obj is None:
            self._first_round()  # With a constant Hessian, the matrix keeps the bins of its first sample.
        # Callbacks may hold `model` already, and `load_model` would reset its parameters.
        loaded = checkpoint.load(call.params, [call.dtrain, *(matrix for matrix, _ in call.evals)])
        model.handle, loaded.handle = loaded.handle, model.handle
        if (state := checkpoint.state) is None:
            return False
        configs.load(model, state["config"])
        for _, name in call.evals:
            if name in state["history"]:
                self.history[name] = OrderedDict(state["history"][name])
        behind = self._states.restore(state["callbacks"])
        return any(callback.after_iteration(model, self._done - 1, self.history) for callback in behind)

    def _finish_round(self, model: xgboost.Booster) -> None:
        whole = self._home is None or self._identity.whole
        squares = 0.0 if whole else float(total(self._squared_margins(model))[0])
        # The last call before a lost peer is noticed can return a sum that lacks that peer's part.
        total(np.zeros(1))
        self._done += 1
        if self._folder and collective.get_rank() == 0:
            self._save(self._folder, model, squares)
        period = int(self._call.verbose_eval or 0)
        if period and (self._done - 1) % period == 0:
            self._report()

    def _save(self, folder: Path, model: xgboost.Booster, squares: float) -> None:
        try:
            states = self._states.save()
        except Unstorable as attribute:
            self._print(f"This call saves no further checkpoint, since none can hold {attribute}")
            self._folder = None
            return
        state = {
            "call": dataclasses.asdict(self._identity),
            "rounds": int(self._call.num_boost_round),
            "config": model.save_config(),
            "history": self.history,
            "callbacks": states,
            "squares": squares,
        }
        checkpoints.save(folder, model, self._done, state)

    def _report(self) -> None:
        scores = "".join(
            f"\t{dataset}-{metric}:{values[-1]:.5f}"
            for dataset, metrics in self.history.items()
            for metric, values in metrics.items()
        )
        plan = f"Round {self._done} of {self._call.num_boost_round}"
        self._print(f"[{self._done - 1}]{scores}" if scores else plan)
        self._printed = self._done

    def _print(self, line: str) -> None:
        if collective.get_rank() == 0:
            print(line, flush=True)


class _AfterRound(TrainingCallback):
    """A callback that calls a function after each round."""

    def __init__(self, action: Callable[[xgboost.Booster], None]) -> None:
        super().__init__()
        self._action = action

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._action(model)
        return False


def _on_rank_0(compute: Callable[[], T]) -> T:
    """Gives all ranks the value. It is computed on a thread, where XGBoost knows of no communicator."""
    values = []
    if collective.get_rank() == 0:
        with ThreadPoolExecutor(1) as alone:
            values.append(alone.submit(compute).result())
    return (collective.broadcast(values, 0) if collective.get_world_size() > 1 else values)[0]


def _begins_with(rounds: int, margins: Any, predict: Callable[[Any], Any], checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint's first rounds give these margins, as for the same parameters and rows."""
    try:
        theirs = predict(checkpoint.load()[:rounds])
    except (XGBoostError, ValueError, IndexError):
        return False
    return bool(margins.size and theirs.shape == margins.shape and np.allclose(theirs, margins, 1e-5, 1e-6))
