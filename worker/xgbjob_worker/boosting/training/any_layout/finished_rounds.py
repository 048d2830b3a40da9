"""The trees and metrics of a job's finished rounds, as one rank holds them."""

from typing import Self

import xgboost

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.training.segments import forest_of, segment_of
from xgbjob_worker.checkpoint.journal import History, Segment
from xgbjob_worker.rank.collective import alone


class FinishedRounds:
    """Keeps the trees from one generation to the next, so that it parses only segments that are new to it."""

    def __init__(self) -> None:
        self.history: History = []
        self._forest: Forest | None = None
        """The trees of the first rounds. Those of later ones are only in `_booster` until they are read."""
        self._booster: xgboost.Booster | None = None
        self._booster_start = 0
        self._known: dict[str, bool] = {}
        """The digests of segments with these trees, and whether this release of XGBoost wrote each."""
        self._appends = True
        """Trees that another release wrote do not share a journal with this one's."""

    def __len__(self) -> int:
        return len(self.history)

    def restore(self, segments: list[Segment]) -> int:
        """Takes the journal's rounds in place of its own. Returns how many of those are sure to be kept."""
        count = next((n for n, each in enumerate(segments) if each.digest not in self._known), len(segments))
        known = {segment.digest: self._known[segment.digest] for segment in segments[:count]}
        kept = segments[count - 1].end if count else 0
        forests = [self.between(0, kept)] if kept else []
        if new := segments[count:]:
            forest, same_release = alone(forest_of, new)
            forests.append(forest)
            known |= dict.fromkeys((segment.digest for segment in new), same_release)
        self.history = [metrics for segment in segments for metrics in segment.history]
        self._forest, self._booster = Forest.join(forests) if forests else None, None
        self._known, self._appends = known, not segments or known[segments[0].digest]
        return kept

    def follow(self, booster: xgboost.Booster) -> None:
        """Takes the coming rounds' trees from an empty booster. `history` says which are finished."""
        self._booster, self._booster_start = booster, len(self)

    def release(self) -> Self:
        """Reads the rest of the trees, and lets go of the booster with its caches."""
        if self.history:
            self.between(0, len(self))
        self._booster = None
        return self

    def between(self, start: int, end: int) -> Forest:
        """The model of some of the rounds."""
        held = self._forest.layout.rounds if self._forest else 0
        if end > held:
            assert self._booster is not None
            new = alone(Forest.of, self._booster, held - self._booster_start, len(self) - self._booster_start)
            self._forest = self._forest.extend(new) if self._forest else new
        assert self._forest
        return self._forest.rounds(start, end)

    def since(self, start: int) -> Segment:
        """The rounds from `start` on as a segment, or all of them if the journal cannot be appended to."""
        start = start if self._appends else 0
        segment = segment_of(self.between(start, len(self)), start, self.history[start:], ranks=0)
        self._known[segment.digest] = True
        return segment
