"""The job's output folder: files are staged as they come, and replace earlier results all at once."""

import errno
import json
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from posixpath import dirname
from typing import Any

from pydantic_core import to_json

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.reasons import Reason
from xgbjob_api.status import ModelStatus
from xgbjob_worker.errors import JobError
from xgbjob_worker.output import html_report, kept_logs
from xgbjob_worker.output.commit import (
    HIDDEN,
    REPORT,
    CommitManifest,
    Digests,
    Snapshot,
    consistently,
    digest,
    discard,
    finish,
    parents,
    settled,
    staged_name,
)
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.overwrite import OverwriteRules
from xgbjob_worker.output.published import HELD_OUT, MLFLOW, PARTS, REJECTED, ReportSummary, page_of, results
from xgbjob_worker.storage import Folder
from xgbjob_worker.storage.errors import fails_job
from xgbjob_worker.storage.folder import canonical, locate, sha256

log = logging.getLogger(__name__)

IDLE_SECONDS = 3600
"""On a full disk, files that another job staged longer ago than this are taken for a dead job's."""
_MODEL_PLACES = ("", dirname(MODEL), MODEL)


def named_folder(assignment: Assignment) -> Folder | None:
    """The folder that `spec.output` names, if it is set."""
    if (output := assignment.spec.output) is None:
        return None
    return Folder(assignment.fill_in(output))


class OutputWriter:
    """Stages and publishes one job's results. Every method raises JobError if the folder cannot be used."""

    def __init__(
        self, folder: Folder, assignment: Assignment, fingerprint: str | None, *, former: str | None = None
    ) -> None:
        """`former` is the fingerprint that release 0.1.0 gave the same work."""
        self.folder = folder
        self.owner = {
            "name": assignment.name,
            "namespace": assignment.namespace,
            "uid": assignment.uid,
            "fingerprint": fingerprint,
        }
        self._job = assignment
        self._former = former
        self._staging = f"{HIDDEN}{assignment.spec.task}-{assignment.uid}"
        self._found: list[str] | None = None
        self._abandoned = False
        self._sha256 = cache(sha256)

    def claim(self, found: list[str] | None = None) -> list[str]:
        """Proves that results could be written now. Changes nothing, but finishes a save that was cut short.

        Returns the UIDs of the jobs whose results this one found when it started. Give a later claim what the
        first returned: results that come after that are never replaced.
        """

        def check(snapshot: Snapshot) -> list[str]:
            rules = self._rules(snapshot)
            replaced = rules.replaced()
            rules.require_no_rival(found)
            rules.require_consent(replaced)
            going = rules.files(replaced, self._sha256 if self.owner["fingerprint"] else None)
            rules.require_inputs_kept(going)
            rules.require_room([], going)
            return [result.summary.job.uid for result in rules.succeeded] if found is None else found

        self._found = found
        with self._explained():
            self._refuse_to_continue_twice()
            self._found = consistently(self.folder, check, self._settled)
            spec = self._job.spec
            folders = [] if spec.evaluate else [PARTS if spec.predict else dirname(MODEL)]
            folders += [MLFLOW, f"{MLFLOW}/{dirname(MODEL)}"] if spec.train else []
            self.folder.probe(
                folders + ([HELD_OUT[spec.task]] if spec.report and spec.report.predictions else [])
            )
        return self._found

    def disown_former(self) -> None:
        """Claims again, now that what release 0.1.0 took for the same work has turned out not to be."""
        self._former = None
        self.claim(self._found)

    def write(self, name: str, data: bytes) -> None:
        """Stages a file, which `publish` may then name."""
        if name.startswith(HIDDEN):
            raise JobError(
                Reason.OUTPUT_UNWRITABLE, f"A result cannot be named {name}: {HIDDEN}* is the job's own."
            )
        with self._explained():
            try:
                self._stage(name, data)
            except (FileNotFoundError, FileExistsError):
                self.claim(self._found)  # A job that has finished first removes its rivals' staged files.
                raise
        if self._abandoned:
            self.abandon()

    def publish(
        self,
        report: dict[str, Any],
        contents: dict[str, bytes],
        parts: Collection[str] = (),
        written: Mapping[str, str] | None = None,
        logs: bytes = b"",
        *,
        before_commit: Callable[[Callable[[str], bytes]], None] | None = None,
    ) -> None:
        """Replaces the earlier results with these, or leaves them whole.

        `written` has the SHA-256 of staged files by name. `parts` names more, whose content never varies.
        `before_commit` is given a way to read the results, once they are staged and may take their place.
        """
        self._save(report, contents, parts, written or {}, logs, before_commit)

    def reject(self, report: dict[str, Any], logs: bytes = b"") -> Folder:
        """Keeps the report of a job that missed its gate, apart from any results that are already there."""
        with self._explained():
            rules = consistently(self.folder, self._rules, self._settled)
        output = self
        if rules.succeeded or rules.has_model:
            output = OutputWriter(
                self.folder / REJECTED / self._job.uid, self._job, self.owner["fingerprint"]
            )
        output._save(report, {}, (), {}, logs)
        self.abandon()  # It may have staged predictions.
        return output.folder

    def published(self) -> dict[str, Any] | None:
        """This very job's report, if it has committed its results."""

        def own(snapshot: Snapshot) -> dict[str, Any] | None:
            for result in results(snapshot):
                if result.summary.job.uid == self._job.uid and not result.summary.failure:
                    return dict(json.loads(snapshot.read(result.report)))
            return None

        with self._explained():
            return consistently(self.folder, own)

    def settle(self) -> None:
        """Finishes a save that was cut short."""
        with self._explained():
            self._settled(self.folder)

    def abandon(self) -> None:
        """Removes the staged files of a job that has failed, as far as it can."""
        self._abandoned = True
        with suppress(OSError):
            if (self.folder / self._staging).names() and not self._is_committed():
                discard(self.folder / self._staging)

    def describe(self, model: bytes, best_iteration: int | None) -> ModelStatus:
        """Says where the model will be, for the job's status."""
        return ModelStatus(uri=(self.folder / MODEL).uri, sha256=digest(model), best_iteration=best_iteration)

    def _save(
        self,
        report: dict[str, Any],
        contents: dict[str, bytes],
        parts: Collection[str],
        written: Mapping[str, str],
        logs: bytes,
        before_commit: Callable[[Callable[[str], bytes]], None] | None = None,
    ) -> None:
        """Commits the results and puts them in place, starting over if another writer commits first."""

        def prepare(snapshot: Snapshot) -> tuple[Snapshot, CommitManifest]:
            return snapshot, self._prepare(snapshot, report, contents, parts, written, logs)

        with self._explained():
            try:
                committed = None
                while committed is None:
                    snapshot, manifest = consistently(self.folder, prepare, self._settled)
                    if before_commit:
                        before_commit(partial(self._read_staged, manifest))
                    committed = snapshot.commit(manifest)
                finish(self.folder, committed)
            except (OSError, JobError) as error:
                if self._is_committed():  # The old results are past saving, so the new ones must be finished.
                    raise ConnectionError(f"The save was cut short: {error}") from error
                self.abandon()
                raise

    def _prepare(
        self,
        snapshot: Snapshot,
        report: dict[str, Any],
        contents: dict[str, bytes],
        parts: Collection[str],
        written: Mapping[str, str],
        logs: bytes,
    ) -> CommitManifest:
        """Checks that the results may take their place, stages the rest of them, and lists it all."""
        rules, document = self._rules(snapshot), json.loads(as_json(report))
        staged = set((self.folder / self._staging).names())
        contents = contents | {page_of(rules.report): html_report.render(document).encode()}
        outputs = self._digests(parts, staged, rules) | dict(written)
        outputs |= {name: digest(data) for name, data in contents.items()}

        replaced = rules.replaced(outputs)
        rules.require_no_rival(self._found)
        rules.require_consent(replaced, ReportSummary.model_validate(document))
        going = rules.files(replaced, self._sha256)
        rules.require_inputs_kept(going, (file["location"] for file in document.get("files", [])))
        rules.require_room(outputs, going)

        if logs and (name := self._stage_logs(logs, rules, outputs, going)):
            outputs[name] = digest(logs)
            staged.add(staged_name(name, outputs[name]))
        contents[rules.report] = as_json(document | {"outputs": dict(sorted(outputs.items()))})
        outputs[rules.report] = digest(contents[rules.report])
        moves = {name: content for name, content in outputs.items() if going.get(name) != content}
        for name, content in moves.items():
            if name in contents:
                self._stage(name, contents[name])
            elif staged_name(name, content) not in staged:
                raise JobError(
                    Reason.OUTPUT_EXISTS,
                    f"Another job in {self.folder.uri} removed {name} before this one could save it.",
                )
        self.folder.probe({dirname(name) for name in (*moves, *going)})
        rivals = HIDDEN if rules.report == REPORT else f"{HIDDEN}{self._job.spec.task}-"
        return CommitManifest(
            staging=self._staging,
            moves=moves,
            replaces={name: content for name, content in going.items() if outputs.get(name) != content},
            succeeded=not report["failure"],
            discards=[]
            if report["failure"]
            else [name for name in snapshot.stagings if name.startswith(rivals)],
        )

    def _stage_logs(self, logs: bytes, rules: OverwriteRules, outputs: Digests, going: Digests) -> str | None:
        """Stages the kept logs and returns their name, unless anything is in their way. They fail no job."""
        name = kept_logs.result_name(self._job.spec.task)
        if {name, dirname(name)} & outputs.keys() or name in parents(outputs):
            return None
        try:
            rules.require_room([*outputs, name], going)
            self.folder.probe([dirname(name)])
            self._stage(name, logs)
        except (JobError, OSError) as error:
            log.warning("The results go without %s: %s", name, error)
            return None
        return name

    def _digests(self, parts: Collection[str], staged: Collection[str], rules: OverwriteRules) -> Digests:
        """The digests of parts that this job has staged, or has published before it lost its tracker."""
        by_name = {f"{name}-": content for name, _, content in (each.rpartition("-") for each in staged)}
        own = next(
            (result.files for result in rules.succeeded if result.summary.job.uid == self._job.uid), {}
        )
        return {name: by_name.get(staged_name(name)) or own.get(name) or "" for name in parts}

    def _stage(self, name: str, data: bytes) -> None:
        (self.folder / self._staging).write(staged_name(name, digest(data)), data)

    def _read_staged(self, manifest: CommitManifest, name: str) -> bytes:
        return self.folder.read(manifest.staged(name) if name in manifest.moves else name)

    def _rules(self, snapshot: Snapshot) -> OverwriteRules:
        return OverwriteRules(snapshot, self._job, self.owner["fingerprint"], self._former)

    def _is_committed(self) -> bool:
        manifest = Snapshot(self.folder).manifest
        return manifest is not None and manifest.staging == self._staging

    def _refuse_to_continue_twice(self) -> None:
        """Refuses if the job's initial model is what an earlier job of its name was saving when it died.

        The job would otherwise add its rounds to its own model.
        """
        train = self._job.spec.train
        places = (folder / name for folder in (self.folder, self.folder / MLFLOW) for name in _MODEL_PLACES)
        spellings = (canonical(place.uri) for place in places)
        if not (train and train.initial_model and canonical(train.initial_model) in spellings):
            return
        snapshot = Snapshot(self.folder)
        owners = (result.summary.job for result in results(snapshot) if result.report == REPORT)
        owners = (owner for owner in owners if not owner.is_foreign_to(self._job.namespace))
        if (
            snapshot.manifest
            and MODEL in snapshot.manifest.moves
            and any(owner.name == self._job.name and owner.uid != self._job.uid for owner in owners)
        ):
            self._settled(self.folder)
            raise JobError(
                Reason.OUTPUT_EXISTS,
                f"An earlier job of this name had already continued the model in {self.folder.uri} when it "
                "was stopped. Its results are now complete. Make this job again only to add further rounds.",
            )

    def _settled(self, folder: Folder) -> Snapshot:
        """Finishes an unfinished commit, unless it is a rival's, which is most likely still at it."""
        if (snapshot := Snapshot(folder)).manifest is None:
            return snapshot
        self._rules(snapshot).require_no_rival(self._found)
        try:
            return settled(folder)
        except FileExistsError as error:
            raise JobError(Reason.OUTPUT_EXISTS, f"{error}.") from error

    def _free_space(self) -> None:
        """Removes what dead jobs have staged, so that it cannot keep every later job from saving."""
        with suppress(OSError):
            snapshot = Snapshot(self.folder)
            for name in [] if snapshot.manifest else snapshot.stagings:
                files = locate((self.folder / name).uri).children()[0].values()
                if all(time.time() - file.modified > IDLE_SECONDS for file in files):
                    discard(self.folder / name)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        with fails_job(Reason.OUTPUT_UNWRITABLE, "The output folder cannot be used"):
            try:
                yield
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    self._free_space()
                raise


def as_json(document: Any) -> bytes:
    """Strict JSON: a non-finite number becomes null."""
    return to_json(document, indent=2, inf_nan_mode="null") + b"\n"
