"""Has XGBoost sketch a sample of each column, in one process each, so that no layout can move a cut.

XGBoost sketches every column by itself. So the columns are cut into strips, and the ranks take turns.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray
from xgboost import collective

from xgbjob_worker.boosting.training.any_layout import sample
from xgbjob_worker.boosting.training.any_layout.sample import SampledRows
from xgbjob_worker.data import Batch, Shard
from xgbjob_worker.rank.collective import allgather, alone

STRIP_VALUES = 1 << 19
"""How many values a rank sketches at a time, where that makes at most `STRIPS` strips."""
STRIPS = 256
PASS_VALUES = 1 << 22
"""How many values the ranks collect in one pass over their rows, where that makes at most `PASSES`."""
PASSES = 8
"""A collected value takes eight bytes, so the ranks hold no more than their matrices will take."""
THINNER = 4
"""A column with a value in only one of so many rows is sampled so many times as densely."""

Columns = NDArray[np.intp]
Strip = tuple[SampledRows, Any]
"""The rows that have a value in some columns, and those values as a CSR matrix."""


def shares_of(present: NDArray[np.int64], rows: int) -> NDArray[np.float64]:
    """The share of the rows that is sampled for each column, given how many of them have a value."""
    thinness = np.floor(np.log(rows / np.maximum(present, 1)) / math.log(THINNER))
    shares: NDArray[np.float64] = np.minimum(1, sample.SAMPLE_ROWS / rows * THINNER**thinness)
    return shares


@dataclass(frozen=True)
class Sketch:
    """Sketches some columns of the training rows."""

    shard: Shard
    max_bin: int
    threads: int
    check: Callable[[], None]

    def edges(self, columns: Columns, present: NDArray[np.int64]) -> dict[int, NDArray[np.float32]]:
        """Where each bin of each column's sample begins, given how many rows have a value. Collective."""
        found_columns, found = [np.empty(0, np.int64)], [np.empty(0, np.float32)]
        for share, strips in self._passes(columns, present):
            for strip, (rows, cells) in self._own_turns(strips, self._collect(share, strips)):
                for column, edges in zip(strip, alone(self._edges_of, rows, cells), strict=True):
                    found_columns.append(np.full(len(edges), column, np.int64))
                    found.append(edges)
        owners, edges = allgather(np.concatenate(found_columns)), allgather(np.concatenate(found))
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        return dict(zip(owners[starts].tolist(), np.split(edges, starts)[1:], strict=True))

    def _passes(self, columns: Columns, present: NDArray[np.int64]) -> Iterator[tuple[float, list[Columns]]]:
        """Plans the passes over the rows: the share that each samples, and its strips."""
        shares, world = shares_of(present, self.shard.rows["train"]), collective.get_world_size()
        sizes = present * shares
        strip_values = max(STRIP_VALUES, sizes[columns].sum() / STRIPS)
        for share in np.unique(shares[columns]):
            alike = columns[shares[columns] == share]
            passes = math.ceil(sizes[alike].sum() / max(PASS_VALUES, present.sum() / PASSES))
            for together in _divided(alike, sizes, passes):
                turns = math.ceil(sizes[together].sum() / strip_values / world)
                yield float(share), _divided(together, sizes, turns * world)

    def _collect(self, share: float, strips: list[Columns]) -> list[list[Strip]]:
        """This rank's parts of each strip."""
        parts: list[list[Strip]] = [[] for _ in strips]
        for batch in self.shard.batches("train"):
            self.check()
            rows = sample.picked(batch.number, share)
            features = batch.features if share == 1 else batch.features[rows]
            if not isinstance(features, np.ndarray):
                features = features.tocsc()
            for own, strip in zip(parts, strips, strict=True):
                own.append(_strip_of(batch, rows, features[:, strip]))
        return parts

    def _own_turns(self, strips: list[Columns], parts: list[list[Strip]]) -> Iterator[tuple[Columns, Strip]]:
        """Gathers a strip for each rank before it yields this rank's, so that all sketch at once."""
        rank, world = collective.get_rank(), collective.get_world_size()
        for first in range(0, len(strips), world):
            mine = None
            for turn, strip in enumerate(strips[first : first + world]):
                whole = _gather(parts.pop(0), len(strip))
                mine = (strip, whole) if turn == rank else mine
            if mine:
                yield mine

    def _edges_of(self, rows: SampledRows, cells: Any) -> list[NDArray[np.float32]]:
        if not cells.nnz:
            return [np.empty(0, np.float32)] * cells.shape[1]
        order, lows = rows.order(), np.full(cells.shape[1], np.inf, np.float32)
        np.fmin.at(lows, cells.indices, cells.data)  # A sparse matrix can hold NaN.
        weight = rows.weight[order] if rows.weight.size else None
        matrix = xgboost.QuantileDMatrix(
            cells[order], weight=weight, max_bin=self.max_bin, nthread=self.threads
        )
        bounds, cuts = matrix.get_quantile_cut()
        # XGBoost's first and last cut lie outside the values.
        inner = (each[1:-1] for each in np.split(cuts, bounds[1:-1].astype(np.intp)))
        return [
            np.union1d([low][: int(low < np.inf)], each).astype(np.float32)
            for low, each in zip(lows, inner, strict=True)
        ]


def _divided(columns: Columns, sizes: NDArray[np.float64], count: int) -> list[Columns]:
    """Cuts the columns into at most `count` runs of about the same size."""
    ends = np.cumsum(sizes[columns])
    runs = ((ends - sizes[columns] / 2) * count / ends[-1]).astype(int)
    return np.split(columns, np.flatnonzero(np.diff(runs)) + 1)


def _strip_of(batch: Batch, rows: NDArray[np.intp], features: Any) -> Strip:
    """Makes a strip of some columns' `features` in some `rows` of a batch."""
    if isinstance(features, np.ndarray):
        there = ~np.isnan(features)
        data, lengths = features[there], np.count_nonzero(there, axis=1)
        indices = np.broadcast_to(np.arange(there.shape[1], dtype=np.int32), there.shape)[there]
    else:
        features = features.tocsr()
        data, indices, lengths = features.data, features.indices, np.diff(features.indptr)
    kept = np.flatnonzero(lengths)
    return SampledRows.of(batch, rows[kept]), _csr(data, indices, lengths[kept], features.shape[1])


def _gather(parts: list[Strip], width: int) -> Strip:
    """Joins the parts of all ranks. Collective."""
    rows, cells = zip(*parts, strict=True)
    data = allgather(np.concatenate([part.data for part in cells], dtype=np.float32))
    indices = allgather(np.concatenate([part.indices for part in cells], dtype=np.int32))
    lengths = allgather(np.concatenate([np.diff(part.indptr) for part in cells], dtype=np.int32))
    return SampledRows.gather(rows), _csr(data, indices, lengths, width)


def _csr(data: NDArray[Any], indices: NDArray[Any], lengths: NDArray[Any], width: int) -> Any:
    return scipy.sparse.csr_matrix(
        (data, indices, np.insert(np.cumsum(lengths), 0, 0)), (len(lengths), width)
    )
