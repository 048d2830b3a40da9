"""`xgbjob validate --estimate`: works out a job's resources from a sample of its data."""

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from xgbjob.errors import ManifestError, XgbjobError
from xgbjob.local.config import link_claims, literal_variables
from xgbjob.manifest import Manifest
from xgbjob_api.claims import DEFAULT_SIZE
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.quantity import amount, size_of
from xgbjob_api.sizing import HEADROOM, Needs, Workload, figure, needs
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model.reading import is_first_of_its_line, read_model
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.trial import with_measured_trees
from xgbjob_worker.boosting.workload import Work
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone
from xgbjob_worker.storage import public


@dataclass(frozen=True)
class Estimate:
    """What each worker of a job needs, or one party of a federated job."""

    spec: JobSpec
    party: str | None
    workload: Workload
    peaks: Needs
    rows_read: int
    notes: list[str]

    @property
    def figures(self) -> dict[str, str]:
        """What to ask for, by the names in `Needs`."""
        return {name: figure(size * HEADROOM) for name, size in self.peaks if size}

    @property
    def warnings(self) -> list[str]:
        """Says where the manifest asks for less."""
        spec = self.spec
        asked = {
            "memory": ("the workers' memory", _limit(spec.template, "worker") or spec.resources.memory),
            "scratch": ("the workers' scratch", spec.resources.scratch),
            "tracker_memory": ("the tracker's memory", _limit(spec.tracker_template, "tracker")),
        }
        return [
            f"{f'party {self.party}: ' if self.party else ''}{what} is {given}, "
            f"{'less than' if size_of(given) < peak else 'with little room above'} "
            f"the estimated peak of {figure(peak)}: ask for {self.figures[name]}"
            for name, (what, given) in asked.items()
            if given and size_of(given) < (peak := getattr(self.peaks, name)) * HEADROOM
        ]

    def document(self) -> dict[str, Any]:
        """The form that `--json` prints."""
        figures, table = self.figures, self.workload.table
        return {
            **({"party": self.party} if self.party else {"workers": _fewest(self.spec)}),
            "resources": {"memory": figures["memory"], "scratch": figures["scratch"]},
            "gpuMemory": figures.get("gpu_memory"),
            "trackerMemory": figures["tracker_memory"],
            "peakBytes": self.peaks.document(),
            "rows": table.rows,
            "rowsRead": self.rows_read,
            "features": table.features,
            "notes": self.notes,
            "warnings": self.warnings,
        }

    def text(self) -> str:
        """YAML to paste into `spec`, or into a party."""
        figures, table, workers = self.figures, self.workload.table, _fewest(self.spec)
        rows = ", ".join(f"{count:,} {dataset}" for dataset, count in table.rows.items())
        whom = f"the party {self.party}" if self.party else f"each of {workers} workers"
        lines = [
            f"# Rows: about {rows}. Features: {table.features:,}. Rows read: {self.rows_read:,}.",
            f"# For {whom if self.party or workers > 1 else 'one worker'}, with {HEADROOM - 1:.0%} to spare:",
            "resources:",
            f"  memory: {figures['memory']}",
            f"  scratch: {figures['scratch']}",
        ]
        if "gpu_memory" in figures:
            lines.append(
                f"# Each GPU needs {figures['gpu_memory']}: calculated, and never measured on a GPU."
            )
        return "\n".join([*lines, f"# The tracker needs {figures['tracker_memory']} of memory."])


def estimate(manifest: Manifest, claims: Mapping[str, Path]) -> list[Estimate]:
    """One estimate for the workers, or one for each party that has pods."""
    spec = Assignment.of(manifest.job.with_windows(datetime.now(UTC)), home="").rank_spec
    if spec.script or spec.function:
        raise ManifestError(
            f"a {spec.task} reads its own data, so its memory cannot be estimated: "
            "run it, and if it runs out, its message gives a figure to try"
        )
    with (
        tempfile.TemporaryDirectory(prefix="xgbjob-") as scratch,
        _as_a_worker(manifest, claims, Path(scratch)),
    ):
        try:
            indexes = spec.internal_workers if spec.federated else [0]
            return [_of_worker(spec, index, Path(scratch)) for index in indexes]
        except JobError as error:
            raise XgbjobError(f"cannot estimate: {error.reason}: {error}") from None


@contextlib.contextmanager
def _as_a_worker(manifest: Manifest, claims: Mapping[str, Path], scratch: Path) -> Iterator[None]:
    """Gives this process the folder, the claims and the variables that `xgbjob run` gives a worker."""
    spec, before = manifest.job.spec, dict(os.environ)
    link_claims(spec.inputs, claims, scratch / "claims")
    os.environ.update(literal_variables(spec), XGBJOB_CLAIM_MOUNTS=str(scratch / "claims"))
    try:
        with contextlib.chdir(manifest.folder):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def _of_worker(job: JobSpec, index: int, scratch: Path) -> Estimate:
    spec, federated = job.of_worker(index), job.federated
    work = _work(spec)
    model, chosen = work.model, work.chosen
    plan = data.LoadPlan.make(
        spec.data,
        Alone(),
        chosen.objective if chosen else model.objective if model and spec.evaluate else "",
        model.schema if model else None,
        model.num_class if model else chosen.num_class if chosen else None,
        keep=(spec.predict.keep or []) if spec.predict else None,
        labelled=not (federated and federated.vertical) or index == federated.order[0],
        key=federated.data_of(index, job.data).id if federated else None,
    )
    sample = data.sample(plan, scratch, work.max_bin)
    workload, notes = work.on_table(sample.table, sample.schema), sample.notes
    if chosen and sample.schema and not (federated and federated.vertical):
        workload = with_measured_trees(workload, chosen, sample.schema, sample.batches)
    if spec.train and workload.rounds < spec.train.rounds:
        notes = [*notes, f"train.earlyStopping is taken to end the job by round {workload.rounds:,}"]
    notes = [*notes, *(f"the window is {rule.window}" for rule in spec.relative_filters)]
    party = federated.parties[index].name if federated else None
    if spec.train and spec.train.initial_model and not model:
        notes = [*notes, f"{public(spec.train.initial_model)} has no model yet, so no initial model counts"]
    if _fewest(spec) < spec.workers:
        notes = [*notes, "the figures are for minWorkers, on which the shards are largest"]
    peaks = needs(workload, 1 if federated else _fewest(spec))
    return Estimate(spec, party, workload, peaks, sample.rows_read, [*notes, *_on_the_claim(job, workload)])


def _fewest(spec: JobSpec) -> int:
    return spec.min_workers or spec.workers


def _on_the_claim(job: JobSpec, workload: Workload) -> list[str]:
    """Says so if the claim that the operator makes has no room for the margins."""
    checkpoint, size = job.checkpoint, job.checkpoint.size or DEFAULT_SIZE
    keeps_margins = job.train and not (job.federated or checkpoint.uri or checkpoint.claim_name)
    if not keeps_margins or size_of(size) >= workload.claim_bytes:
        return []
    return [
        f"a claim of {size} may have no room for the margins, and then a job that resumes replays all trees: "
        f"set checkpoint.size to {figure(workload.claim_bytes * HEADROOM)}"
    ]


def _work(spec: JobSpec) -> Work:
    """The job's parameters and input model, as its workers would have them."""
    threads = max(1, math.ceil(amount(spec.resources.cpu or 1)) // spec.resources.ranks)
    if applied := spec.evaluate or spec.predict:
        return Work(spec, threads, model=read_model(applied.model, f"{spec.task}.model", Alone()))
    assert spec.train
    location = None if is_first_of_its_line(spec, Alone()) else spec.train.initial_model
    model = read_model(location, "train.initialModel", Alone()) if location else None
    chosen = prepare_params(spec, model.params if model else None)
    return Work(spec, chosen.threads or threads, chosen, model)


def _limit(template: Any, container: str) -> Any:
    """The memory limit that a template gives one of our containers, if it gives a valid one."""
    with contextlib.suppress(KeyError, TypeError, ValueError, StopIteration):
        own = next(each for each in template["spec"]["containers"] if each["name"] == container)
        return size_of(limit := own["resources"]["limits"]["memory"]) and limit
    return None
