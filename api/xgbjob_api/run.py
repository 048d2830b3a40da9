"""The XGBoostRun resource, and the summaries that it keeps in place of every logged value.

Summaries can be added up in any grouping, so a call sends one however much it logs, and a run does not grow
with the number of its jobs.
"""

import math
from typing import Any, Literal, Self

from pydantic import Field, FiniteFloat

from xgbjob_api.base import Record, Section
from xgbjob_api.job import GROUP, Metadata

RUN_KIND = "XGBoostRun"
RUN_PLURAL = "xgboostruns"
RUN_LABEL = f"{GROUP}/run"
"""On a job: the name of the XGBoostRun, in the job's namespace, that its parameters and metrics go to."""

MOST_NAMES = 256
LONGEST_NAME = 256
LONGEST_PARAMETER = 1024
"""In bytes of JSON."""
LARGEST_VALUE = 1e100
"""Leaves room for sums of squares, since the API server refuses infinity."""


class Summary(Record):
    """All values of one metric."""

    count: int = Field(ge=1)
    """How many there are."""
    sum: FiniteFloat
    """Their sum."""
    avg: FiniteFloat
    """Their mean."""
    stddev: FiniteFloat
    """Their sample standard deviation; 0 for one value."""
    min: FiniteFloat
    """The lowest."""
    max: FiniteFloat
    """The highest."""
    last: FiniteFloat
    """The one that was recorded last."""

    @classmethod
    def of(cls, value: float) -> Self:
        return cls(count=1, sum=value, avg=value, stddev=0, min=value, max=value, last=value)

    def __add__(self, later: "Summary") -> "Summary":
        count, total = self.count + later.count, self.sum + later.sum
        spread = math.hypot(
            self.stddev * math.sqrt(self.count - 1),
            later.stddev * math.sqrt(later.count - 1),
            (self.avg - later.avg) * math.sqrt(self.count * later.count / count),
        )
        return self.replace(
            count=count,
            sum=total,
            avg=total / count,
            stddev=spread / math.sqrt(count - 1),
            min=min(self.min, later.min),
            max=max(self.max, later.max),
            last=later.last,
        )


class Logbook(Record):
    """What has been logged."""

    parameters: dict[str, Any] = Field(default_factory=dict, max_length=MOST_NAMES)
    """The latest value of each parameter."""
    metrics: dict[str, Summary] = Field(default_factory=dict, max_length=MOST_NAMES)
    """A summary of each metric."""

    def add(self, later: "Logbook") -> Self:
        """This logbook, with a later one's parameters and metrics added."""
        metrics = dict(self.metrics)
        for name, summary in later.metrics.items():
            metrics[name] = metrics[name] + summary if name in metrics else summary
        return self.replace(parameters=self.parameters | later.parameters, metrics=metrics)


class RunStatus(Logbook):
    """What the run has recorded. The operator and clients add to it, under an optimistic lock."""

    jobs: int = 0
    """Jobs that have finished in the run."""
    counted: list[str] = Field(default_factory=list)
    """The UIDs of the latest of them, until their own status shows that they are not to be counted again."""


class RunSpec(Section):
    """Which run this is."""

    experiment: str = Field(min_length=1, max_length=256)
    """The experiment, whose runs are compared with each other."""
    name: str = Field(min_length=1, max_length=256)
    """The run's name in the experiment."""


class XGBoostRun(Record):
    """The parameters and metrics of one run of an experiment. It outlives the jobs that add to it."""

    api_version: Literal["xgbjob.dev/v1alpha1"] = "xgbjob.dev/v1alpha1"
    kind: Literal["XGBoostRun"] = "XGBoostRun"
    metadata: Metadata
    spec: RunSpec
    status: RunStatus = Field(default_factory=RunStatus)
