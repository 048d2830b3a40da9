"""The job's run and its trials' runs on an MLflow server.

Nothing is remembered of them anywhere else. A run is found by the job's UID, which it has from the request
that creates it. A request that timed out may still take effect after it was repeated: such a twin stays
empty, and is deleted when it is next seen.
"""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.checkpoint.trials import Trial, TrialState
from xgbjob_worker.tracking import content

RECORDED = "xgbjob.recorded"
"""A tag with the rounds that the run has, for each fingerprint. A retry that finds other data adds one."""
_ROLE = "xgbjob.run"
_JOB = "job"
_MOST_METRICS, _MOST_PARAMS = 900, 90
"""For one request, which may hold 1000 entries in all and 100 parameters."""
_TRIAL_STATUS = {TrialState.COMPLETE: "FINISHED", TrialState.PRUNED: "KILLED", TrialState.FAILED: "FAILED"}


def paged(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Yields all that one of the client's searches finds."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


class JobRun:
    """The run as the server has it now. Each method writes only what it lacks, and tells `on_step` what."""

    def __init__(self, client: MlflowClient, job: Assignment, on_step: Callable[..., None]) -> None:
        assert job.spec.tracking
        self._client, self._job, self._on_step = client, job, on_step
        name = job.spec.tracking.mlflow.experiment
        found = client.get_experiment_by_name(name)
        self.experiment_id: str = found.experiment_id if found else client.create_experiment(name)
        self._runs = self._find()
        self._run = self._runs.get(_JOB) or self._create(_JOB, job.name, {})
        self.id: str = self._run.info.run_id
        self.artifact_uri: str = self._run.info.artifact_uri
        self.tags: dict[str, str] = dict(self._run.data.tags)
        self._recorded: dict[str, int] = json.loads(self.tags.get(RECORDED, "{}"))

    def log_params(self, params: Mapping[str, str]) -> None:
        self._log_params(self._run, params)

    def set_tags(self, tags: Mapping[str, str]) -> None:
        if new := [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value]:
            self._log(self._run, tags=new)
            self.tags |= tags

    def delete_tags(self, *keys: str) -> None:
        for key in self.tags.keys() & keys:
            self._client.delete_tag(self.id, key)
            del self.tags[key]

    def set_status(self, status: str) -> None:
        """A tracker that is stopping may have a successor, whose ending it must not undo."""
        now = self._run.info.status
        if status == now or (status == "KILLED" and now != "RUNNING"):
            return
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status)
        self._on_step(self.id, status)

    def log_history(self, fingerprint: str, history: Mapping[str, Sequence[float | None]]) -> None:
        """Logs the rounds that the run lacks. Each request also says how far it goes."""
        prefix, rounds = f"round{self._suffix(fingerprint)}", max(map(len, history.values()), default=0)
        size = max(1, _MOST_METRICS // max(1, len(history)))
        for start in range(self._recorded[fingerprint], rounds, size):
            points = [
                point
                for key, values in history.items()
                for step, value in enumerate(values[start : start + size], start + 1)
                for point in _point(self._run, f"{prefix}/{content.name(key)}", value, step)
            ]
            self._recorded[fingerprint] = min(start + size, rounds)
            self._log(self._run, metrics=points, tags=[RunTag(RECORDED, json.dumps(self._recorded))])

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        named = {content.name(key): value for key, value in metrics.items()}
        new = {key: value for key, value in named.items() if self._run.data.metrics.get(key) != value}
        if points := [point for key, value in new.items() for point in _point(self._run, key, value, step)]:
            self._log(self._run, metrics=points)

    def log_trial(self, fingerprint: str, trial: Trial, metric: str | None) -> None:
        """Makes a child run of a trial that has ended. Its end state comes last, and marks it as whole."""
        assert self._job.spec.train
        suffix = self._suffix(fingerprint)
        role = f"trial{suffix}-{trial.trial}"
        tags = {"mlflow.parentRunId": self.id, "xgbjob.state": trial.state.value}
        tags |= content.texts({"xgbjob.trial": trial.trial, "xgbjob.message": trial.error})
        run = self._runs.get(role) or self._create(role, f"{self._job.name}-{role}", tags)
        if run.info.status != "RUNNING":
            return
        self._log_params(run, content.texts(self._job.spec.train.params | trial.params))
        key = content.name(metric or "score")
        figures = {key: trial.score, "rounds": trial.rounds, "seconds": trial.seconds}
        self._log(run, metrics=[point for each in figures.items() for point in _point(run, *each, 0)])
        if score := _point(self._run, f"trial{suffix}/{key}", trial.score, trial.trial):
            self._log(self._run, metrics=score)
        self._client.set_terminated(run.info.run_id, _TRIAL_STATUS[trial.state])

    def _suffix(self, fingerprint: str) -> str:
        """Keeps the work on other data apart, since MLflow can delete no metric."""
        if fingerprint not in self._recorded:
            self._recorded[fingerprint] = 0
            self.set_tags({RECORDED: json.dumps(self._recorded)})
        place = list(self._recorded).index(fingerprint)
        return f".{place + 1}" if place else ""

    def _find(self) -> dict[str, Run]:
        """The job's runs by role. Of twins it keeps the one that has been written to."""
        twins = defaultdict(list)
        own = f"tags.`{content.UID}` = '{self._job.uid}'"
        for run in paged(self._client.search_runs, [self.experiment_id], own):
            if role := run.data.tags.get(_ROLE):
                twins[role].append(run)
        for runs in twins.values():
            runs.sort(key=lambda run: (_is_empty(run), run.info.start_time, run.info.run_id))
            for run in filter(_is_empty, runs[1:]):
                self._client.delete_run(run.info.run_id)
        return {role: runs[0] for role, runs in twins.items()}

    def _create(self, role: str, name: str, tags: Mapping[str, str]) -> Run:
        tags = {**content.identity(self._job), _ROLE: role, **tags}
        run = self._client.create_run(self.experiment_id, tags=tags, run_name=name)
        self._on_step(role)
        return run

    def _log_params(self, run: Run, params: Mapping[str, str]) -> None:
        new = (Param(key, value) for key, value in params.items() if key not in run.data.params)
        while batch := list(itertools.islice(new, _MOST_PARAMS)):
            self._log(run, params=batch)

    def _log(self, run: Run, **entries: Any) -> None:
        self._client.log_batch(run.info.run_id, **entries, synchronous=True)
        self._on_step(run.info.run_id, *(entry.to_proto() for each in entries.values() for entry in each))


def _point(run: Run, key: str, value: float | None, step: int) -> list[Metric]:
    """A finite value as a point. Its time is the run's start, so the server drops one that comes twice."""
    return (
        [Metric(key, value, run.info.start_time, step)] if value is not None and math.isfinite(value) else []
    )


def _is_empty(run: Run) -> bool:
    return not (run.data.params or run.data.metrics)
