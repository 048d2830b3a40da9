"""The XGBoostJob resource."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from xgbjob_api.base import Record, Section
from xgbjob_api.defaults import lay_under
from xgbjob_api.labels import inherited
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import JobStatus
from xgbjob_api.window import parse_time

GROUP = "xgbjob.dev"
VERSION = "v1alpha1"
KIND = "XGBoostJob"
PLURAL = "xgboostjobs"

JOB_LABEL = f"{GROUP}/job"
ROLE_LABEL = f"{GROUP}/role"
INDEX_LABEL = f"{GROUP}/index"
ATTEMPT_LABEL = f"{GROUP}/attempt"
PARTY_LABEL = f"{GROUP}/party"
UID_LABEL = f"{GROUP}/uid"
SCHEDULED_AT = f"{GROUP}/scheduled-at"
"""The annotation with the time that a job was scheduled for, in RFC 3339."""
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
NOT_ELASTIC_UNDER_KUEUE = (
    f"Kueue admits a pod group of one fixed size: remove minWorkers, or the label {QUEUE_LABEL}"
)

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class Metadata(Record):
    """The fields of an object's metadata that we read."""

    name: str = Field(max_length=253, pattern=rf"^{DNS_LABEL}(\.{DNS_LABEL})*$")
    namespace: str | None = None
    uid: str | None = None
    generation: int | None = None
    resource_version: str | None = None
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class XGBoostJob(Section):
    """Distributed XGBoost training, evaluation or prediction that survives the loss of any pod."""

    api_version: Literal["xgbjob.dev/v1alpha1"] = "xgbjob.dev/v1alpha1"
    kind: Literal["XGBoostJob"] = "XGBoostJob"
    metadata: Metadata
    spec: JobSpec
    status: JobStatus = Field(default_factory=JobStatus)

    @model_validator(mode="after")
    def _refuse_elastic_under_kueue(self) -> Self:
        """No rule of a CRD can read labels. A job that has started is not failed for such an edit."""
        if self.min_workers != self.spec.min_workers and not self.status.images:
            raise ValueError(NOT_ELASTIC_UNDER_KUEUE)
        return self

    @property
    def min_workers(self) -> int | None:
        """`spec.minWorkers`, where it can apply."""
        return None if QUEUE_LABEL in (self.metadata.labels or {}) else self.spec.min_workers

    def with_defaults(self) -> Self:
        """The job as it runs: with `status.defaults` under its spec."""
        if not self.status.defaults:
            return self
        return self.replace(spec=lay_under(self.spec, self.status.defaults, inherited(self.metadata.labels)))

    def with_windows(self, now: datetime) -> Self:
        """The job with `status.asOf` and `status.windows`, if it has relative filters. It then keeps those.

        `now` is for a job that no API server has created. Raises ValueError if the annotation is no time.
        """
        if self.status.as_of or not self.spec.relative_filters:
            return self
        time = self.metadata.creation_timestamp or now
        if (scheduled := (self.metadata.annotations or {}).get(SCHEDULED_AT)) is not None:
            try:
                time = parse_time(scheduled)
            except ValueError as error:
                raise ValueError(f"metadata.annotations: {SCHEDULED_AT}: {error}") from None
        time = time.replace(microsecond=0)
        windows = dict.fromkeys(rule.pinned(time).window for rule in self.spec.relative_filters)
        return self.replace(status=self.status.replace(as_of=time, windows=list(windows)))

    @property
    def pinned_spec(self) -> JobSpec:
        """The spec as workers get it: with the time of `with_windows` in its relative filters."""
        return self.spec.pinned(self.status.as_of) if self.status.as_of else self.spec

    def on_cluster(self) -> Self:
        """The job as the operator runs it: with its defaults, and without paths that no pod would keep."""
        return self.replace(spec=self.with_defaults().spec.on_cluster())
