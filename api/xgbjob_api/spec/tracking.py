"""`spec.tracking`: where the job is recorded, beside its own output."""

import re

from pydantic import Field

from xgbjob_api.base import Rule, Section

_SERVER = "^https?://[^/?#@ ]+(/[^?#@ ]*)?$"


class Mlflow(Section):
    """Records the job as one MLflow run. Give credentials in `env` or `envFrom`, by MLflow's variables."""

    uri: str = Field(max_length=1024)
    """The tracking server, such as `http://mlflow.mlflow:5000`. It is also the model registry."""
    experiment: str = Field("Default", min_length=1, max_length=256)
    """The experiment's name. It is created if there is none."""
    register_as: str | None = Field(None, pattern=r"^[^/:]+$", max_length=256)
    """A registered model, of which the job's becomes a version. On promotion it gets the alias `champion`."""

    rules = (
        Rule(
            "uri must be an http:// or https:// address with no password or query: put credentials in env",
            f"self.uri.matches('{_SERVER}')",
            lambda mlflow: bool(re.fullmatch(_SERVER, mlflow.uri)),
        ),
    )


class Tracking(Section):
    """Records the job's parameters, metrics, report and model. A server that fails never fails the job."""

    mlflow: Mlflow


TRACKING_RULES = (
    Rule(
        "tracking is for evaluate, and for a train job that is not federated: remove it",
        "!has(self.tracking) || has(self.evaluate) || (has(self.train) && !has(self.federated))",
        lambda spec: not spec.tracking or bool(spec.evaluate) or spec.changes_over,
    ),
    Rule(
        "only a train job has a model to register: remove tracking.mlflow.registerAs",
        "!has(self.tracking) || !has(self.tracking.mlflow.registerAs) || has(self.train)",
        lambda spec: not (spec.tracking and spec.tracking.mlflow.register_as) or bool(spec.train),
    ),
)
