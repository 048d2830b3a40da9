"""What a job may replace in its output folder.

A folder holds one job's result. If that has a model, one `predict` and one `evaluate` may lie beside it.
A job replaces only files that a report lists, and only while they are as they were written.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from posixpath import basename, dirname

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import Train
from xgbjob_worker.early_stopping import EarlyStopper
from xgbjob_worker.errors import JobError
from xgbjob_worker.metrics import ranks_all_rows
from xgbjob_worker.output import mlflow_model
from xgbjob_worker.output.commit import MARKER, REPORT, Digests, Snapshot, parents
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.published import (
    BEST,
    HELD_OUT,
    PART,
    PARTS,
    SCHEMA,
    SCORING,
    TRIALS,
    Owner,
    ReportSummary,
    Result,
    page_of,
    report_beside,
    results,
)
from xgbjob_worker.storage import File, Input
from xgbjob_worker.storage.folder import canonical, locate, store_of

_ADVICE = "Choose another output ({name}, {namespace} and {uid} are filled in), or set overwrite: true."


class OverwriteRules:
    """Applies the rules of replacement to one job and one snapshot. A refusal is a JobError."""

    def __init__(
        self, snapshot: Snapshot, job: Assignment, fingerprint: str | None, former: str | None
    ) -> None:
        """`fingerprint` is None while the job's data is not loaded. `former` is release 0.1.0's."""
        self._folder, self._job = snapshot.folder, job
        self._fingerprint, self._former = fingerprint, former
        self._task = job.spec.task
        self._all = results(snapshot)
        self.succeeded = [result for result in self._all if not result.summary.failure]
        self.has_model = any(result.summary.task not in SCORING for result in self.succeeded) or bool(
            self._folder.find([MODEL])
        )
        self._beside = self._task in SCORING and self.has_model
        self.report = report_beside(self._task) if self._beside else REPORT
        """The name of this job's report."""

    def replaced(self, outputs: Digests | None = None) -> list[Result]:
        """The results that give way to this job's `outputs`, or will as far as is known before the work."""
        if self._beside:
            return [result for result in self.succeeded if result.summary.task == self._task]
        if self._keeps_model(outputs):
            return [result for result in self._all if result.report == REPORT]
        return self._all

    def require_no_rival(self, found: Collection[str] | None) -> None:
        """Refuses if another job has saved competing results while this one ran.

        `found` are the UIDs of the jobs whose results were there when this one started, if it has.
        """
        if found is None:
            return
        for result in self.succeeded:
            other = result.summary
            competes = result.report == REPORT or other.task == self._task
            if competes and other.job.uid not in (*found, self._job.uid):
                raise self._refusal(
                    f"the results of {self._named(other.job)}, which finished while this one ran. "
                    "Choose another output, or make this job again with overwrite: true."
                )

    def require_consent(self, replaced: Iterable[Result], own: ReportSummary | None = None) -> None:
        """Refuses to replace another job's results without `overwrite: true`.

        `own` is this job's report, once it has done its work.
        """
        for result in replaced:
            other = result.summary
            disposable = other.failure and not other.job.is_foreign_to(self._job.namespace)
            if not (self._job.spec.overwrite or disposable or other.job.uid == self._job.uid):
                self._require_same_job(result, own)

    def files(self, replaced: Iterable[Result], sha256: Callable[[File], str] | None) -> Digests:
        """The files of these results that are as they were written. With no `sha256`, all count."""
        listed = {name: digest for result in replaced for name, digest in result.files.items()}
        if self._beside:
            listed = {name: digest for name, digest in listed.items() if name not in (MODEL, SCHEMA)}
        present = self._folder.find(listed)
        if sha256 is None:
            return dict.fromkeys(present, "")
        digests = {name: sha256(file) for name, file in present.items()}
        return {name: digest for name, digest in digests.items() if listed[name] in (None, digest)}

    def require_room(self, names: Iterable[str], going: Collection[str]) -> None:
        """Refuses if a file that stays has one of `names`, or a name that this job is known to need."""
        needed = {*names, self.report, page_of(self.report), MARKER}
        if self._task == "predict":
            parts = (f"{PARTS}/{name}" for name in (self._folder / PARTS).names())
            needed |= {f"{PARTS}/part-000000.parquet", *filter(PART.fullmatch, parts)}
        elif self._task not in SCORING:
            needed |= {MODEL, *[SCHEMA, *mlflow_model.FILES] * (self._task == "train")}
        if self._job.spec.tune:
            needed |= {TRIALS, BEST}
        if (report := self._job.spec.report) and report.predictions:
            folder = HELD_OUT[self._task]
            names = ["part-000000.parquet", *(self._folder / folder).names()]
            needed |= {f"{folder}/{name}" for name in names if PART.fullmatch(f"{PARTS}/{name}")}
        if name := next(self._in_the_way(needed, going), None):
            raise JobError(
                Reason.OUTPUT_EXISTS,
                f"{(self._folder / name).uri} is in the way, and is not what a job wrote there, so not "
                "even overwrite replaces it. Move it away, or choose another output.",
            )

    def require_inputs_kept(self, going: Collection[str], inputs: Iterable[str] | None = None) -> None:
        """Refuses to replace a file that the job reads, unless it is a model.

        `inputs` are the files that the job has read, if it has.
        """
        at_stake = {
            canonical((self._folder / name).uri)
            for name in going
            if name not in (SCHEMA, self.report, page_of(self.report)) and not name.startswith("model/")
        }
        if not at_stake:
            return
        for location in self._sure_inputs(at_stake) if inputs is None else inputs:
            if canonical(location) in at_stake:
                raise JobError(
                    Reason.OUTPUT_EXISTS,
                    f"This job reads {location}, which its results would replace. Choose another output.",
                )

    def _require_same_job(self, result: Result, own: ReportSummary | None) -> None:
        """Refuses unless the result is of the same job name and work, with no more rounds or trials."""
        other, job = result.summary, self._job
        if result.report != self.report and other.task != self._task and self.has_model:
            raise self._refusal(
                f"the results of {self._named(other.job)}, beside the model that this job would replace. "
                + _ADVICE
            )
        if other.job.name != job.name or other.job.is_foreign_to(job.namespace):
            raise self._refusal(f"the results of {self._named(other.job)}. {_ADVICE}")
        if other.task != self._task or not self._same_work(other, own):
            raise self._refusal(
                f"the results of an earlier job of this name, with other data or parameters. {_ADVICE}"
            )
        if job.spec.tune and other.tuning:
            earlier, trials = len(other.tuning.trials), job.spec.tune.trials
            if (trials := len(own.tuning.trials) if own and own.tuning else trials) < earlier:
                raise self._refusal(
                    f"the best of {earlier} trials from an earlier job of this name, "
                    f"and this job's would be of only {trials}. {_ADVICE}"
                )
        elif job.spec.train and not job.spec.has_trials:
            rounds = own.rounds if own else self._expected_rounds(other)
            if (most := rounds or job.spec.train.rounds) < other.rounds:
                raise self._refusal(
                    f"a model of {other.rounds} rounds from an earlier job of this name, "
                    f"and this job's would have {'only' if rounds else 'at most'} {most}. {_ADVICE}"
                )

    def _keeps_model(self, outputs: Digests | None) -> bool:
        """Whether the folder's model is the one that this job writes or, before the work, may be."""
        model = next((result for result in self.succeeded if result.summary.task not in SCORING), None)
        if model is None or self._task in SCORING:
            return False
        if outputs is None:
            return self._same_work(model.summary) and self._expected_rounds(model.summary) in (
                None,
                model.summary.rounds,
            )
        theirs, ours = (
            {name: digest for name, digest in files.items() if name.startswith("model/")}
            for files in (model.files, outputs)
        )
        return bool(ours) and ours == theirs

    def _same_work(self, earlier: ReportSummary, own: ReportSummary | None = None) -> bool:
        """Whether an earlier result is of the same data and parameters, as far as is known."""
        if self._former and earlier.job.fingerprint == self._former:
            return not (own and self._task == "train" and _trained_on_other_rows(earlier, own))
        return self._fingerprint in (None, earlier.job.fingerprint)

    def _expected_rounds(self, earlier: ReportSummary) -> int | None:
        train = None if self._job.spec.has_trials else self._job.spec.train
        return rounds_kept(train, earlier.history) if train and self._fingerprint else None

    def _in_the_way(self, needed: Collection[str], going: Collection[str]) -> Iterator[str]:
        """Yields the files and folders that would stay where this job needs a name."""
        for name, file in sorted(self._folder.find({*needed, *parents(needed)}).items()):
            own_marker = name == MARKER and self.succeeded and not file.size
            if name not in going and not own_marker:
                yield name
        emptied = parents(going)
        folders = {
            inner: locate((self._folder / inner).uri).children()[1] for inner in set(map(dirname, needed))
        }
        for name in sorted(needed):
            if basename(name) in folders[dirname(name)] and (
                name not in emptied
                or any(f"{name}/{file}" not in going for file in (self._folder / name).walk())
            ):
                yield name

    def _sure_inputs(self, results: Collection[str]) -> Iterator[str]:
        """The results that an input names and nothing else. Among other files, they are not read as data."""
        for location in self._job.spec.data_inputs:
            if store_of(location) == store_of(self._folder.uri):
                with suppress(OSError):  # The workers say what is wrong with an input.
                    for match in Input(location).matches():
                        if all(canonical(file.location) in results for file in match.files):
                            yield from (file.location for file in match.files)

    def _named(self, other: Owner) -> str:
        foreign = other.is_foreign_to(self._job.namespace)
        return f"the job {other.name}" + (f" of the namespace {other.namespace}" if foreign else "")

    def _refusal(self, what: str) -> JobError:
        return JobError(Reason.OUTPUT_EXISTS, f"{self._folder.uri} holds {what}")


def rounds_kept(train: Train, history: dict[str, list[float | None]]) -> int | None:
    """How many rounds the model will have, if the metrics of an earlier run of the same work tell."""
    if (rule := train.early_stopping) is None:
        return train.rounds
    key = (
        f"validation-{rule.metric.removeprefix('validation-')}"
        if rule.metric
        else next(reversed(history), "")
    )
    stopper = EarlyStopper(rule, key)
    for value in history.get(key, [])[: train.rounds]:
        stopper.record({key: math.nan if value is None else value})
        if stopper.stopped or stopper.seen == train.rounds:
            return stopper.best
    return None


def _trained_on_other_rows(former: ReportSummary, own: ReportSummary) -> bool:
    """Whether a report of release 0.1.0, which knew files by size and time, tells of other rows.

    Like workers and the same XGBoost score the same rows alike, but for metrics that the release averaged.
    """
    if former.rows != own.rows:
        return True
    if (former.workers, former.versions.get("xgboost")) != (own.workers, own.versions.get("xgboost")):
        return False
    return any(
        not math.isclose(then[0] or 0, now[0] or 0, rel_tol=1e-7)
        for key, then in former.history.items()
        if (now := own.history.get(key))
        and key.startswith("train-")
        and (len(own.workers) == 1 or not ranks_all_rows(key.removeprefix("train-"), grouped=False))
    )
