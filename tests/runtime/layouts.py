"""Trains a job on ranks that are threads in a real communicator, with a dict in place of the tracker.

A run takes milliseconds, so that many cases can be tried. test_chaos.py does the same with processes.
"""

import math
from types import SimpleNamespace

import numpy as np

from tests.runtime.communicators import on_ranks
from xgbjob_api.spec import JobSpec
from xgbjob_worker import data
from xgbjob_worker.boosting.model.digest import trees_sha256
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.params.train_params import prepare_params
from xgbjob_worker.boosting.training.choice import booster_for
from xgbjob_worker.boosting.training.setup import TrainingSetup
from xgbjob_worker.rank.collective import alone
from xgbjob_worker.rank.device import Device
from xgbjob_worker.rank.margins import Margins
from xgbjob_worker.rank.row_runs import Runs
from xgbjob_worker.rank.task import RankContext


class StoredMargins:
    busy = False

    def __init__(self):
        self.sets = {}

    def put(self, margins, cuts, rows):
        stored = self.sets.setdefault(margins.round, {name: {} for name in rows})
        for cut in cuts:
            runs, name = Runs.decode(memoryview(cut.numbers)), cut.part.data_set
            numbers = (
                n for start, end in zip(runs.starts, runs.ends, strict=True) for n in range(start, end)
            )
            stored[name].update(zip(numbers, margins.values[name][cut.rows], strict=True))

    def wait(self):
        pass

    def newest(self, numbers, upto):
        if not (round_ := max((each for each in self.sets if each <= upto), default=0)):
            return None
        rows = self.sets[round_]
        outputs = len(next(iter(rows["train"].values())))
        values = {name: np.float32([rows[name][n] for n in own.tolist()]) for name, own in numbers.items()}
        return Margins(round_, {name: own.reshape(-1, outputs) for name, own in values.items()})


class ThreadedJob:
    def __init__(self, folder, rows, params, threads=1):
        self._folder, self._threads = folder, threads
        self.spec = JobSpec.model_validate({"data": rows, "train": {"rounds": 1000, "params": params}})
        self.initial = None
        """The location of a model to continue."""
        self._chosen = prepare_params(self.spec)
        self.journal, self.boosters, self.margins, self.bins = [], [], StoredMargins(), {}

    def resize(self, world):
        self.boosters = [self.newcomer(rank, world) for rank in range(world)]
        return self

    def newcomer(self, rank, world, left=None):
        peers = SimpleNamespace(rank=rank, world=world, once=lambda _, compute: compute())
        scratch = self._folder / f"scratch-{len(self.journal)}-{world}-{rank}"
        initial = self.initial and read_model(self.initial, "train.initialModel", peers)
        options = {"objective": self._chosen.objective, "schema": initial and initial.schema, "left": left}
        shard = data.load(self.spec.data, peers, scratch, **options)
        context = RankContext(Device(), self._threads, scratch)
        return booster_for(TrainingSetup.of(self.spec, context, shard, self._chosen, initial))

    def restart(self, room=math.inf, damage=lambda folder: None):
        """Restarts a job's lone rank in its pod."""
        self.boosters[0].save_margins(room)
        (rows,) = self._folder.glob("scratch-*/rows-*")
        damage(rows)
        self.boosters[0] = self.newcomer(0, 1, left=rows.parent)
        return self

    def grow(self, rounds, hand_over=False):
        """One generation."""
        world, journal = len(self.boosters), list(self.journal)

        def work(rank):
            booster = self.boosters[rank]
            group = SimpleNamespace(rank=rank, check=lambda: None, margins=self.margins)
            group.bins, group.share_bins = self.bins.get, self.bins.__setitem__
            group.rounds_so_far, group.note_sketched = lambda: journal, lambda bins: None
            alone(booster.prepare, group)
            booster.restore(journal, world)
            booster.start(group)
            start = len(booster.history)
            for _ in range(rounds):
                booster.boost(lambda: None)
            booster.verify()
            if hand_over:
                booster.hand_over(group)
            return booster.since(start)

        segments = on_ranks(world, work) if world > 1 else [work(0)]
        assert len({segment.digest for segment in segments}) == 1
        self.journal.append(segments[0])
        return self

    @property
    def history(self):
        return self.boosters[0].history

    @property
    def forest(self):
        return self.boosters[0].first(len(self.history))

    @property
    def trees(self):
        return trees_sha256(self.forest)
