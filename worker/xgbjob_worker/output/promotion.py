"""The tracker's part in `spec.promote`: it hands the champion to the ranks, and acts on their scores.

The pointer moves after the results are staged and checked, and before they are committed. So a report never
tells of a promotion that was not made, and a tracker that is lost in between leaves a pointer value with the
verdict, which its successor takes over.
"""

import json
import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.reasons import Reason
from xgbjob_api.status import Promotion, Verdict
from xgbjob_worker.output import kept_logs, verdict
from xgbjob_worker.output.commit import MARKER, REPORT, digest
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.output.promoted import MODELS, PROMOTIONS, Pointer, PromotedModels, new_model_folder
from xgbjob_worker.output.published import HELD_OUT, SCHEMA
from xgbjob_worker.protocol import Champion, Comparison
from xgbjob_worker.storage import Folder, public
from xgbjob_worker.storage.errors import fails_job
from xgbjob_worker.storage.folder import canonical

log = logging.getLogger(__name__)

Read = Callable[[str], bytes]
"""Reads a file of a result by its name."""
Publish = Callable[[Promotion, Callable[[Read], None] | None], None]
"""Saves the results with a verdict in their report. It calls the function just before it commits them."""


class OvertakenError(Exception):
    """The pointer has moved since the ranks scored the champion, so they must score the new one."""


class _UnwritableError(Exception):
    """The model could not be stored in `to`. It is no OSError, which would cost the job its results."""


class Promoter:
    """Promotes one job's model, at most once."""

    def __init__(self, job: Assignment) -> None:
        assert job.spec.promote
        self.made: Promotion | None = None
        """The verdict, once the pointer has moved for this job."""
        self._job = job
        self._min_gain = job.spec.promote.min_gain
        self._folder = Folder(job.fill_in(job.spec.promote.to))
        self._models = PromotedModels(self._folder)
        self._lock = threading.Lock()
        self._served: tuple[int, bytes] | None = None

    def check(self) -> None:
        """Raises JobError unless a model could be promoted now."""
        to, job = self._folder, self._job
        with fails_job(Reason.OUTPUT_UNWRITABLE, "promote.to cannot be used"):
            output = job.fill_in(job.spec.output or "")
            if output and (_within(to.uri, output) or self._is_reserved(output)):
                raise OSError(f"{public(to.uri)} overlaps the output: give each a folder of its own")
            if self._is_reserved(job.folder):
                raise OSError(f"{public(to.uri)} overlaps the checkpoints: give each a folder of its own")
            if to.find([REPORT, MODEL]):
                raise OSError(
                    f"{public(to.uri)} is a job's output: name another folder, and make that model its "
                    "champion with `xgbjob promote TO --from OUTPUT`"
                )
            to.probe([MODELS, PROMOTIONS])
            self._models.refresh()

    def champion(self, generation: int) -> bytes:
        """The current model as the ranks get it, which is the same for all of one generation."""
        with self._lock:
            if self._served is None or self._served[0] < generation:  # A late request replaces nothing.
                self._served = None  # Two models need not fit in memory.
                self._served = generation, self._read_champion()
            return self._served[1]

    def release(self) -> None:
        """Frees the champion, once the ranks have scored it."""
        self._served = None

    def conclude(self, comparison: Comparison, sha256: str, publish: Publish) -> Promotion:
        """Gives the verdict, moves the pointer if it is so, and has the results saved.

        Raises OvertakenError, with nothing saved, if the challenger has beaten a champion that is no more.
        """
        promotion = self._earlier(sha256) or self._judged(comparison, sha256)
        if promotion.promoted and not self.made:
            job, number = self._job, comparison.champion.number + 1
            name = new_model_folder(number, job.name, job.uid)
            promotion = promotion.replace(model=(self._folder / name).uri)
            pointer = Pointer(
                number=number, model=name, sha256=sha256, job=job.name, uid=job.uid, promotion=promotion
            )
            try:
                publish(promotion, lambda read: self._move(pointer, read))
            except _UnwritableError as error:
                message = f"not {promotion.message}, but {error}"
                promotion = promotion.replace(verdict=Verdict.UNWRITABLE, message=message, model=None)
                publish(promotion, None)
        else:
            publish(promotion, None)
        log.info("%s", promotion.message)
        return promotion

    def leak_warnings(self, comparison: Comparison, files: list[dict[str, Any]]) -> list[str]:
        """Warns if the champion has learnt from some of the files that this job holds rows out of.

        The same files give the same split, and a split by time holds out what came later.
        """
        split, dataset = self._job.spec.data.split, comparison.metric.partition("-")[0]
        if comparison.champion_score is None or not getattr(split, dataset, 0) or not split:
            return []
        if split.time is not None or split.by is not None:
            return []
        theirs = set()
        with suppress(OSError, ValueError, KeyError, TypeError):
            report = json.loads((self._folder / comparison.champion.model).read(REPORT))
            theirs = _training_files(report["files"])
        ours = _training_files(files)
        if ours == theirs or {location for location, _ in ours}.isdisjoint(each for each, _ in theirs):
            return []
        return [
            f"The champion may have trained on some of this job's {dataset} rows, which flatters it: "
            f"hold out the latest rows with data.split.time, or name files in data.{dataset}."
        ]

    def _is_reserved(self, location: str) -> bool:
        own = (self._folder / name for name in (MODELS, PROMOTIONS))
        return canonical(location) == canonical(self._folder.uri) or any(
            _within(location, f.uri) for f in own
        )

    def _read_champion(self) -> bytes:
        champion = Champion()
        try:
            if (current := self._models.current()) is None:
                return champion.pack()
            champion = Champion(number=current.number, model=current.model, sha256=current.sha256)
            folder = self._folder / current.model
            if digest(model := folder.read(MODEL)) != current.sha256:
                raise OSError(f"{public((folder / MODEL).uri)} is not the file that was promoted")
            return champion.pack(folder.read(SCHEMA), model)
        except ConnectionError:
            raise
        except OSError as error:
            return champion.replace(problem=str(error)).pack()

    def _earlier(self, sha256: str) -> Promotion | None:
        """The verdict by which an earlier tracker of this job has promoted this model."""
        try:
            if made := [each for each in self._models.made_by(self._job.uid) if each.sha256 == sha256]:
                self.made = made[-1].promotion
                self._models.refresh()
        except ConnectionError:
            raise
        except OSError as error:  # The ranks have been told so too.
            log.warning("%s", error)
        return self.made

    def _judged(self, comparison: Comparison, sha256: str) -> Promotion:
        champion = comparison.champion
        outcome, message = verdict.judge(comparison, self._min_gain)
        if champion.sha256 == sha256 and outcome is not Verdict.INCOMPARABLE:
            score = f"{comparison.metric} is {comparison.challenger_score:.6g}"
            outcome, message = Verdict.KEPT, f"the champion stays: it is this very model, and its {score}"
        return Promotion(
            verdict=outcome,
            message=message,
            metric=comparison.metric,
            challenger_score=_finite(comparison.challenger_score),
            champion_score=_finite(comparison.champion_score),
            to=self._folder.uri,
            champion=(self._folder / champion.model).uri if champion.model else None,
        )

    def _move(self, pointer: Pointer, read: Read) -> None:
        """Copies the staged results, and moves the pointer to them. A save may call it more than once."""
        if self.made:
            return
        try:
            latest = self._models.current()
            moved = (latest.number if latest else 0) < pointer.number and self._models.add(
                pointer, model_files(read)
            )
        except ConnectionError:
            raise
        except OSError as error:
            raise _UnwritableError(error) from error
        if not moved:
            raise OvertakenError(f"{public(self._folder.uri)} has a new champion, to be compared with")
        self.made = pointer.promotion


def model_files(read: Read) -> Iterator[tuple[str, bytes]]:
    """A training's results without its logs and held-out predictions, and a report that lists just those."""
    report = json.loads(read(REPORT))
    listed = report.get("outputs") or dict.fromkeys([MODEL, SCHEMA])  # Release 0.1.0 listed none.
    outputs = {}
    for name, expected in listed.items():
        if name != kept_logs.result_name("train") and not name.startswith(f"{HELD_OUT['train']}/"):
            outputs[name] = digest(content := read(name))
            if expected not in (None, outputs[name]):
                raise OSError(f"{name} is not the file that its report lists")
            yield name, content
    yield REPORT, json.dumps(report | {"outputs": outputs}, indent=2).encode() + b"\n"
    yield MARKER, b""


def _training_files(files: list[dict[str, Any]]) -> set[tuple[str, int]]:
    return {(file["location"], file["size"]) for file in files if file["dataset"] == "train"}


def _within(location: str, folder: str) -> bool:
    return f"{canonical(location)}/".startswith(f"{canonical(folder).rstrip('/')}/")


def _finite(score: float | None) -> float | None:
    return score if score is not None and math.isfinite(score) else None
