"""Horizontal federated training: each party holds the same columns of its own rows."""

from collections.abc import Callable
from dataclasses import replace

from xgbjob_api.spec import ThresholdGoal
from xgbjob_worker.boosting.model.metadata import TrainingMetadata
from xgbjob_worker.boosting.params.errors import invalid
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.boosting.training.final_model import RowSplitFinalModel
from xgbjob_worker.boosting.training.loop import TrainingMethod
from xgbjob_worker.boosting.training.matrices import RowSplitMatrixBuilder
from xgbjob_worker.boosting.training.migration import CheckpointMigration
from xgbjob_worker.boosting.training.replay import SketchAndReplay
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.data import Loader, LoadPlan, Shard
from xgbjob_worker.fingerprint import digest_of
from xgbjob_worker.kinds.federated import shards
from xgbjob_worker.kinds.federated.comparison import Comparison
from xgbjob_worker.metrics import AUC_METRICS, ranks_all_rows


class HorizontalSplit:
    """Reads and trains so that only sums over a party's rows leave it."""

    def __init__(self, params: TrainingParams) -> None:
        if cause := why_single_rank(params.objective):
            raise invalid(f"Parties that keep their rows cannot train this objective: {cause}")
        if isinstance(params.threshold, ThresholdGoal):
            raise invalid("To choose train.threshold, parties would have to pool their scores: give a number")
        self._metrics = params.metrics

    def read(self, plan: LoadPlan, loader: Callable[[LoadPlan], Loader], parties: Comparison) -> Shard:
        for metric in self._metrics:
            if metric not in AUC_METRICS and ranks_all_rows(metric, grouped=plan.columns.grouped):
                raise invalid(
                    f"{metric} ranks all parties' rows against each other, which would mean pooling their "
                    "labels: choose another params.eval_metric"
                )
        plan = shards.with_common_columns(plan, parties)
        return shards.horizontal(loader(plan), plan, parties)

    def method(self, setup: TrainingSetup, parties: Comparison) -> TrainingMethod:
        setup = replace(setup, private=True, metadata=_common_metadata(setup.metadata, parties))
        booster = SketchAndReplay(setup, RowSplitMatrixBuilder(setup))
        return TrainingMethod(setup, booster, RowSplitFinalModel(setup, booster), CheckpointMigration(setup))


def _common_metadata(metadata: TrainingMetadata, parties: Comparison) -> TrainingMetadata:
    """Leaves out how labels and missing values are written, where parties differ: all save the same file."""
    for field in ("label", "missing"):
        own = digest_of(metadata.model_dump(mode="json", include={field}))
        if set(parties.gather(f"metadata/{field}", own)) != {own}:
            metadata = metadata.replace(**{field: getattr(TrainingMetadata(), field)})
    return metadata
