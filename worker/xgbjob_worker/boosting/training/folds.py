"""Cross-validation: a booster for each fold, all grown in step, so that the mean can end them."""

import itertools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.training.resumable import HeldRounds, ResumableBooster
from xgbjob_worker.checkpoint.deflated import Deflated
from xgbjob_worker.checkpoint.journal import History, Segment, first_line
from xgbjob_worker.metrics import rounded
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.tracker_view import TrackerView


@dataclass(frozen=True)
class _HeldFolds:
    """The finished rounds of all folds."""

    folds: Sequence[HeldRounds]
    history: History

    def since(self, start: int) -> Segment:
        """Packs a segment of each fold into one, after a line with their sizes."""
        segments = [fold.since(start) for fold in self.folds]
        if len({segment.start for segment in segments}) > 1:
            segments = [fold.since(0) for fold in self.folds]
        start, sizes = segments[0].start, json.dumps([segment.content.size for segment in segments])
        contents = (block for segment in segments for block in segment.content.blocks())
        return Segment.of(start, self.history[start:], itertools.chain([sizes.encode() + b"\n"], contents))

    def release(self) -> "_HeldFolds":
        return _HeldFolds([fold.release() for fold in self.folds], self.history)


def segments_by_fold(segment: Segment) -> list[Segment]:
    """Unpacks a segment of `Folds`."""
    sizes, blocks = first_line(segment.model())
    content = b"".join(blocks)
    bounds = itertools.accumulate(json.loads(sizes), initial=0)
    return [Segment.read(Deflated.of([content[start:end]])) for start, end in itertools.pairwise(bounds)]


class Folds(ResumableBooster):
    """A round grows one in each fold, and has the means of their metrics."""

    def __init__(self, folds: Sequence[ResumableBooster]) -> None:
        self._folds = folds
        self._held = _HeldFolds(folds, [])

    def inherit(self, held: HeldRounds) -> None:
        if isinstance(held, _HeldFolds):
            for fold, own in zip(self._folds, held.folds, strict=True):
                fold.inherit(own)

    def prepare(self, tracker: TrackerView) -> None:
        """Builds the matrices. The folds' rounds are replayed once the generation has started."""
        for fold in self._folds:
            fold.prepare(tracker.of_fit(None))

    def restore(self, segments: list[Segment], ranks: int) -> None:
        unpacked = list(map(segments_by_fold, segments))
        for number, fold in enumerate(self._folds):
            fold.restore([each[number] for each in unpacked], ranks)
        self._held = _HeldFolds(self._folds, [means for segment in segments for means in segment.history])

    def start(self, group: ProcessGroup) -> str:
        devices = [fold.start(group) for fold in self._folds]
        return devices[0]

    def boost(self, confirm: Callable[[], None]) -> dict[str, float]:
        """A fold's round is confirmed by growing those of the others, so it is finished in all or in none."""
        grow: Callable[[], Any] = confirm
        for fold in reversed(self._folds):
            grow = partial(fold.boost, grow)
        grow()
        scores = [fold.history[-1] for fold in self._folds]
        self.history.append(rounded({key: fmean(each[key] for each in scores) for key in scores[0]}))
        return self.history[-1]

    def verify(self) -> None:
        for fold in self._folds:
            fold.verify()

    def release(self) -> HeldRounds:
        return self._held.release()

    @property
    def history(self) -> History:
        return self._held.history

    def since(self, start: int) -> Segment:
        return self._held.since(start)

    def first(self, rounds: int) -> Forest:
        raise NotImplementedError("Folds make no one model")
