"""Turns trees into the journal's segments, and segments into trees."""

from collections.abc import Sequence

import xgboost

from xgbjob_worker.boosting.model import json_text
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.checkpoint.journal import History, Segment


def segment_of(forest: Forest, start: int, history: History, ranks: int) -> Segment:
    """The segment of a model's rounds, the first of which is the job's round `start`."""
    return Segment.of(start, history, json_text.write(forest), ranks)


def forest_of(segments: Sequence[Segment]) -> tuple[Forest, bool]:
    """The model of some consecutive segments, and whether this release of XGBoost wrote them."""
    forest, release = json_text.read([segment.model for segment in segments])
    return forest, ".".join(map(str, release)) in xgboost.__version__
