"""Loads data on several ranks, as threads, through peers that remember like the tracker does."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from xgbjob_api.spec.data import Data
from xgbjob_worker.data import Batch, load
from xgbjob_worker.errors import JobError


class AbandonedError(Exception):
    """Another rank has failed, so this one waits no longer."""


@dataclass
class Memory:
    """What the ranks have exchanged, as the tracker would keep it."""

    values: dict = field(default_factory=dict)
    changed: threading.Condition = field(default_factory=threading.Condition)
    failed: bool = False


@dataclass
class ThreadPeers:
    """The `Peers` of one rank that is a thread."""

    rank: int
    world: int
    memory: Memory

    def once(self, key, compute):
        with self.memory.changed:
            if key not in self.memory.values:
                self.memory.values[key] = compute()
            return self.memory.values[key]

    def gather(self, key, mine):
        with self.memory.changed:
            answers = self.memory.values.setdefault((key, self.world), {})
            assert answers.setdefault(self.rank, mine) == mine, f"{key} differs the second time"
            self.memory.changed.notify_all()
            self.memory.changed.wait_for(lambda: len(answers) == self.world or self.memory.failed)
            if len(answers) < self.world:
                raise AbandonedError
            return [answers[rank] for rank in range(self.world)]


def on_ranks(world, work, memory=None):
    """`work(peers)` of every rank. Raises the error of the first that fails by itself.

    One rank runs at a time, until it waits for the others, since threads that fight for the GIL cost CPU.
    """
    memory = memory or Memory()

    def run(rank):
        try:
            with memory.changed:
                return work(ThreadPeers(rank, world, memory))
        except AbandonedError:
            return None
        except BaseException:
            with memory.changed:
                memory.failed = True
                memory.changed.notify_all()
            raise

    with ThreadPoolExecutor(world) as pool:
        return list(pool.map(run, range(world)))


def data_of(train=None, **fields):
    fields = {name: str(value) if isinstance(value, Path) else value for name, value in fields.items()}
    return Data.model_validate({"train": train and str(train), **fields})


@dataclass
class Loaded:
    """One rank's shard, in memory."""

    schema: object
    files: list
    rows: dict
    ranks: int
    warnings: list
    batches: dict
    digest: dict

    def whole(self, dataset="train"):
        return Batch.joined(self.batches[dataset]) if self.batches[dataset] else None

    def column(self, name, dataset="train"):
        """A feature's values, with categories as they are written and None for missing."""
        if not self.batches[dataset]:
            return []
        index = [feature.column for feature in self.schema.features].index(name)
        categories = self.schema.features[index].categories
        values = self.whole(dataset).features[:, index].tolist()
        return [None if np.isnan(v) else categories[int(v)] if categories else v for v in values]

    def fingerprint(self):
        def content(values):
            if hasattr(values, "indptr"):
                return values.shape, values.indptr.tolist(), values.indices.tolist(), values.data.tobytes()
            return None if values is None else values.tobytes()

        return self.schema, {
            dataset: [
                [content(v) for v in (b.features, b.label, b.label_upper, b.weight, b.qid)] for b in batches
            ]
            for dataset, batches in self.batches.items()
        }


def load_rank(spec, peers, objective="reg:squarederror", **options):
    with tempfile.TemporaryDirectory() as scratch:
        try:
            shard = load(spec, peers, Path(scratch), objective=objective, **options)
            batches = {dataset: list(shard.batches(dataset)) for dataset in shard.rows}
            assert shard.own_rows == {dataset: sum(map(len, own)) for dataset, own in batches.items()}
            shard.close()
        finally:
            assert not list(Path(scratch).iterdir()), "scratch is left untidy"
    return Loaded(shard.schema, shard.files, shard.rows, shard.ranks, shard.warnings, batches, shard.digest)


def load_all(world, train=None, *, objective="reg:squarederror", schema=None, num_class=None, **fields):
    spec = data_of(train, **fields)
    return on_ranks(
        world, lambda peers: load_rank(spec, peers, objective, schema=schema, num_class=num_class)
    )


def load_one(train=None, **fields):
    return load_all(1, train, **fields)[0]


def refusal(train=None, world=1, **fields):
    """The reason and the message with which loading fails."""
    with pytest.raises(JobError) as caught:
        load_all(world, train, **fields)
    return f"{caught.value.reason}: {caught.value}"
