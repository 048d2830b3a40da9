"""Adapts a manifest that was written for a cluster to this machine: folders, claims, CPUs and GPUs."""

import contextlib
import fcntl
import math
import os
import re
import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from xgbjob.errors import ManifestError, XgbjobError
from xgbjob.local import kinds, probe
from xgbjob.local.node import HOST, LocalNode
from xgbjob.local.windows import KeptTime
from xgbjob.manifest import Manifest
from xgbjob_api.job import DNS_LABEL
from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.locations import filled_in, is_remote, split_claim
from xgbjob_api.protocol.launch import Assignment, Launch, TrackerLaunch, WorkerLaunch
from xgbjob_api.quantity import amount
from xgbjob_api.spec import JobSpec
from xgbjob_api.spec.placeholders import UNKNOWN_PLACEHOLDER, has_unknown_placeholder
from xgbjob_worker import tracking

DEFAULT_HOME = "xgbjob-runs"


@dataclass(frozen=True)
class RunOptions:
    """What the flags of `xgbjob run` override."""

    output: str | None = None
    checkpoint_dir: str | None = None
    claims: Mapping[str, Path] = field(default_factory=dict)
    """The folder that stands for each `pvc://` claim."""
    ranks: int | None = None
    """Ranks in each worker, to try several on CPUs. Default: one for each GPU."""
    namespace: str | None = None

    def __post_init__(self) -> None:
        for flag, location in (("--output", self.output), ("--checkpoint-dir", self.checkpoint_dir)):
            if has_unknown_placeholder(location):
                raise ManifestError(f"{flag} {UNKNOWN_PLACEHOLDER}")


class JobConfig:
    """The job as it runs here, and the launch settings and environment of each of its processes."""

    def __init__(self, manifest: Manifest, options: RunOptions, node: LocalNode) -> None:
        self.folder = manifest.folder
        self.notes: list[str] = []
        """Lines for the user on what is done differently from a cluster."""
        self._options = options
        self._node = node
        self._spec = spec = manifest.job.spec
        if spec.tracking and not tracking.is_installed():
            raise ManifestError(f"spec.tracking needs MLflow's client: {tracking.INSTALL}")
        self._gpus = self._visible_gpus()
        self._variables = self._literal_variables()
        locations = [*spec.inputs, options.output, options.checkpoint_dir]
        link_claims(locations, options.claims, node.scratch / "claims")
        if spec.run_policy.suspend:
            self.notes.append("spec.runPolicy.suspend is ignored here")
        metadata = manifest.job.metadata.replace(uid=str(uuid.uuid4()), deletion_timestamp=None)
        self._metadata = metadata = metadata.replace(namespace=self._namespace(metadata.namespace))
        spec = spec.replace(
            output=self._output(), run_policy=spec.run_policy.replace(suspend=False), upload=None
        )
        filled = Assignment.of(manifest.job.replace(metadata=metadata), home="").rank_spec
        spec = self._with_promotion(spec.replace(train=filled.train))  # It may spell `to` otherwise.
        job = manifest.job.replace(metadata=metadata, spec=spec)
        self.kind = kinds.for_job(replace(manifest, job=job), node.scratch)
        self.job = job.replace(spec=self.kind.localize(spec, self._reachable))
        self.token = secrets.token_hex(32)
        self._token_file = node.scratch / "token"
        self._token_file.write_text(self.token)
        self._assignment_file = node.scratch / "assignment.json"
        self._home = self._choose_home()
        self._kept_time = self._choose_windows() if spec.relative_filters else None
        self._assignment = Assignment.of(self.job, self._home)
        self._assignment_file.write_text(self._assignment.encode(), encoding="utf-8")

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Locks the job's checkpoint folder while it runs.

        Checkpoints have one writer, which on a cluster the job's unique name sees to.
        """
        name = self.job.metadata.name
        with contextlib.ExitStack() as stack:
            try:
                if "://" not in self._home:
                    (folder := Path(self._assignment.folder)).mkdir(parents=True, exist_ok=True)
                    stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise XgbjobError(
                    f"a job named {name} is already running with its checkpoints in {self._home}: "
                    "wait for it, or give this one another name or --checkpoint-dir"
                ) from None
            except OSError:
                pass  # The tracker says what is wrong with a folder, and some file systems have no locks.
            self.notes += stack.enter_context(self.kind.running(Path.cwd() / DEFAULT_HOME / name))
            if self._kept_time and self.job.status.as_of:
                self._kept_time.write(self.job.status.as_of)
            yield

    def note_finished(self) -> None:
        """Lets the next run count its windows from its own start."""
        if self._kept_time:
            self._kept_time.forget()

    def launch(self, replica_id: ReplicaId, scratch: Path) -> Launch:
        """Returns a replica's launch settings, which on a cluster are in its pod."""
        return self.kind.launch(self._launch(replica_id, scratch), replica_id)

    def _launch(self, replica_id: ReplicaId, scratch: Path) -> Launch:
        if replica_id.role is Role.TRACKER:
            return TrackerLaunch(
                token_file=str(self._token_file),
                attempt=replica_id.attempt,
                assignment_file=str(self._assignment_file),
                host=HOST,
                port=self._node.port,
                scratch=str(scratch),
            )
        return WorkerLaunch(
            token_file=str(self._token_file),
            attempt=replica_id.attempt,
            tracker_url=f"http://{HOST}:{self._node.port}",
            index=replica_id.index,
            cpus=self._cpus(replica_id.index),
            ranks=self._options.ranks or self._spec.rank_resources.ranks,
            gpus=self._spec.of_worker(replica_id.index).rank_resources.gpu,
            scratch=str(scratch),
        )

    def environment(self, replica_id: ReplicaId) -> dict[str, str]:
        """Returns the variables that a replica gets on top of this process's."""
        variables = self._variables | {"XGBJOB_CLAIM_MOUNTS": str(self._node.scratch / "claims")}
        variables |= self.kind.environment(self._variables)
        if any(self._gpus.values()):
            own = self._gpus[replica_id.index] if replica_id.role is Role.WORKER else []
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        return variables

    def _cpus(self, index: int) -> int:
        """Returns a worker's threads: its CPU request, or else an equal part of this machine."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if cpu := self._spec.of_worker(index).resources.cpu:
            return min(math.ceil(amount(cpu)), cores)
        return max(1, cores // len(self._spec.internal_workers))

    def _visible_gpus(self) -> dict[int, list[str]]:
        """Assigns GPUs to each worker's index."""
        counts = {index: self._spec.of_worker(index).resources.gpu for index in self._spec.internal_workers}
        needed = sum(counts.values())
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = list(map(str, range(needed))) if listed is None else listed.replace(",", " ").split()
        if len(gpus) < needed:
            raise ManifestError(
                f"spec.resources.gpu: the workers need {needed} in all, and CUDA_VISIBLE_DEVICES "
                f"lists {len(gpus)}: list more, or lower spec.workers or spec.resources.gpu"
            )
        return {index: [gpus.pop(0) for _ in range(count)] for index, count in counts.items()}

    def _literal_variables(self) -> dict[str, str]:
        """Returns the values written in `spec.env`, and notes those that only a cluster has."""
        for variable in self._spec.env or []:
            if "valueFrom" in variable and (name := str(variable.get("name"))) not in os.environ:
                self.notes.append(f"spec.env takes {name} from the cluster: export it if the job needs it")
        if self._spec.env_from:
            self.notes.append("spec.envFrom is ignored here: the job sees this shell's variables")
        return literal_variables(self._spec)

    def _namespace(self, written: str | None) -> str | None:
        """Returns the job's namespace, if it has one. It becomes part of a folder's name."""
        namespace = self._options.namespace or written
        if namespace and not re.fullmatch(DNS_LABEL, namespace):
            raise ManifestError(f"{namespace!r} is no namespace: use lower-case letters, digits and -")
        return namespace or None

    def _choose_home(self) -> str:
        """Returns the folder or bucket for checkpoints."""
        if self._options.checkpoint_dir:
            return _absolute(self._options.checkpoint_dir, Path.cwd())
        checkpoint = self._spec.checkpoint
        if checkpoint.claim_name and checkpoint.claim_name in self._options.claims:
            return str(self._options.claims[checkpoint.claim_name].absolute())
        return self._reachable(checkpoint.uri, "checkpoint.uri") or str(Path.cwd() / DEFAULT_HOME)

    def _choose_windows(self) -> KeptTime | None:
        """Gives the job its windows. Returns where it keeps their time, if it is a job that can resume."""
        home = str(Path.cwd() / DEFAULT_HOME) if "://" in self._home else self._home
        kept = (
            KeptTime.of(self._spec, Path(Assignment.of(self.job, home).folder)) if self._spec.train else None
        )
        earlier = kept.read() if kept else None
        self.job = self.job.with_windows(earlier or datetime.now(UTC))
        whose = ", as in the run that did not finish" if self.job.status.as_of == earlier else ""
        self.notes += [f"the window is {window}{whose}" for window in self.job.status.windows or ()]
        return kept

    def _output(self) -> str | None:
        if self._options.output:
            return _absolute(self._options.output, Path.cwd())
        return self._reachable(self._spec.output, "output")

    def _with_promotion(self, spec: JobSpec) -> JobSpec:
        """A run whose results go elsewhere is a try, and must not replace the model that is served.

        Where a local folder stands in for `promote.to`, MLflow's registry gets no version, and so no alias.
        """
        if (promote := spec.promote) is None:
            return spec
        if self._options.output:
            self.notes.append("spec.promote.to is left alone with --output: using a local folder")
        elif to := self._reachable(promote.to, "promote.to"):
            return spec.replace(promote=promote.replace(to=to))
        local = str(Path.cwd() / DEFAULT_HOME / self._metadata.name / "promoted")
        if spec.tracking:
            unregistered = spec.tracking.mlflow.replace(register_as=None)
            spec = spec.replace(tracking=spec.tracking.replace(mlflow=unregistered))
        return spec.replace(promote=promote.replace(to=local))

    def _reachable(self, location: str | None, name: str) -> str | None:
        """Returns an output location as seen from here.

        If only the cluster can reach it, returns None and leaves a note.
        """
        if location is None:
            return None
        claim = split_claim(location)
        if claim and claim[0] in self._options.claims:
            location = str(self._options.claims[claim[0]].absolute() / claim[1].lstrip("/"))
        location = _absolute(location, self.folder)
        filled = filled_in(location, self._metadata.name, self._metadata.namespace, self._metadata.uid or "")
        if is_remote(location):
            problem = probe.why_unreachable(filled, self._variables)
        elif claim := split_claim(location):
            problem = f"no --claim {claim[0]}=DIR"
        else:
            path = Path(filled)
            nearest = next(above for above in (path, *path.parents) if os.path.lexists(above))
            problem = None if os.access(nearest, os.W_OK) else f"{nearest} is not writable"
        if problem:
            self.notes.append(f"spec.{name} cannot be reached from here ({problem}): using a local folder")
        return None if problem else location


def literal_variables(spec: JobSpec) -> dict[str, str]:
    """Returns the values written in `spec.env`."""
    written = (variable for variable in spec.env or [] if "valueFrom" not in variable)
    return {str(variable.get("name")): str(variable.get("value", "")) for variable in written}


def link_claims(locations: Iterable[str | None], claims: Mapping[str, Path], mounts: Path) -> None:
    """Links each --claim folder into `mounts`, and refuses a location on any other claim."""
    for location in locations:
        claim = split_claim(location or "")
        if claim and claim[0] not in claims:
            raise ManifestError(
                f"{location} is on a cluster's volume: pass --claim {claim[0]}=DIR, "
                "where DIR is a folder with the same files"
            )
    mounts.mkdir()
    for name, folder in claims.items():
        (mounts / name).symlink_to(folder.absolute())


def _absolute(location: str, folder: Path) -> str:
    return location if "://" in location else str(folder / Path(location).expanduser())
