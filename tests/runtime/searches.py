"""Runs a train job's task on ranks that are threads, with a real journal in place of the tracker."""

import contextlib
import io
import itertools
from types import SimpleNamespace

import pyarrow.parquet as pq
import yaml

from tests.runtime.communicators import on_ranks
from tests.runtime.layouts import StoredMargins
from xgbjob_api.spec import JobSpec
from xgbjob_worker import registry
from xgbjob_worker.checkpoint.archive import pack, unpack
from xgbjob_worker.checkpoint.journal import Journal
from xgbjob_worker.checkpoint.trials import TrialLog
from xgbjob_worker.protocol import Changeover
from xgbjob_worker.rank.collective import alone
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.task import RankContext
from xgbjob_worker.rank.tracker_client import Interrupted
from xgbjob_worker.rank.tracker_view import TrackerView

_folders = itertools.count()


class ThreadedTask:
    """`journal` may be that of an earlier job."""

    def __init__(self, folder, spec, world=1, journal=None):
        self.spec, self.journal = JobSpec.model_validate(spec), journal or Journal()
        self._folder, self._bins, self.files, self.tasks = folder, {}, {}, []
        self.rounds_grown = 0
        self.resize(world)

    def resize(self, world):
        """The ranks that stay load again."""
        self.tasks = [*self.tasks, *[None] * world][:world]
        for rank in range(world):
            self._load(rank)
        return self

    def replace(self, rank):
        self.tasks[rank] = None
        self._load(rank)
        return self

    def _load(self, rank):
        scratch = self._folder / f"scratch-{next(_folders)}"
        context = RankContext(Device(), 1, scratch, "search")
        self.tasks[rank] = self.tasks[rank] or registry.task_class(self.spec)(self.spec, context)
        peers = SimpleNamespace(rank=rank, world=len(self.tasks), once=lambda _, compute: compute())
        self.loaded = self.tasks[rank].load(peers)

    def run(self, rounds=None, changeover=False):
        """One generation, to the job's end, or until it is lost or changes over after so many rounds."""
        world, segments = self.loaded.ranks, self.journal.segments
        stop = None if rounds is None else self.journal.round + rounds

        def work(rank):
            group = _Group(self, rank, unpack(pack(segments))[0], stop, changeover)
            alone(self.tasks[rank].prepare, group)
            with contextlib.suppress(Interrupted):
                return self.tasks[rank].run(group)

        self.result = (on_ranks(world, work) if world > 1 else [work(0)])[0]
        for task in self.tasks:
            while segment := task.rounds_since(self.journal.round):
                self.journal.add(unpack(pack([segment]))[0][0])
        return self

    @property
    def log(self):
        return TrialLog.of(self.journal.segments)

    @property
    def trials(self):
        """As trials.parquet has them, but for their times."""
        return pq.read_table(io.BytesIO(self.files["trials.parquet"])).drop_columns("seconds").to_pylist()

    @property
    def best_spec(self):
        return yaml.safe_load(self.files["best.yaml"])["spec"]


class _Group(TrackerView):
    uses_nccl = logs_rounds = False

    def __init__(self, job, rank, segments, stop, changes_over, fit_start=0):
        super().__init__(None, lambda: True, fit_start)
        self._job, self._segments, self._stop, self._changes_over = job, segments, stop, changes_over
        self.rank, self.size, self.progress, self.margins = (
            rank,
            job.loaded.ranks,
            RankProgress(),
            StoredMargins(),
        )
        self.bins, self.share_bins = job._bins.get, job._bins.__setitem__
        self.write, self.written = job.files.__setitem__, {}
        self.communicating = contextlib.nullcontext
        self.connect_gpus = self.announce_start = self.note_sketched = lambda *_: None

    def of_fit(self, start):
        return _Group(self._job, self.rank, self._segments, None, False, start)

    def journal_so_far(self):
        return list(self._segments)

    def journal(self):
        return list(self._segments), False

    @property
    def _is_over(self):
        return self._stop is not None and self.progress.round >= self._stop

    @property
    def changeover(self):
        self._job.rounds_grown += self.rank == 0  # It is asked for once in each round.
        if self._is_over and not self._changes_over:
            raise Interrupted  # The round's trees are grown, and it is not finished.
        return Changeover.DUE if self._is_over else Changeover.NONE

    def change_over(self):
        raise Interrupted

    def checkpoint(self, segment):
        self._job.journal.add(unpack(pack([segment]))[0][0])

    def submit_model(self, model):
        self._job.model = model
