"""Rows that a model has not learnt from, with that model's margins."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from xgbjob_worker.data import Batch


@dataclass(frozen=True)
class HeldOut:
    """One rank's rows of `validation` or `test`, of which it may have none.

    With folds, the validation rows are training rows, each with the margin of the fold that held it out.
    """

    dataset: str
    batches: Callable[[], Iterable[Batch]]
    """Reads them from the scratch disk again."""
    margins: Sequence[NDArray[np.float32]]
    """For each batch, a row for each of its rows and a column for each output. They include any offset."""

    def __iter__(self) -> Iterator[tuple[Batch, NDArray[np.float32]]]:
        return zip(self.batches(), self.margins, strict=True)
