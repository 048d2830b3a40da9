"""Which files in a folder jobs wrote. A result's report says whose it is, and lists its files."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from pydantic import Field, ValidationError

from xgbjob_api.base import Record
from xgbjob_worker.output import promoted
from xgbjob_worker.output.commit import (
    HIDDEN,
    MARKER,
    REPORT,
    REPORTS,
    Digests,
    Name,
    Snapshot,
    consistently,
    digest,
)
from xgbjob_worker.output.model_file import MODEL
from xgbjob_worker.storage.files import public
from xgbjob_worker.storage.folder import Folder, locate

SCHEMA = "schema.json"
MLFLOW = "mlflow"
"""The folder that holds the model as MLflow's servers take it."""
PARTS = "predictions"
PART = re.compile(rf"{PARTS}/part-\d{{6,}}\.parquet")
HELD_OUT = {"train": "held-out", "evaluate": "evaluate-held-out"}
"""The folder of `report.predictions`, by task. An evaluation may lie beside the model's own."""
TRIALS, BEST = "trials.parquet", "best.yaml"
REJECTED = "rejected"
SCORING = ("predict", "evaluate")
"""The tasks whose results may lie beside a model."""

_WORK = re.compile("[0-9a-f]{12}")
"""In a job's checkpoint home, the folder of one fingerprint."""


class Owner(Record):
    """The job that wrote a result."""

    name: str
    namespace: str | None = None
    uid: str
    fingerprint: str | None = None

    def is_foreign_to(self, namespace: str | None) -> bool:
        """Whether it is of another namespace. A job that `xgbjob run` ran with none is foreign to none."""
        return self.namespace not in (None, namespace)


class _Model(Record):
    sha256: str


class _Tuning(Record):
    trials: list[Any]


class _Worker(Record):
    device: str | None = None


class ReportSummary(Record):
    """The entries of a report that say whose a result is and what it consists of."""

    format_version: int
    job: Owner
    task: Literal["train", "script", "predict", "evaluate"]
    failure: dict[str, Any] | None = None
    outputs: Digests | None = None
    """All files but the report itself and `_SUCCESS`. Release 0.1.0 wrote no such list."""
    model: _Model | None = None
    input_model: _Model | None = None
    results: list[Name] = Field(default_factory=list)
    rows: dict[str, int] = Field(default_factory=dict)
    workers: list[_Worker] = Field(default_factory=list)
    versions: dict[str, str | None] = Field(default_factory=dict)
    params: dict[str, Any] = Field(default_factory=dict)
    watched: str | None = None
    best_round: int | None = None
    history: dict[str, list[float | None]] = Field(default_factory=dict)
    tuning: _Tuning | None = None

    @property
    def rounds(self) -> int:
        """How many rounds the job put into its model."""
        return self.best_round or max(map(len, self.history.values()), default=0)


@dataclass(frozen=True)
class Result:
    """What one job left in a folder."""

    report: str
    """The name of its report."""
    summary: ReportSummary
    files: dict[str, str | None]
    """Its files, report included, each with its SHA-256 where that is known."""


def own_paths(folder: str, files: Collection[str], folders: Collection[str]) -> set[str]:
    """What jobs wrote in a folder, as paths relative to it. A folder's path stands for all that it holds.

    `files` and `folders` are the names directly in `folder`. Unless they look like an output or a checkpoint
    home, nothing is read, so a walk can ask this of every folder that it lists. It covers results (such as
    `report.json`, `predictions/part-000000.parquet` and a script's files), also those of release 0.1.0 and
    those being saved, the reports of jobs that missed their gate, promoted models, and checkpoints. It leaves
    out a user's own files among them.

    Only an output's own folder gives its paths: `OUTPUT/predictions` has none, so it can be an input.
    """
    paths = {name for name in (*files, *folders) if name.startswith(HIDDEN)}
    paths |= promoted.own_paths(folder, files, folders)
    if ".jobs" in folders or ".fingerprint.json" in files:
        paths |= {name for name in (*files, *folders) if name in (".jobs", ".fingerprint.json")}
        paths |= set(filter(_WORK.fullmatch, folders))
    if any(name in REPORTS or name.startswith(HIDDEN) for name in files):
        paths |= consistently(Folder(folder or "."), _published)
    return paths


def own_files(folder: Folder) -> set[str]:
    """The files in and under a folder that jobs wrote, by their paths relative to it. See `own_paths`."""

    def under(inner: Folder, prefix: str, known: set[str]) -> set[str]:
        files, folders = locate(inner.uri).children()
        known = known | {prefix + path for path in own_paths(inner.uri, files, folders)}
        if prefix.rstrip("/") in known:
            known |= {prefix + name for name in (*files, *folders)}
        found = {prefix + name for name in files} & known
        return found.union(*(under(inner / name, f"{prefix}{name}/", known) for name in folders))

    return under(folder, "", set())


def results(snapshot: Snapshot) -> list[Result]:
    """Reads the results that a folder's reports tell of."""
    found = []
    for name, content in snapshot.reports().items():
        if summary := summarize(content):
            files = _former_files(snapshot, summary) if summary.outputs is None else summary.outputs
            found.append(Result(name, summary, {name: None, page_of(name): None, **files}))
    return found


def model_and_schema(folder: Folder) -> tuple[bytes, bytes | None] | None:
    """The model in an output folder and its schema.json, both of one job. None if there is no model."""

    def read(snapshot: Snapshot) -> tuple[bytes, bytes | None] | None:
        if (model := snapshot.get(MODEL)) is None:
            return None
        schema = snapshot.get(SCHEMA)
        summary = summarize(snapshot.reports().get(REPORT, b""))
        if summary and schema and _is_torn(snapshot, summary, model, schema):
            raise OSError(
                f"the job {summary.job.name} has not finished saving {public(folder.uri)}, "
                f"whose model and {SCHEMA} may not belong together: wait for that job, or make it again"
            )
        return model, schema

    return consistently(folder, read)


def summarize(report: bytes) -> ReportSummary | None:
    """Parses a report. None for a file that is no job's report."""
    with suppress(ValidationError):
        return ReportSummary.model_validate_json(report)
    return None


def page_of(report: str) -> str:
    """The name of a report's HTML page."""
    return report.removesuffix(".json") + ".html"


def report_beside(task: str) -> str:
    """The name of a scoring job's report in a model's folder."""
    return f"{task}-report.json"


def _is_torn(snapshot: Snapshot, summary: ReportSummary, model: bytes, schema: bytes) -> bool:
    """Whether a save is half done with no manifest in sight: a web server lists none, and a copy may lack it.

    Release 0.1.0 wrote no manifest. It replaced the report, the model and the schema in turn.
    """
    if summary.task != "train" or summary.model is None:
        return False
    if summary.outputs is not None:
        alike = (summary.outputs.get(MODEL), summary.outputs.get(SCHEMA)) == (digest(model), digest(schema))
        return not alike and snapshot.get(MARKER) is None
    if summary.model.sha256 != digest(model) or snapshot.get(MARKER) is not None:
        return False
    files = snapshot.folder.find([REPORT, SCHEMA])
    return len(files) == 2 and files[SCHEMA].modified < files[REPORT].modified


def _published(snapshot: Snapshot) -> set[str]:
    found = results(snapshot)
    paths = {name for result in found for name in result.files}
    if any(not result.summary.failure for result in found):
        paths.add(MARKER)
    return paths.union(snapshot.manifest.replaces) if snapshot.manifest else paths


def _former_files(snapshot: Snapshot, summary: ReportSummary) -> dict[str, str | None]:
    """The files of a result of release 0.1.0. Without `_SUCCESS`, the model may be an earlier job's."""
    if summary.failure:
        return {}
    if summary.task in SCORING:
        rows = summary.rows.get("test", 0) if summary.task == "predict" else 0
        return dict.fromkeys([*_former_parts(snapshot.folder, rows), *_former_model(snapshot, summary)])
    files: dict[str, str | None] = dict.fromkeys(
        summary.results if summary.task == "script" else [MODEL, SCHEMA]
    )
    if summary.model and snapshot.get(MARKER) is not None:
        files[MODEL] = summary.model.sha256
    return files


def _former_model(snapshot: Snapshot, scoring: ReportSummary) -> list[str]:
    """The model files that a scoring result of release 0.1.0 answers for.

    A job that scored into its model's folder took the place of the report that told of the model.
    """
    model = snapshot.get(MODEL) if snapshot.get(SCHEMA) else None
    return [MODEL, SCHEMA] if model and scoring.input_model == _Model(sha256=digest(model)) else []


def _former_parts(folder: Folder, rows: int) -> list[str]:
    """The parts, counted from 0, that hold the rows which the report tells of."""
    if not rows:
        return []
    import pyarrow as pa  # Only here, since the tracker must stay small.
    import pyarrow.parquet as pq

    files, parts = locate((folder / PARTS).uri).children()[0], []
    for name in map("part-{:06d}.parquet".format, count()):
        if rows <= 0 or not (file := files.get(name)):
            break
        try:
            with locate(file.location).open(file) as reader:
                footer = pq.read_metadata(reader)
        except pa.ArrowException:
            break
        if footer.num_rows > rows or not footer.schema.names[-1].startswith(
            ("prediction", "probability", "margin")
        ):
            break
        rows -= footer.num_rows
        parts.append(f"{PARTS}/{name}")
    return parts
