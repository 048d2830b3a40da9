"""The base class of the tasks that apply a trained model to `data.test`."""

from collections.abc import Sequence
from typing import Any

from xgbjob_api.protocol.report import Step
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model.reading import TrainedModel, read_model
from xgbjob_worker.boosting.params import applicability
from xgbjob_worker.boosting.workload import Work
from xgbjob_worker.data import LoadPlan
from xgbjob_worker.fingerprint import Fingerprint, digest_of
from xgbjob_worker.peers import Peers
from xgbjob_worker.protocol import Activity
from xgbjob_worker.rank.device import device_of
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.rank.task import RankContext, Task
from xgbjob_worker.storage import File


class InferenceTask(Task):
    """What `evaluate` and `predict` share: opening the model, and describing the work done with it."""

    _model: TrainedModel

    def __init__(self, spec: JobSpec, context: RankContext) -> None:
        applicability.check_task(spec)
        super().__init__(spec, context)

    def _open_model(self, location: str, peers: Peers) -> TrainedModel:
        """Reads the model, cut off at its best round, and puts it on this rank's device."""
        self._model = model = read_model(location, f"{self.spec.task}.model", peers).at_best_round()
        model.booster.set_param({"device": self.context.device.name, "nthread": self.context.threads})
        return model

    def _expect(self, plan: LoadPlan, ranks: int) -> None:
        """Estimates what scoring these files takes."""
        work = Work(self.spec, self.context.threads, model=self._model)
        self.context.steps.expect(work.on_files(plan), ranks)

    def _fingerprint(self, files: Sequence[File], **others: Any) -> Fingerprint:
        """Digests the job's inputs. That only says whose the output is: the work is always done anew."""
        parts = {
            "data": self.spec.data.model_dump(mode="json", exclude_defaults=True),
            "files": [file.document() for file in files],
            "model": self._model.sha256,
            **{name: value for name, value in others.items() if value is not None},
        }
        return Fingerprint.of(parts, digest_of(parts))

    def _start_scoring(self, group: ProcessGroup) -> None:
        """Reports to the tracker that this rank is scoring, and on which device."""
        group.progress.activity, group.progress.device = Activity.SCORING, device_of(self._model.booster)
        self.context.steps.begin(Step.SCORING)

    def _details(self, files: Sequence[File], threshold: float | None) -> dict[str, Any]:
        """The entries of report.json that name the model, the files and any threshold that was applied."""
        details = {"inputModel": self._model.describe(), "files": [file.document() for file in files]}
        return details | ({} if threshold is None else {"threshold": {"value": threshold}})
