"""What a search has found: its entry in report.json, trials.parquet and best.yaml."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from xgbjob_api.job import GROUP, KIND, VERSION
from xgbjob_api.locations import is_plain
from xgbjob_api.spec import Data, JobSpec
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.checkpoint.trials import Trial, TrialLog
from xgbjob_worker.data import Schema
from xgbjob_worker.manifest_text import dump
from xgbjob_worker.storage import public
from xgbjob_worker.storage.inputs import alternatives
from xgbjob_worker.tuning.space import COUNTS, Space, with_params

_COLUMNS = {
    "trial": pa.int64(),
    "state": pa.string(),
    "score": pa.float64(),
    "rounds": pa.int64(),
    "rounds_run": pa.int64(),
    "seconds": pa.float64(),
    "error": pa.string(),
}
_PRIVATE = {"rungs", "reweighed"}
_LONGEST_NAME = 253


def summary(spec: JobSpec, space: Space, log: TrialLog) -> dict[str, Any]:
    """The `tuning` of report.json."""
    assert spec.tune
    return {
        "metric": log.metric,
        "higherIsBetter": log.higher_is_better,
        "sampler": spec.tune.sampler,
        "space": space.document(),
        "best": log.fit.trial,
        "ended": log.ending(spec.tune),
        "trials": [trial.model_dump(mode="json", exclude=_PRIVATE) for trial in log.counted(spec.tune)],
    }


def trials_file(space: Space, trials: Sequence[Trial], written: Mapping[str, Any]) -> bytes:
    """A row for each trial. The first has the parameters that are `written`, and null for a default."""
    columns = {
        name: pa.array([getattr(trial, name) for trial in trials], kind) for name, kind in _COLUMNS.items()
    }
    for name in space.dimensions:
        values = [trial.params.get(name, written.get(name)) for trial in trials]
        if all(value is None or type(value) in (int, float) for value in values):
            columns[f"param_{name}"] = pa.array(values, pa.int64() if name in COUNTS else pa.float64())
        else:
            columns[f"param_{name}"] = pa.array(list(map(_text, values)), pa.string())
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return bytes(sink.getvalue())


def best_manifest(job: TrainingSetup, best: Trial, threshold: float | None, *, bound: bool = False) -> bytes:
    """A job that trains the same model with no search, and that does not replace this one's results.

    If the trees are `bound` to the shards and the folds have changed those, it keeps the folds.
    """
    spec = with_params(job.spec, job.chosen, best.params)
    assert spec.train
    train, data, require = spec.train, spec.data, spec.require
    if data.folds:
        train = train.replace(rounds=best.rounds, early_stopping=None, threshold=threshold)
        if not (bound and job.shard.split.changed_shards):
            data = _without_folds(data, job.shard.schema)
        require = [bound for bound in require or () if not bound.metric.startswith("validation-")] or None
    elif best.reweighed:
        train = train.replace(rounds=best.rounds, early_stopping=None)
    elif train.early_stopping and job.chosen.watched:
        train = train.replace(early_stopping=train.early_stopping.replace(metric=job.chosen.watched))
    train = train.replace(initial_model=_published(job.initial.location if job.initial else None, spec))
    data = data.replace(**{n: _published(getattr(data, n), spec) for n in ("train", "validation", "test")})
    own_output = spec.output if "{name}" in (spec.output or "") or "{uid}" in (spec.output or "") else None
    spec = spec.replace(
        train=train,
        data=data,
        require=require,
        tune=None,
        promote=None,
        report=spec.report if data.has_validation or data.has_test else None,
        env=spec.env or None,
        upload=None,
        output=own_output,
        run_policy=spec.run_policy.replace(suspend=False),
    )
    name = job.context.job_name
    manifest = {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": KIND,
        "metadata": {"name": name[: _LONGEST_NAME - len("-best")].rstrip("-.") + "-best"},
        "spec": spec.model_dump(mode="json", exclude_defaults=True),
    }
    heading = (
        f"# Trains the model of trial {best.trial} of the job {name}, with no search.\n"
        "# Add that job's templates, scheduling, literal env values and signatures of URLs, if it had any.\n"
    )
    return (heading + dump(manifest)).encode()


def _published(location: str | None, spec: JobSpec) -> str | None:
    """A location without secrets. best.yaml lies elsewhere, so a path that is no upload is made absolute."""

    def one(given: str) -> str:
        if is_plain(given) and not (spec.upload or given.startswith("~")):
            return os.path.join(Path.cwd(), given)  # noqa: PTH118  It keeps a folder's last slash.
        return public(given)

    if location is None:
        return None
    each = list(map(one, alternatives(location)))  # In `{a,b}`, each may have a root or a password.
    return one(location) if alternatives(one(location)) == each else "{" + ",".join(each) + "}"


def _without_folds(data: Data, schema: Schema) -> Data:
    """The same training and test rows, with the same features."""
    assert data.split
    if data.split.test:
        return data.replace(split=data.split.replace(folds=None))
    column = data.split.time if data.split.by is None else data.split.by
    roles = [schema.label.column, schema.label.weight, schema.label.group] if schema.label else []
    settled = [*(data.drop or ()), *roles, *(feature.column for feature in schema.features)]
    if column is None or data.features or column in settled:
        return data.replace(split=None)
    return data.replace(split=None, drop=[*(data.drop or ()), column])


def _text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)
