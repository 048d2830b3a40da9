"""Predicts each training row by the fold that held it out."""

from dataclasses import replace
from functools import partial

import numpy as np

from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.boosting.training.final_model import after_initial, predicted
from xgbjob_worker.boosting.training.folds import segments_by_fold
from xgbjob_worker.boosting.training.segments import forest_of
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.rank.collective import alone


def out_of_fold(setup: TrainingSetup, folds: Segment, rounds: int) -> HeldOut:
    """The validation rows, with their margins after the first `rounds` rounds of the `folds`."""
    rows = setup.shard.out_of_fold()
    owners = [np.asarray(batch.fold) for batch in rows.batches("validation")]
    if not owners:
        return HeldOut("validation", list, [])
    owner, margins = np.concatenate(owners), None
    for fold, segment in enumerate(segments_by_fold(folds)):
        if own := alone(_predicted, replace(setup, shard=setup.shard.fold(fold)), segment, rounds).margins:
            if margins is None:
                margins = np.empty((len(owner), own[0].shape[1]), np.float32)
            margins[owner == fold] = np.concatenate(own)
    assert margins is not None
    by_batch = np.split(margins, np.cumsum(list(map(len, owners)))[:-1])
    return HeldOut("validation", partial(rows.batches, "validation"), by_batch)


def _predicted(setup: TrainingSetup, segment: Segment, rounds: int) -> HeldOut:
    return predicted(setup, after_initial(setup, forest_of([segment])[0].rounds(0, rounds)), "validation")
