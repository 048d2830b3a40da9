"""A job's saved results, as the recorder reads them back. So any tracker can record them."""

import json
from dataclasses import dataclass
from typing import Any

from xgbjob_worker.checkpoint.trials import Trial
from xgbjob_worker.output.commit import Snapshot, consistently, digest
from xgbjob_worker.output.published import BEST, SCHEMA, TRIALS, page_of, results
from xgbjob_worker.storage import Folder
from xgbjob_worker.tracking.messages import JobRecord

MODEL_FOLDER = "mlflow/"


@dataclass(frozen=True)
class Results:
    """Raises OSError once another job has replaced them, so that its files never pass for this job's."""

    folder: Folder
    report_name: str
    report: dict[str, Any]
    digests: dict[str, str | None]

    @classmethod
    def of(cls, folder: Folder, uid: str) -> "Results":
        def read(snapshot: Snapshot) -> Results:
            for result in results(snapshot):
                if result.summary.job.uid == uid:
                    content = snapshot.read(result.report)
                    digests = result.files | {result.report: digest(content)}
                    return cls(folder, result.report, json.loads(content), digests)
            raise _replaced(folder)

        return consistently(folder, read)

    @property
    def report_files(self) -> list[str]:
        names = (self.report_name, page_of(self.report_name), SCHEMA, TRIALS, BEST)
        return [name for name in names if self.digests.get(name)]

    @property
    def model_files(self) -> list[str]:
        return [name for name in self.digests if name.startswith(MODEL_FOLDER)]

    def completed(self, record: JobRecord) -> JobRecord:
        """The record with the report's history and trials, which a new tracker does not hold."""
        tuning = self.report.get("tuning", {})
        return record.replace(
            fingerprint=self.report["job"]["fingerprint"],
            history=self.report.get("history", {}),
            trials=[Trial.model_validate(trial) for trial in tuning.get("trials", ())],
            tuned=tuning.get("metric"),
        )

    def read(self, name: str) -> bytes:
        content = self.folder.read(name)
        if digest(content) != self.digests[name]:
            raise _replaced(self.folder)
        return content


def _replaced(folder: Folder) -> OSError:
    return OSError(f"the job's results in {folder.uri} have been replaced")
