"""`resources.memory`, `gpu` and `scratch`: says where a job ran out of one, and how much to try instead.

The figures are the ranks' own estimates. Where there are none, as from a script, a pod that was killed as it
started or a tracker of release 0.1.0, the figure is twice what the job had.
"""

from dataclasses import dataclass, replace

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle.failures import killed_for_memory
from xgbjob_api.lifecycle.observation import Replica, Role
from xgbjob_api.lifecycle.phase import PhaseReason
from xgbjob_api.lifecycle.replicas import ReplicaTable
from xgbjob_api.protocol.report import RankReport, Step
from xgbjob_api.quantity import size_of
from xgbjob_api.reasons import Reason
from xgbjob_api.sizing import HEADROOM, MIB, figure
from xgbjob_api.status import JobStatus, Phase

LEAST_RAISE = 1.5
"""Running out shows that the peak is above the limit, whatever the estimate says."""
BLIND_RAISE = 2
BLIND_MEMORY = 512 * MIB
"""The least to try without an estimate. Below it, twice the limit may not even let a process start."""

_FLAGS = {Role.WORKER: "--memory", Role.TRACKER: "--tracker-memory"}
_FIELDS = {
    "--memory": "resources.memory:",
    "--scratch": "resources.scratch:",
    "--workers": "workers:",
    "--tracker-memory": "a tracker with",
}
"""The same in a manifest, for the jobs that `xgbjob retry` does not serve."""


def advise(job: XGBoostJob, status: JobStatus, table: ReplicaTable, outcome: PhaseReason) -> PhaseReason:
    """Adds the stage and a figure to the message of a job that has run out. Leaves any other as it is."""
    if outcome.phase is not Phase.FAILED:
        return outcome
    advice = _Advice(job, status, table)
    killed = [each for each in advice.replicas if killed_for_memory(each)]
    if outcome.reason == Reason.OOM_KILLED and killed:
        return replace(outcome, message=advice.on_memory(killed))
    if outcome.reason in (Reason.SCRATCH_FULL, Reason.SCRATCH_EXCEEDED):
        more = advice.on_scratch()
    else:
        more = advice.on_gpu_memory() if outcome.reason == Reason.OUT_OF_GPU_MEMORY else None
    return replace(outcome, message=f"{(outcome.message or '').rstrip('. ')}. {more}") if more else outcome


@dataclass(frozen=True)
class _Advice:
    """What is known of a job at the moment that it fails."""

    job: XGBoostJob
    status: JobStatus
    table: ReplicaTable

    @property
    def replicas(self) -> list[Replica]:
        return [replica for replica in map(self.table.replica, self.table.wanted) if replica]

    def on_memory(self, killed: list[Replica]) -> str:
        """The whole message. It also raises a limit that the retry would be the next to go over."""
        first = min(killed, key=lambda replica: replica.reason != Reason.OOM_KILLED)
        if first.memory_limit is None:
            what = "was killed when its node ran out of memory,"
        elif first.reason == Reason.OOM_KILLED:
            what = f"went over its memory limit of {first.memory_limit}"
        else:
            what = f"was killed again and again, probably for its memory limit of {first.memory_limit},"
        sizes: dict[str, float] = {}
        for replica in [first, *self.replicas]:
            if size := self._memory_for(replica, killed=replica in killed):
                flag = _FLAGS[replica.id.role]
                sizes[flag] = max(size, sizes.get(flag, 0))
        return f"{first.id.name} {what} while {self._stage(first)}. {self._command(sizes)}"

    def on_scratch(self) -> str | None:
        if any(r.id.role is Role.TRACKER and r.reason == Reason.SCRATCH_EXCEEDED for r in self.replicas):
            return None
        spec = self.job.spec
        had = max(size_of(spec.of_worker(worker.index).resources.scratch) for worker in self.table.workers)
        estimate = max((rank.needs.scratch for rank in self.table.ranks if rank.needs), default=0)
        size = _raised(had, estimate)
        return self._command({"--scratch": size}) if size else None

    def on_gpu_memory(self) -> str | None:
        estimate = max((rank.needs.gpu_memory for rank in self.table.ranks if rank.needs), default=0)
        if not estimate:
            return None
        needed = f"Each GPU needs an estimated {figure(estimate * HEADROOM)}"
        if self.job.spec.federated:
            return f"{needed}."
        return f"{needed}, and less with more workers. {self._command({}, 2 * self.job.spec.workers)}"

    def _memory_for(self, replica: Replica, *, killed: bool) -> float:
        """The memory to try for a replica, or 0 if it has enough."""
        limit = size_of(replica.memory_limit)
        if replica.id.role is Role.TRACKER:
            estimates = [rank.needs.tracker_memory for rank in self.table.ranks if rank.needs]
        else:  # Workers have shards of about one size, but parties have rows of their own.
            ranks = self._ranks(replica) if self.job.spec.federated else self.table.ranks
            estimates = [rank.needs.memory for rank in ranks if rank.needs]
        estimate = max(estimates, default=0)
        if not killed:
            return estimate * HEADROOM if 0 < limit < estimate * HEADROOM else 0
        had = limit or sum(rank.memory_bytes or 0 for rank in self._ranks(replica))
        return max(_raised(had, estimate), 0 if estimate else BLIND_MEMORY)

    def _ranks(self, replica: Replica) -> list[RankReport]:
        own = replica.id.role, replica.id.index, replica.id.attempt
        return [rank for rank in self.table.ranks if (Role.WORKER, rank.index, rank.attempt) == own]

    def _stage(self, replica: Replica) -> str:
        """What the replica was doing. The tracker does its part of whatever the ranks do."""
        spec, is_tracker = self.job.spec, replica.id.role is Role.TRACKER
        ranks = self.table.ranks if is_tracker else self._ranks(replica)
        step = max((rank.step for rank in ranks if rank.step), key=list(Step).index, default=None)
        done = self.status.rounds_done
        if step is None:
            if not ranks and (self.table.report or not done):
                return "starting"
            step = Step.TRAINING if done else Step.LOADING
        if step is Step.RUNNING or (step is Step.TRAINING and not spec.train):
            return f"running the {spec.task}" + (f", after round {done}" if done else "")
        if step is Step.TRAINING:
            return self._training()
        if is_tracker and step is Step.SCORING and spec.train:
            return "finishing"
        if is_tracker and step in (Step.LOADING, Step.BUILDING) and self.status.checkpoint:
            return "resuming"
        return "building the matrix" if step is Step.BUILDING else step.lower()

    def _training(self) -> str:
        progress, tuning = self.status.progress, self.status.tuning
        if progress and progress.round >= progress.rounds and not (tuning and tuning.searching):
            return "finishing"
        round_ = min(progress.round + 1, progress.rounds) if progress else 1
        return f"training round {round_}{self.status.position}"

    def _command(self, sizes: dict[str, float], workers: int | None = None) -> str:
        """Says how to try again with these sizes, by their flags."""
        settings = {flag: figure(size) for flag, size in sizes.items()}
        settings |= {"--workers": str(workers)} if workers else {}
        spec = self.job.spec
        own_resources = spec.federated and any(party.resources for party in spec.federated.parties)
        if self.table.seen.local or spec.function or (own_resources and [*settings] != ["--tracker-memory"]):
            return "Try " + " and ".join(f"{_FIELDS[flag]} {value}" for flag, value in settings.items())
        flags = " ".join(f"{flag} {value}" for flag, value in settings.items())
        return f"Try: xgbjob retry {self.job.metadata.name} {flags}"


def _raised(had: float, estimate: float) -> float:
    """What to try in place of an amount that was too little."""
    return max(had * LEAST_RAISE, estimate * HEADROOM) if estimate else had * BLIND_RAISE
