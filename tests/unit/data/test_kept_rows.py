"""A rank that restarts in its pod takes over its batches, if they are still the right ones."""

import pickle

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.ranks import Loaded, Memory, ThreadPeers, data_of, on_ranks
from xgbjob_api.spec import Data
from xgbjob_worker.data import load
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Alone
from xgbjob_worker.rank.rank import claim_scratch

ROWS = 3000
TABLE = pd.DataFrame(
    {
        "y": np.arange(ROWS) % 2 * 1.0,
        "x": np.arange(ROWS) / 7,
        "town": np.resize(["Köln", "Oslo", None], ROWS),
    }
)


class Pod:
    """The scratch disks of all ranks, and what their tracker remembers."""

    def __init__(self, folder, spec):
        self.folder, self.spec, self.memory = folder, spec, Memory()

    def load(self, world, name="left", **options):
        def work(peers):
            scratch, left = (self.folder / f"{each}-{peers.rank}" for each in (name, "left"))
            left = None if scratch == left else left
            return load(self.spec, peers, scratch, objective="binary:logistic", left=left, **options)

        return on_ranks(world, work, self.memory)

    def restart(self, world, **options):
        return self.load(world, "new", **options)


def content(shard):
    batches = {dataset: list(shard.batches(dataset)) for dataset in shard.rows}
    rows = Loaded(shard.schema, shard.files, shard.rows, shard.ranks, shard.warnings, batches, shard.digest)
    facts = (
        shard.schema.model_dump_json(),
        shard.rows,
        shard.digest,
        shard.own_rows,
        shard.warnings,
        shard.ranks,
    )
    return rows.fingerprint(), facts, shard.numbers("train").tolist(), bool(shard.as_released)


@pytest.fixture
def pod(tmp_path, write, as_if_large):
    return Pod(tmp_path, data_of(write("rows.csv", TABLE), label="y", split={"validation": 0.2}))


@pytest.mark.parametrize("world", [1, 3])
def test_the_same_shard_comes_back_without_its_input(pod, tmp_path, world):
    before = list(map(content, pod.load(world)))
    told = dict(pod.memory.values)
    (tmp_path / "rows.csv").unlink()
    pod.memory = Memory({"files": told["files"]})  # A new tracker.
    assert list(map(content, pod.restart(world))) == before
    assert pod.memory.values == told
    assert not list(tmp_path.glob("left-*"))


def test_sparse_rows_come_back_too(tmp_path, write):
    path = write("rows.libsvm", "".join(f"{n % 2} {n % 5}:{n} 9:1\n" for n in range(50)))
    pod = Pod(tmp_path, data_of(path))
    before = list(map(content, pod.load(2)))
    path.unlink()
    assert list(map(content, pod.restart(2))) == before


@pytest.mark.parametrize("world", [2, 3])
def test_of_the_shards_of_two_sizes_the_wanted_one_is_kept(pod, tmp_path, world):
    before = {size: list(map(content, pod.load(size))) for size in (2, 3)}
    (tmp_path / "rows.csv").unlink()
    assert list(map(content, pod.restart(world))) == before[world]
    assert len(list(tmp_path.glob("*-0/*"))) == 1


def flip(path):
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)


class Exploit:
    def __reduce__(self):
        return pytest.fail, ("a foreign pickle was loaded",)


def batch_in(folder):
    return min(path for path in folder.iterdir() if path.name.isdigit())


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: flip(batch_in(folder)),
        lambda folder: batch_in(folder).unlink(),
        lambda folder: batch_in(folder).write_bytes(pickle.dumps(Exploit())),
        lambda folder: flip(folder / "manifest"),
        lambda folder: folder.chmod(0o770),
    ],
    ids=["flipped bit", "missing batch", "foreign pickle", "manifest", "open folder"],
)
def test_what_fails_a_check_is_read_again(pod, tmp_path, caplog, damage):
    shards = pod.load(2)
    before = list(map(content, shards))
    damage(shards[1].spool.folder)
    assert list(map(content, pod.restart(2))) == before
    assert caplog.text.count("Passing over the rows") == 1
    assert len(list(tmp_path.glob("*-1/*"))) == 1


def test_rows_are_not_kept_if_a_peer_now_tells_of_others(pod, tmp_path, caplog):
    pod.load(2)
    stats = pod.memory.values["stats/first", 2]
    stats[1] = stats[0]
    peers = ThreadPeers(0, 2, pod.memory)
    load(pod.spec, peers, tmp_path / "new", objective="binary:logistic", left=tmp_path / "left-0")
    assert "the other ranks have read other rows" in caplog.text


def test_kept_rows_count_against_the_limit_of_scratch(pod):
    size = sum(path.stat().st_size for path in pod.load(1)[0].spool.folder.glob("[0-9]*"))
    (shard,) = pod.restart(1, scratch_limit=size)
    with pytest.raises(JobError, match="outgrew"):
        shard.spool.put(b"")


@pytest.mark.parametrize(("restarted", "rows"), [(True, ROWS), (False, 10)])
def test_rows_that_another_pod_left_on_the_disk_are_not_taken_over(tmp_path, restarted, rows):
    def rows_held(table, *, restarted):
        table.to_parquet(path := tmp_path / "rows.parquet")
        own, left = claim_scratch(tmp_path / "disk", 0, restarted=restarted)
        spec = Data(train=str(path), label="y")
        return load(spec, Alone(), own, objective="binary:logistic", left=left).rows["train"]

    rows_held(TABLE, restarted=False)
    assert rows_held(TABLE[:10], restarted=restarted) == rows
    assert len(list(tmp_path.glob("disk/*/rows-*"))) == 1
