"""The bins of a job's matrices, which depend on its training rows alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
import xgboost
from numpy.typing import NDArray

from xgbjob_worker.boosting.training.any_layout.column_values import ColumnValues, places_within
from xgbjob_worker.boosting.training.any_layout.sketch import Sketch, shares_of
from xgbjob_worker.data import Shard

_EDGE = np.dtype([("column", "<i4"), ("value", "<f4")])


@dataclass(frozen=True)
class Bins:
    """The values at which each column's bins begin, and its highest.

    XGBoost takes bins only from another matrix. These values are so few that, made into one, they give
    themselves back as its cuts.
    """

    edges: NDArray[Any]
    """Pairs of a column and a value, in order."""

    @classmethod
    def derive(cls, shard: Shard, max_bin: int, threads: int, check: Callable[[], None]) -> Self:
        """Gives each value of a column a bin if there is room, and sketches the others. Collective."""

        def features() -> Iterator[Any]:
            for batch in shard.batches("train"):
                check()
                yield batch.features

        width = shard.schema.num_features
        seen = ColumnValues.of_all_ranks(features(), width, max_bin)
        columns, values = seen.distinct()
        crowded = np.bincount(columns, minlength=width) > max_bin
        # Every code up to a column's highest gets a bin anyway.
        coded = [
            place for place, feature in enumerate(shard.schema.features) if feature.categories is not None
        ]
        wanted = np.setdiff1d(np.flatnonzero(crowded), coded)
        sketched = Sketch(shard, max_bin, threads, check).edges(wanted, seen.present)
        sampled = shares_of(seen.present, shard.rows["train"]) < 1
        parts = [_edges(columns[~crowded[columns]], values[~crowded[columns]])]
        for column in np.flatnonzero(crowded).tolist():
            own = np.union1d(sketched.get(column, values[:0])[1:], [seen.low[column], seen.high[column]])
            if sampled[column] and column not in coded:
                first = np.searchsorted(columns, column)
                spares = np.append(sketched.get(column, values[:0])[:1], values[first : first + max_bin])
                own = _filled(own, spares, max_bin)
            parts.append(_edges(np.full(len(own), column), own))
        edges = np.concatenate(parts)
        return cls(edges[np.lexsort((edges["value"], edges["column"]))])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(np.frombuffer(data, _EDGE, offset=1))

    def encode(self) -> bytes:
        """Never empty, even for rows that hold no value."""
        return b"=" + self.edges.tobytes()

    def reference(self, width: int, **options: Any) -> xgboost.QuantileDMatrix:
        """A small matrix with these bins, to be another's `ref`. Call it outside the communicator."""
        columns = self.edges["column"]
        rows = places_within(columns)
        cells = scipy.sparse.csr_matrix(
            (self.edges["value"], (rows, columns)), (rows.max(initial=0) + 1, width)
        )
        return xgboost.QuantileDMatrix(cells, **options)


def _edges(columns: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    edges = np.empty(len(columns), _EDGE)
    edges["column"], edges["value"] = columns, values + np.float32(0)
    return edges


def _filled(edges: NDArray[Any], spares: NDArray[Any], max_bin: int) -> NDArray[Any]:
    """Spends the bins that a sample has left unused on values that it has missed, which are rare."""
    return np.union1d(edges, spares[~np.isin(spares, edges)][: max(0, max_bin - len(edges))])
