"""The operator's settings, which the installation decides and no job can."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Settings:
    """The options that jobs' objects depend on. `xgbjob-operator --help` describes each."""

    key: bytes = field(repr=False)
    cpu_image: str
    gpu_image: str
    federated_image: str = "xgbjob-worker:federated"
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[str, ...] = ()
    gpu_runtime_class: str | None = None
    coscheduler: str = "scheduler-plugins-scheduler"
    job_defaults: dict[str, Any] = field(default_factory=dict)
    cluster_assigns_ids: bool = False
    namespaces: tuple[str, ...] = ()
    network_policy: bool = True
    own_namespace: str | None = None
    own_labels: dict[str, str] = field(default_factory=dict)
    tracker_access: str | None = None
