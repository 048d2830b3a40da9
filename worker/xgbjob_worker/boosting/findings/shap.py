"""SHAP importance: each feature's mean absolute contribution to the margin, on a sample of rows."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import xgboost

from xgbjob_worker.boosting.findings.ranks import UnavailableError, locally, picked, weights
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction.feature_text import name_of
from xgbjob_worker.data import Batch
from xgbjob_worker.data.values import Array
from xgbjob_worker.rank.collective import allreduce_sum, alone

LISTED = 200
MOST_ROWS, ENOUGH_ROWS, FEWEST_ROWS = 2000, 200, 16
FREE_STEPS = 4e6
"""A step is one row at one node, and takes 0.02 to 0.15 microseconds. Any job can afford so many."""
STEPS_A_TRAINED_ROW = 0.04
"""For each tree, so that a longer training gets a larger sample."""
MOST_STEPS = 2e8
CELLS = 1 << 23
"""How many contributions are held at a time."""
_NODES = re.compile(rb"num_nodesSL\0{7}.(\d+)", re.DOTALL)


def shap_importance(subject: Subject) -> dict[str, Any]:
    """Explains test rows, or else validation or training rows. `positions` go with `importance`."""
    dataset = next(name for name in ("test", "validation", "train") if name in subject.shard.rows)
    model = locally(lambda: alone(subject.forest))
    share = _affordable_rows(subject, model) / subject.shard.rows[dataset]
    sums = allreduce_sum(locally(lambda: alone(_sums, subject, model, dataset, share)))
    rows, weight = sums[-2:]
    if not weight:
        raise UnavailableError("no row of its sample has any weight")
    if not np.isfinite(sums).all():
        raise UnavailableError("the model's trees do not say how much weight reached each node")
    means = sums[:-2] / weight
    positions = [p for p in np.argsort(-means, kind="stable")[:LISTED].tolist() if means[p]]
    importance = {name_of(subject.shard.schema, p): means[p] for p in positions}
    return {"dataset": dataset, "rows": int(rows), "importance": importance, "positions": positions}


def _affordable_rows(subject: Subject, model: Forest) -> float:
    """Goes by the model's shape and not by a clock, so that the sample is the same on any machine."""
    trees, width = model.trees, subject.shard.schema.num_features
    nodes = sum(int(found[1]) for tree in trees if (found := _NODES.search(tree[-128:])))
    steps = max(nodes + len(trees) * width / 64 + subject.outputs * width, 1)
    earned = max(FREE_STEPS, STEPS_A_TRAINED_ROW * subject.shard.rows.get("train", 0) * len(trees))
    rows = min(max(earned / steps, ENOUGH_ROWS), MOST_STEPS / steps, MOST_ROWS)
    if rows < FEWEST_ROWS or subject.outputs * width > CELLS:
        raise UnavailableError(f"a model of {nodes:,} nodes and {width:,} features would take too long")
    return rows


def _sums(subject: Subject, model: Forest, dataset: str, share: float) -> Array:
    """This rank's weighted sum of each feature's absolute contributions, then its rows and their weight."""
    width = subject.shard.schema.num_features
    sums = np.zeros(width + 2)
    for chunk in _chunks(subject, dataset, share, max(1, CELLS // (subject.outputs * width))):
        weight = weights(chunk)
        sums[:-2] += np.einsum("r,rof->f", weight, np.abs(_contributions(subject, model, chunk.features)))
        sums[-2:] += len(chunk), weight.sum()
    return sums


def _chunks(subject: Subject, dataset: str, share: float, size: int) -> Iterator[Batch]:
    """This rank's rows of the sample, at most `size` at a time."""
    held: list[Batch] = []
    for batch in subject.shard.batches(dataset):
        subject.group.check()
        if len(rows := picked(batch, share)):
            held = [Batch.joined([*held, batch[rows]])]
        while held and len(held[0]) > size:
            yield held[0][:size]
            held = [held[0][size:]]
    yield from held


def _contributions(subject: Subject, model: Forest, features: Any) -> Array:
    """By row, output and feature. Those of a model's parts add up, so it is never loaded whole."""
    threads = subject.shard.threads
    matrix = xgboost.DMatrix(features, nthread=threads)
    values: Any = 0
    for part in model.parts():
        subject.group.check()
        booster = part.load({"nthread": threads})
        values += booster.predict(matrix, pred_contribs=True, strict_shape=True, validate_features=False)
    return np.asarray(values[:, :, :-1])
