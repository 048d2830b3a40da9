"""The whole of `spec`."""

import json
from datetime import datetime
from typing import Any, Self

from pydantic import Field
from pydantic.alias_generators import to_camel

from xgbjob_api.base import Rule, Section
from xgbjob_api.locations import Location, is_plain
from xgbjob_api.overlay import overlay
from xgbjob_api.spec.data import Data, Filter
from xgbjob_api.spec.federated import FEDERATED_RULES, Federated
from xgbjob_api.spec.function import Function
from xgbjob_api.spec.pods import Resources, Scheduling
from xgbjob_api.spec.policy import Checkpoint, RunPolicy
from xgbjob_api.spec.promote import Promote
from xgbjob_api.spec.report import ReportOptions
from xgbjob_api.spec.script import Script
from xgbjob_api.spec.tasks import Evaluate, Predict, Requirement, Train
from xgbjob_api.spec.tracking import TRACKING_RULES, Tracking
from xgbjob_api.spec.tune import Tune
from xgbjob_api.spec.upload import Upload
from xgbjob_api.templates import containers, is_mounted

TASKS = ("train", "evaluate", "predict", "script", "function")
POD_SHAPE = ("resources", "template", "tracker_template", "scheduling")
"""The fields that shape pods only, and so can change while a job has none."""


_HAS_VALIDATION = (
    "has(self.data.validation)"
    " || (has(self.data.split) && (self.data.split.validation > 0.0 || has(self.data.split.folds)))"
)


def _unused_by_function(name: str, section: type[Section], message: str) -> Rule:
    """A rule that a function leaves a section out, but for the defaults that the API server fills in."""
    untouched = " && ".join(
        f"!has(dyn(self.{name}).{to_camel(key)})"  # CEL's type checker does not know untyped fields.
        if field.default is None
        else f"self.{name}.{to_camel(key)} == {json.dumps(field.default)}"
        for key, field in section.model_fields.items()
    )
    return Rule(
        message,
        f"!has(self.function) || ({untouched})",
        lambda spec: not (spec.function and getattr(spec, name).model_dump(exclude_defaults=True)),
    )


class JobSpec(Section):
    """What to run, on which data, with which resources."""

    workers: int = Field(1, ge=1, le=1024)
    """Worker pods. A change takes effect from the current round."""
    min_workers: int | None = Field(None, ge=1, le=1024)
    """Makes a `train` job elastic: while there is no room for all of its workers, it trains on as few as
    this. It can be set, changed or removed at any time."""
    resources: Resources = Field(default_factory=Resources)
    image: str | None = Field(None, min_length=1)
    """The worker image. Default: the chart's, for CPUs or GPUs."""
    env: list[dict[str, Any]] | None = None
    """Environment variables for all of the job's pods, as in a container."""
    env_from: list[dict[str, Any]] | None = None
    """Secrets and ConfigMaps to take environment variables from, as in a container."""
    service_account_name: str | None = None
    """The service account of all of the job's pods."""
    template: dict[str, Any] | None = None
    """A pod template laid over the workers', merged by container and volume name."""
    tracker_template: dict[str, Any] | None = None
    """A pod template laid over the tracker's, merged by container and volume name."""
    data: Data = Field(default_factory=Data)
    train: Train | None = None
    tune: Tune | None = None
    evaluate: Evaluate | None = None
    predict: Predict | None = None
    script: Script | None = None
    function: Function | None = None
    federated: Federated | None = None
    require: list[Requirement] | None = Field(None, max_length=32)
    """A quality gate. A miss fails the job, keeps the report and publishes no model."""
    promote: Promote | None = None
    report: ReportOptions | None = None
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    output: Location | None = None
    """The folder for the results; `{name}`, `{namespace}` and `{uid}` are filled in.
    Default: beside the checkpoints."""
    overwrite: bool = False
    """Replaces another job's results or a longer model in `output`, which otherwise fail this job."""
    tracking: Tracking | None = None
    run_policy: RunPolicy = Field(default_factory=RunPolicy)
    scheduling: Scheduling | None = None
    upload: Upload | None = None

    rules = (
        Rule(
            f"set exactly one of {', '.join(TASKS[:-1])} and {TASKS[-1]}",
            f"[{', '.join(f'has(self.{task})' for task in TASKS)}].filter(given, given).size() == 1",
            lambda spec: sum(getattr(spec, task) is not None for task in TASKS) == 1,
        ),
        Rule(
            "train needs data.train: name the training rows",
            "!has(self.train) || has(self.data.train) || has(self.federated)",
            lambda spec: not spec.train or bool(spec.data.train or spec.federated),
        ),
        Rule(
            "evaluate and predict read data.test: name the rows there",
            "!(has(self.evaluate) || has(self.predict)) || has(self.data.test)",
            lambda spec: not (spec.evaluate or spec.predict) or bool(spec.data.test),
        ),
        Rule(
            "train.earlyStopping needs validation rows: "
            "set data.validation, data.split.validation or data.split.folds",
            f"!has(self.train) || !has(self.train.earlyStopping) || {_HAS_VALIDATION} || has(self.federated)",
            lambda spec: (
                not (spec.train and spec.train.early_stopping)
                or bool(spec.data.has_validation or spec.federated)
            ),
        ),
        Rule(
            "only a train job that is not federated can be tuned: remove tune",
            "!has(self.tune) || (has(self.train) && !has(self.federated))",
            lambda spec: not spec.tune or spec.changes_over,
        ),
        Rule(
            "tune needs validation rows: set data.validation, data.split.validation or data.split.folds",
            f"!has(self.tune) || {_HAS_VALIDATION}",
            lambda spec: not spec.tune or spec.data.has_validation,
        ),
        Rule(
            "report is for evaluate, and for a train job that is not federated: remove it",
            "!has(self.report) || has(self.evaluate) || (has(self.train) && !has(self.federated))",
            lambda spec: not spec.report or bool(spec.evaluate) or spec.changes_over,
        ),
        Rule(
            "only a train job that is not federated can promote its model: remove promote",
            "!has(self.promote) || (has(self.train) && !has(self.federated))",
            lambda spec: not spec.promote or spec.changes_over,
        ),
        Rule(
            "minWorkers cannot be above workers: lower it, or raise workers",
            "!has(self.minWorkers) || self.minWorkers <= self.workers",
            lambda spec: (spec.min_workers or 1) <= spec.workers,
        ),
        Rule(
            "only a train job that is not federated can change its size as it runs: remove minWorkers",
            "!has(self.minWorkers) || (has(self.train) && !has(self.federated))",
            lambda spec: spec.min_workers is None or spec.changes_over,
        ),
        Rule(
            "predict has no metrics to check: remove require",
            "!(has(self.predict) && has(self.require))",
            lambda spec: not (spec.predict and spec.require is not None),
        ),
        Rule(
            "a script reads its own data: name the files in script.channels, and remove data",
            "!has(self.script)"
            " || !(has(self.data.train) || has(self.data.validation) || has(self.data.test))",
            lambda spec: not (spec.script and (spec.data.train or spec.data.validation or spec.data.test)),
        ),
        Rule(
            "a function returns its result: remove output and require",
            "!has(self.function) || !(has(self.output) || has(self.require))",
            lambda spec: not spec.function or (spec.output is None and spec.require is None),
        ),
        _unused_by_function(
            "data", Data, "a function reads its own data: pass it the paths, and remove data"
        ),
        _unused_by_function(
            "checkpoint", Checkpoint, "a function has no checkpoints, and starts over: remove checkpoint"
        ),
        Rule(
            "a function has no tracker pod: remove trackerTemplate, or move it to template",
            "!has(self.function) || !has(self.trackerTemplate)",
            lambda spec: not spec.function or spec.tracker_template is None,
        ),
        Rule(
            "a function and a federated job take no upload: remove it",
            "!has(self.upload) || !(has(self.function) || has(self.federated))",
            lambda spec: not (spec.upload and (spec.function or spec.federated)),
        ),
        *FEDERATED_RULES,
        *TRACKING_RULES,
    )

    @property
    def task(self) -> str:
        """The name of the field that says what the job does."""
        return next(task for task in TASKS if getattr(self, task) is not None)

    @property
    def changes_over(self) -> bool:
        """Whether its workers can train on while others get ready, and all stop at one round's end."""
        return self.train is not None and self.federated is None

    @property
    def has_trials(self) -> bool:
        """Whether it tunes or cross-validates before it trains its model."""
        return self.train is not None and bool(self.tune or self.data.folds)

    @property
    def rank_resources(self) -> Resources:
        """What our own process in a worker computes with. A script's agent leaves the GPUs to the script."""
        return self.resources.replace(gpu=0) if self.script else self.resources

    @property
    def size(self) -> int:
        """The workers that the job needs, external parties included."""
        return len(self.federated.parties) if self.federated else self.workers

    @property
    def external_parties(self) -> dict[int, str]:
        """The names of the parties that no supervisor starts, by index."""
        parties = self.federated.parties if self.federated else []
        return {index: party.name for index, party in enumerate(parties) if party.external}

    @property
    def internal_workers(self) -> list[int]:
        """The indexes of the workers that are pods."""
        external = self.external_parties
        return [index for index in range(self.size) if index not in external]

    def of_worker(self, index: int) -> Self:
        """The job as one worker does it. A party has its own data, resources, account and output."""
        if self.federated is None:
            return self
        party = self.federated.parties[index]
        return self.replace(
            federated=None,
            data=self.federated.data_of(index, self.data),
            resources=party.resources or self.resources,
            service_account_name=party.service_account_name or self.service_account_name,
            output=party.output,
        )

    @property
    def relative_filters(self) -> list[Filter]:
        """The filters with `last`, those of parties included."""
        holders = (self, *(self.federated.parties if self.federated else ()))
        return [rule for holder in holders for rule in holder.data.filter or () if rule.last]

    def pinned(self, time: datetime) -> Self:
        """The job with an `asOf` in each of those, so that no process asks its own clock."""
        spec = self.replace(data=self.data.pinned(time))
        if self.federated is None:
            return spec
        parties = [party.replace(data=party.data.pinned(time)) for party in self.federated.parties]
        return spec.replace(federated=self.federated.replace(parties=parties))

    def on_cluster(self, default_tracker_template: dict[str, Any] | None = None) -> Self:
        """The job without an `output` or a `checkpoint.uri` that would be lost with the tracker's container.

        Such a path is for `xgbjob run`. On a cluster, what it would hold goes where it does by default.
        """
        tracker = containers(overlay(default_tracker_template, self.tracker_template or {}), "tracker")

        def lasting(location: str | None) -> str | None:
            return None if location and is_plain(location) and not is_mounted(location, tracker) else location

        checkpoint = self.checkpoint.replace(uri=lasting(self.checkpoint.uri))
        return self.replace(output=lasting(self.output), checkpoint=checkpoint)

    @property
    def promote_to(self) -> str:
        """Where the tracker reads the champion and promotes the model. Empty without `promote`."""
        return self.promote.to if self.promote else ""

    def worker_output(self, index: int) -> str:
        """Where a worker writes results itself, which only a party does. Otherwise it is empty."""
        return (self.federated and self.federated.parties[index].output) or ""

    @property
    def data_inputs(self) -> list[str]:
        """The inputs that are neither a model nor a party's own."""
        script = self.script.inputs if self.script else ()
        locations = (self.data.train, self.data.validation, self.data.test, *script)
        return [location for location in locations if isinstance(location, str)]

    @property
    def inputs(self) -> list[str]:
        """Every location that the workers read."""
        if self.federated:
            return [location for index in self.internal_workers for location in self.of_worker(index).inputs]
        locations = (
            *self.data_inputs,
            self.train and self.train.initial_model,
            self.evaluate and self.evaluate.model,
            self.predict and self.predict.model,
            self.function and self.function.storage,
        )
        return [location for location in locations if isinstance(location, str)]
