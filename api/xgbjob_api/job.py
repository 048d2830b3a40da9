"""The XGBoostJob resource."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from xgbjob_api.base import Record, Section
from xgbjob_api.defaults import lay_under
from xgbjob_api.labels import inherited
from xgbjob_api.spec import JobSpec
from xgbjob_api.status import JobStatus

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

    def with_defaults(self) -> Self:
        """The job as it runs: with `status.defaults` under its spec."""
        if not self.status.defaults:
            return self
        return self.replace(spec=lay_under(self.spec, self.status.defaults, inherited(self.metadata.labels)))

    def on_cluster(self) -> Self:
        """The job as the operator runs it: with its defaults, and without paths that no pod would keep."""
        return self.replace(spec=self.with_defaults().spec.on_cluster())
