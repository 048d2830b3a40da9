"""How a supervisor starts a tracker or a worker: settings as `XGBJOB_*` variables, and exit codes.

A running job keeps the images that it started with, so a newer operator must start older pods too.
"""

from collections.abc import Mapping
from typing import Any, Self

from xgbjob_api.base import Record
from xgbjob_api.job import XGBoostJob
from xgbjob_api.locations import CLAIM_SCHEME, filled_in
from xgbjob_api.spec import JobSpec

TRACKER_PORT = 8470
GRACE_SECONDS = 30
"""Kubernetes' default for `terminationGracePeriodSeconds`."""

EXIT_DISMISSED = 0
"""The tracker said that the job has ended, well or badly, or that it no longer needs this worker."""
EXIT_TERMINATED = 143
"""The process obeyed SIGTERM."""


class Assignment(Record):
    """The job, as its tracker gets it. Workers ask the tracker for it."""

    name: str
    namespace: str | None = None
    uid: str
    spec: JobSpec
    home: str
    """The claim, or `checkpoint.uri` as it is written. A job stores things only in its `folder` there."""

    @classmethod
    def of(cls, job: XGBoostJob, home: str) -> "Assignment":
        """The assignment for a job. Its spec is not checked again, since it may be older than some rule."""
        meta = job.metadata
        return cls.model_construct(
            name=meta.name, namespace=meta.namespace, uid=meta.uid or "", spec=job.pinned_spec, home=home
        )

    @property
    def folder(self) -> str:
        """The folder of the jobs of this name and namespace: for checkpoints, and all else that they keep.

        It is `HOME/NAME`, or `HOME/NAME/namespaces/NAMESPACE` where other namespaces may use the same home.
        """
        named = f"{self.fill_in(self.home).rstrip('/')}/{self.name}"
        private = self.has_own_claim or "{namespace}" in self.home
        return named if private or not self.namespace else f"{named}/namespaces/{self.namespace}"

    @property
    def has_own_claim(self) -> bool:
        """Whether the home is the claim that the operator makes. Any other may be a shared file system."""
        checkpoint = self.spec.checkpoint
        return self.home.startswith(CLAIM_SCHEME) and not (checkpoint.uri or checkpoint.claim_name)

    def fill_in(self, location: str) -> str:
        """A location with `{name}`, `{namespace}` and `{uid}` replaced by this job's."""
        return filled_in(location, self.name, self.namespace, self.uid)

    @property
    def rank_spec(self) -> JobSpec:
        """The spec with `promote.to` filled in, also where `train.initialModel` repeats it."""
        spec = self.spec
        if not (spec.promote and spec.train):
            return spec
        to, initial = self.fill_in(spec.promote.to), spec.train.initial_model
        repeats = initial is not None and initial.rstrip("/") == spec.promote.to.rstrip("/")
        train = spec.train.replace(initial_model=to) if repeats else spec.train
        return spec.replace(promote=spec.promote.replace(to=to), train=train)

    def encode(self) -> str:
        """The JSON, without defaults, which an older tracker may not know, or what only shapes pods."""
        pod_fields = ["env", "env_from", "template", "tracker_template", "scheduling", "min_workers"]
        policy = {"run_policy": {"retry", "shrink_after_seconds"}}
        left_out: dict[str, Any] = {"spec": dict.fromkeys(pod_fields, True) | policy}
        if self.spec.tune:  # For best.yaml, which is published, and so gets no literal value.
            literal = {n: True for n, entry in enumerate(self.spec.env or ()) if "value" in entry}
            left_out["spec"] |= {"env": literal}
            del left_out["spec"]["env_from"]
        return self.model_dump_json(exclude_defaults=True, exclude=left_out)


def variable_name(setting: str) -> str:
    """The environment variable that carries a field of `Launch`."""
    return f"XGBJOB_{setting.upper()}"


class Launch(Record):
    """The settings that every process of ours gets from its supervisor, one variable for each."""

    token_file: str
    attempt: int = 0
    keys: str | None = None
    """In a federated job, the folder with this replica's certificate and key."""

    def environment(self) -> dict[str, str]:
        return {variable_name(name): str(value) for name, value in self if value is not None}

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        variables = {name: variable_name(name) for name in cls.model_fields}
        return cls.model_validate({n: environment[v] for n, v in variables.items() if v in environment})


class TrackerLaunch(Launch):
    """The settings of `xgbjob-tracker`."""

    assignment_file: str
    host: str
    """The address to listen on, which workers can reach: in a pod, its own."""
    port: int = TRACKER_PORT
    party_host: str | None = None
    """In a federated job, where to listen for parties. Default: `host`."""
    party_port: int | None = None
    retries: int | None = None
    """How often the job has been retried. A failure that was stored before the last retry is passed over."""
    scratch: str | None = None
    """A folder of this tracker's own, for margins. Without one it keeps none."""
    scratch_limit: int | None = None
    """How many bytes it may write there before it is evicted. 0 is no limit."""


class WorkerLaunch(Launch):
    """The settings of `xgbjob-worker`."""

    tracker_url: str
    index: int
    cpus: int = 0
    """CPUs for all of the worker's ranks together. Every rank gets at least one thread."""
    memory: int = 0
    """Its memory limit in bytes, or else all that its node can give. 0 if that is not known."""
    ranks: int = 1
    gpus: int = 0
    scratch: str
    """A folder of this worker's own."""
    grace_seconds: int | None = None
    """The time between SIGTERM and SIGKILL. Default: `GRACE_SECONDS`."""
