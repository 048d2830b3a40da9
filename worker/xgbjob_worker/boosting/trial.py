"""Grows a job's first rounds on a sample, to learn how large its model will be.

The bound that depth and rows set is several times too high where trees stay lopsided or are pruned.
"""

import time

import numpy as np
import scipy.sparse
import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.sizing import FILE_SHARE, MIB, Workload
from xgbjob_worker.boosting.meta_info import MetaInfo
from xgbjob_worker.boosting.model.export import feature_types
from xgbjob_worker.boosting.params import constraints
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.data import Batch, Schema
from xgbjob_worker.metrics import without_own_metrics

SECONDS = 15
"""No round is begun after this."""
SMALL_MODEL_BYTES = 4 * MIB
"""A model that cannot outgrow this is too small a part of any estimate to be worth a trial."""
_CACHED_HISTOGRAMS = 256


def with_measured_trees(
    workload: Workload, chosen: TrainingParams, schema: Schema, batches: list[Batch]
) -> Workload:
    """The workload with the size of a round, unless its model is small or the rows cannot be trained on."""
    bound = workload.final_model_bytes - workload.model_bytes
    if bound <= SMALL_MODEL_BYTES or not batches:
        return workload
    rows = sum(map(len, batches))
    share = min(1, rows / max(1, workload.table.rows["train"]))
    params = constraints.by_position(without_own_metrics(chosen.params), schema) | {
        "gamma": float(chosen.params.get("gamma", 0)) * share,  # A split's gain grows with its rows.
        "num_parallel_tree": 1,
        "max_cached_hist_node": _CACHED_HISTOGRAMS,
        "nthread": workload.threads,
        "verbosity": 0,
    }
    if chosen.objective.startswith("multi:"):
        params["num_class"] = workload.outputs
    try:
        size = _file_bytes(params, _matrix(batches, schema, workload.threads), workload.rounds)
    except XGBoostError:
        return workload
    sampled = workload.replace(table=workload.table.replace(rows={"train": rows}))
    size *= workload.parallel_trees * workload.tree_leaves / sampled.tree_leaves
    return workload.replace(round_bytes=max(1, int(min(bound, size / FILE_SHARE) / workload.rounds)))


def _matrix(batches: list[Batch], schema: Schema, threads: int) -> xgboost.DMatrix:
    parts = [batch.features for batch in batches]
    features = scipy.sparse.vstack(parts) if scipy.sparse.issparse(parts[0]) else np.concatenate(parts)
    types = feature_types(schema)
    matrix = xgboost.DMatrix(features, feature_types=types, enable_categorical=True, nthread=threads)
    matrix.set_info(**MetaInfo.of(batches).fields())
    return matrix


def _file_bytes(params: dict[str, object], matrix: xgboost.DMatrix, rounds: int) -> float:
    """The size of a model of so many rounds. Those that there is no time for are like the last quarter."""
    booster, deadline, done = xgboost.Booster(params, [matrix]), time.monotonic() + SECONDS, 0
    while done < rounds and (not done or time.monotonic() < deadline):
        booster.update(matrix, done)
        done += 1
    start = done * 3 // 4
    latest = len(booster[start:done].save_raw("ubj")) / (done - start)
    return len(booster.save_raw("ubj")) + (rounds - done) * latest
