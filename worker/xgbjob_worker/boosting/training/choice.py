"""Chooses how a job trains. docs/determinism.md has the table of those that cannot do so in any layout."""

from dataclasses import replace

from xgbjob_worker.boosting.params.objectives import weighs_rows_out, why_single_rank
from xgbjob_worker.boosting.training.any_layout.binned_matrix import caching
from xgbjob_worker.boosting.training.any_layout.from_margins import FromMargins
from xgbjob_worker.boosting.training.any_layout.shared_fold import SharedFold
from xgbjob_worker.boosting.training.folds import Folds
from xgbjob_worker.boosting.training.matrices import RowSplitMatrixBuilder
from xgbjob_worker.boosting.training.replay import SketchAndReplay
from xgbjob_worker.boosting.training.resumable import ResumableBooster
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.boosting.version import XGBOOST_VERSION

LIGHTEST_CHILD = 1e-3
"""Under a lower `min_child_weight`, the rounding error of a sum can pass for a child."""
SAMPLES_CLASSES_SINCE = (3, 5)


def booster_for(setup: TrainingSetup) -> ResumableBooster:
    """The booster for a job whose ranks each hold all columns of some rows."""
    if why_sketch_and_replay(setup):
        return SketchAndReplay(setup, RowSplitMatrixBuilder(setup))
    return FromMargins(setup)


def folds_for(setup: TrainingSetup) -> Folds:
    """The boosters of a job's folds. They share one matrix wherever that gives the same trees."""
    folds = range(setup.spec.data.folds)
    apart = (replace(setup, shard=setup.shard.fold(fold), fold=fold) for fold in folds)
    if why_sketch_and_replay(setup):
        return Folds([SketchAndReplay(own, RowSplitMatrixBuilder(own)) for own in apart])
    if weighs_rows_out(setup.chosen.objective) and not setup.shard.datasets["train"].queries:
        return Folds([SharedFold(setup, fold) for fold in folds])
    return Folds([FromMargins(own) for own in apart])


def why_sketch_and_replay(setup: TrainingSetup) -> str | None:
    """Says why this job needs XGBoost's own sketch, and a replay of all trees after a loss, if it does."""
    chosen, params = setup.chosen, setup.model_params
    rows = next(setup.shard.batches("train"), None)
    grouped = rows is not None and rows.qid is not None
    if setup.context.device.is_gpu:
        return "training from margins has not been verified on GPUs"
    if caching() is None:
        return "this release of XGBoost does not keep margins as we need it to"
    if chosen.drops_trees:
        return "dropout reweighs earlier trees"
    if not chosen.bins_once:
        return "its tree method does not bin the rows once"
    if chosen.objective.startswith("rank:") and params.get("lambdarank_pair_method") == "mean":
        return "XGBoost draws pairs by their place in a rank"
    if grouped and rows is not None and rows.weight is not None:
        return "XGBoost scales the weights of queries within each rank"
    if float(params.get("min_child_weight", 1)) < LIGHTEST_CHILD:
        return f"with a min_child_weight under {LIGHTEST_CHILD}, rounding errors choose splits"
    if float(params.get("subsample", 1)) < 1:
        return _why_not_sampled_by_weight(setup, grouped=grouped)
    return None


def _why_not_sampled_by_weight(setup: TrainingSetup, *, grouped: bool) -> str | None:
    """We leave a row out of a round by giving it a weight of 0. Says why that would not do."""
    params = setup.model_params
    if grouped:
        return "rows of queries take no weights, by which we would sample them"
    if int(params.get("num_parallel_tree", 1)) > 1:
        return "each tree of a round needs a sample of its own"
    if params.get("sampling_method") == "gradient_based":
        return "gradient-based sampling goes by each rank's own gradients"
    if setup.chosen.objective.startswith("multi:") and XGBOOST_VERSION < SAMPLES_CLASSES_SINCE:
        return "rows that weigh nothing keep a tiny Hessian, by which XGBoost before 3.5 tips its splits"
    if why_single_rank(setup.chosen.objective):
        return "its objective does not leave out rows that weigh nothing"
    return None
