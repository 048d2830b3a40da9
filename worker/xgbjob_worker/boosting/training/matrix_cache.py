"""The matrices of one load of a rank's rows, which all of a job's trials and folds train on."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class MatrixCache:
    """Keeps whatever a kind of booster makes of the rows, so that the next one need not make it again."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, str], Any] = {}

    def get(self, make: Callable[[], T], key: str) -> T:
        """What `make` has made for one key, such as a `TrainingSetup.binning`."""
        if (make, key) not in self._kept:
            self._kept[make, key] = make()
        return cast(T, self._kept[make, key])

    def clear(self) -> None:
        self._kept.clear()
