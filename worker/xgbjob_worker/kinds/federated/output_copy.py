"""Writes a party's own copy of the job's results."""

import xgboost

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.protocol.report import Report
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.output import completion
from xgbjob_worker.output.timeline import Timeline
from xgbjob_worker.output.writer import OutputWriter, named_folder
from xgbjob_worker.protocol import LoadResult, TaskResult


class OutputCopy:
    """The model and report in a party's `output`. It does nothing for a party that names none."""

    def __init__(self, assignment: Assignment) -> None:
        """`assignment` has the spec as this party sees it."""
        self._assignment = assignment
        self._found: list[str] | None = None
        """What the folder held when it was first claimed."""

    def claim(self, fingerprint: Fingerprint | None) -> OutputWriter | None:
        """Checks that the folder can take this job's results, as far as is known, and returns its writer."""
        if (folder := named_folder(self._assignment)) is None:
            return None
        value, former = (fingerprint.value, fingerprint.former) if fingerprint else (None, None)
        output = OutputWriter(folder, self._assignment, value, former=former)
        self._found = output.claim(self._found)
        return output

    def write(self, loaded: LoadResult, model: bytes, result: TaskResult) -> None:
        """Publishes the results as the tracker does the job's, if they pass the quality gate."""
        if output := self.claim(loaded.fingerprint):
            report = Report(
                rows=loaded.rows,
                watched=loaded.watched,
                positive_class=loaded.positive_class,
                warnings=loaded.warnings,
            )
            own = result.replace(xgboost=xgboost.__version__)
            completion.conclude(self._assignment, output, report, Timeline(), [own], model)
