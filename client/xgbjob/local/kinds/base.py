"""The interface through which a kind of job changes a local run."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from xgbjob.manifest import Manifest
from xgbjob_api.lifecycle.observation import ReplicaId
from xgbjob_api.protocol.launch import Launch
from xgbjob_api.spec import JobSpec

Reachable = Callable[[str | None, str], str | None]
"""Takes an output location and its field's name. Returns it as seen from here, or None if out of reach."""


class LocalKind:
    """The hooks that `JobConfig` calls. The defaults change nothing, which suits most jobs."""

    shows_worker_output = False
    """Whether the workers' lines belong on the terminal even without `--verbose`."""

    def __init__(self, manifest: Manifest, scratch: Path) -> None:
        self.manifest = manifest
        self.scratch = scratch

    def localize(self, spec: JobSpec, reachable: Reachable) -> JobSpec:
        """Replaces what only a cluster has in this kind's section of the spec."""
        return spec

    def launch(self, launch: Launch, replica_id: ReplicaId) -> Launch:
        """Amends the launch settings of the tracker or a worker."""
        return launch

    def environment(self, literals: Mapping[str, str]) -> dict[str, str]:
        """Returns further variables for every process, given the literal values of `spec.env`."""
        return {}

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[list[str]]:
        """Keeps files for the user in `folder` while the job runs, and yields notes that say so."""
        yield []
