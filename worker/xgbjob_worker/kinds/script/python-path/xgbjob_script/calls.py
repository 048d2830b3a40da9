"""One call of `train`, and the digests that tell it from any other."""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import xgboost
from xgboost import collective
from xgboost.callback import EarlyStopping, TrainingCallback
from xgboost.core import XGBoostError

from . import agent
from .callbacks import only_watches
from .descriptions import digest

MAX_COPIED_CELLS = 1 << 24
"""How much of a matrix is copied at once for its digest."""
_QUANTILE = (xgboost.QuantileDMatrix, getattr(xgboost, "ExtMemQuantileDMatrix", xgboost.QuantileDMatrix))
_RUNTIME = ("nthread", "n_jobs", "verbosity", "device", "validate_parameters")
_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")


@dataclasses.dataclass
class TrainCall:
    """The arguments of `xgboost.train`."""

    params: Any
    dtrain: xgboost.DMatrix
    num_boost_round: int
    evals: Sequence[tuple[xgboost.DMatrix, str]] = ()
    obj: Callable[..., Any] | None = None
    custom_metric: Callable[..., Any] | None = None
    feval: Callable[..., Any] | None = None
    """What XGBoost 2.1 still takes for a metric of the raw margins."""
    maximize: bool | None = None
    early_stopping_rounds: int | None = None
    evals_result: dict[str, Any] | None = None
    verbose_eval: bool | int | None = True
    xgb_model: Any = None
    callbacks: Sequence[TrainingCallback] = ()

    def __post_init__(self) -> None:
        self.evals = list(self.evals or ())
        self.callbacks = list({id(callback): callback for callback in self.callbacks or ()}.values())
        if self.early_stopping_rounds:
            self.callbacks.append(EarlyStopping(rounds=self.early_stopping_rounds, maximize=self.maximize))

    @property
    def settings(self) -> list[tuple[str, Any]]:
        """The parameters as pairs. `params` may be a map, or pairs that repeat `eval_metric`."""
        return list(self.params.items() if hasattr(self.params, "items") else self.params or ())

    @property
    def needs_history(self) -> bool:
        """Whether what it returns depends on more of the earlier rounds than their trees."""
        return self.evals_result is not None or not all(map(only_watches, self.callbacks))

    def identify(self, start: xgboost.Booster) -> Identity:
        """Digests what decides this call's model, together with all other ranks.

        `start` is the booster before the first round.
        """
        world = collective.get_world_size()
        evals = self.evals if self.needs_history else []
        others = [matrix is self.dtrain or _digest_rows(matrix) for matrix, _ in evals]
        rows, whole = _digest_rows(self.dtrain)
        mine = digest([collective.get_rank(), rows, others])
        sums = np.array([int(mine[:12], 16), not whole, *_totals(self.dtrain)], np.uint64)
        shares, unread, *totals = total(sums).tolist()
        settings = [setting for setting in self.settings if setting[0] not in _RUNTIME]
        parts = {
            "parameters": sorted(settings, key=lambda setting: setting[0]),
            "rows": [totals, self.dtrain.feature_names, self.dtrain.feature_types],
            "evals": [name for _, name in evals],
            "xgb_model": None if self.xgb_model is None else _trees_and_settings(start),
            "functions": [self.obj, self.custom_metric, self.feval],
            "callbacks": [callback for callback in self.callbacks if not only_watches(callback)],
            "ranks": 0 if world > 1 else agent.rank(),
        }
        return Identity({name: digest(part) for name, part in parts.items()}, world, shares, not unread)


@dataclasses.dataclass(frozen=True)
class Identity:
    """What tells one call of `train` from another. It is stored in the call's checkpoints."""

    parts: dict[str, str]
    """Digests that stay the same when the same rows are dealt to another number of ranks."""
    world: int
    shares: int
    """The digest of every rank's rows, in their order."""
    whole: bool
    """Whether `shares` covers every feature's values."""

    def differences(self, other: Identity) -> list[str]:
        names = [name for name, part in self.parts.items() if other.parts.get(name) != part]
        return names or (["rows"] if self.world == other.world and self.shares != other.shares else [])


def total(values: Any) -> Any:
    """Sums an array over all ranks, which must all call this."""
    return collective.allreduce(values, collective.Op.SUM) if collective.get_world_size() > 1 else values


def _trees_and_settings(booster: xgboost.Booster) -> list[Any]:
    """Describes an initial model. One that is passed as an object brings its parameters along."""
    settings = json.loads(booster.save_config())["learner"]
    del settings["generic_param"]
    return [bytes(booster.save_raw("ubj")), settings]


def _totals(matrix: xgboost.DMatrix) -> list[int]:
    sums = [int(matrix.get_float_info(field).view(np.uint32).sum(dtype=np.uint64)) for field in _FIELDS]
    return [matrix.num_row(), matrix.num_nonmissing(), *sums]


def _digest_rows(matrix: xgboost.DMatrix) -> tuple[str, bool]:
    """Returns a matrix's digest, and whether that covers every feature's values."""
    hashed = hashlib.sha256(repr((type(matrix).__name__, matrix.num_col())).encode())
    for field in (*_FIELDS, "feature_weights"):
        hashed.update(matrix.get_float_info(field).tobytes() + b"|")
    hashed.update(matrix.get_uint_info("group_ptr").tobytes())
    try:
        for values in _features(matrix):
            hashed.update(np.ascontiguousarray(values).data)
    except XGBoostError:  # External memory cannot be sliced.
        return hashed.hexdigest(), False
    return hashed.hexdigest(), not isinstance(
        matrix, _QUANTILE
    ) or matrix.num_nonmissing() <= MAX_COPIED_CELLS


def _features(matrix: xgboost.DMatrix) -> Iterator[Any]:
    """Yields arrays that stand for a matrix's features.

    A quantile matrix can be read only whole, at eight times its size. Of a large one, the bins count.
    """
    rows, cells = matrix.num_row(), matrix.num_nonmissing()
    if not cells:
        return
    pieces: Any = [matrix] if cells <= MAX_COPIED_CELLS else []
    if isinstance(matrix, _QUANTILE):
        yield from matrix.get_quantile_cut()
    elif not pieces:
        step = max(1, MAX_COPIED_CELLS * rows // cells)
        pieces = (matrix.slice(np.arange(at, min(at + step, rows)), True) for at in range(0, rows, step))
    for piece in pieces:
        table = piece.get_data()
        yield from (table.indptr, table.indices, table.data)
