"""Stored margins, between real clients and a real tracker on loopback."""

import errno
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.unit.worker.test_tracker import SPEC, TIMEOUT, DrivenTracker
from xgbjob_api.protocol.report import Stage
from xgbjob_worker.checkpoint.archive import pack
from xgbjob_worker.checkpoint.files import CheckpointFiles
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.checkpoint.margins import PART_BYTES
from xgbjob_worker.http import Server, listen
from xgbjob_worker.kinds.federated.tracker import _PartyRequest
from xgbjob_worker.protocol import Handover, HeartbeatResponse, RankId, TaskResult
from xgbjob_worker.rank import margins as client
from xgbjob_worker.rank.margins import Margins, MarginStore, cuts_of
from xgbjob_worker.rank.tracker_client import TrackerClient
from xgbjob_worker.storage import disk
from xgbjob_worker.tracker import margins as keeper
from xgbjob_worker.tracker.margin_files import DurableMargins
from xgbjob_worker.tracker.requests import MARGIN_ROUTES, RankRequest

RANKS = SPEC["workers"]
ROWS = {"train": np.arange(0, 900), "validation": np.arange(900, 1000)}
HALVES = [{name: numbers[rank::RANKS] for name, numbers in ROWS.items()} for rank in range(RANKS)]


def values_of(numbers, round_, outputs=1):
    """Margins that differ for every row, output and round."""
    return {
        name: (each[:, None] % 1_000_003 * 8 + np.arange(outputs) + round_ / 2).astype(np.float32)
        for name, each in numbers.items()
    }


class Job:
    """A tracker in its first generation, with a store for each rank."""

    def __init__(self, folder, stack, attempt=0, limit=None):
        self.home, self.scratch = folder / "home", folder / f"scratch-{attempt}"
        self.scratch.mkdir(parents=True)
        self.tracker = DrivenTracker(self.home, attempt, scratch=str(self.scratch), scratch_limit=limit)
        self.tracker.sync(0, 0)
        self.tracker.start_generation()
        self.sizes, self.before_answer = [], lambda request: None
        server = Server(listen("127.0.0.1", 0), self._respond, credentials="token")
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
        self.stores = []
        for rank in range(RANKS):
            identity = RankId(index=rank, attempt=0, ranks_per_worker=1, rank=rank, pid=1)
            connection = TrackerClient(f"http://127.0.0.1:{server.server_address[1]}", "token", identity)
            connection.instructions = HeartbeatResponse(tracker=self.tracker.job.tracker_id, world=RANKS)
            self.stores.append(MarginStore(connection, lambda: True))
            stack.callback(connection.hang_up)
            stack.callback(self.stores[-1].close)

    def _respond(self, request):
        self.before_answer(request)
        response = self.tracker.respond_to_rank(request)
        self.sizes.append((len(request.body), len(response.body)))
        return response

    def put(self, round_, layout=HALVES, outputs=1, ranks=range(RANKS)):
        rows = {name: sum(len(share[name]) for share in layout) for name in layout[0]}
        for rank in ranks:
            self.stores[rank].put(
                Margins(round_, values_of(layout[rank], round_, outputs)),
                cuts_of(layout[rank], outputs),
                rows,
            )
        for store in self.stores:
            store.wait()
            assert not store.busy

    def newest(self, upto=1000, numbers=ROWS, outputs=1):
        """The round of the margins that a rank gets, which must be the right ones."""
        if (margins := self.stores[0].newest(numbers, upto)) is None:
            return None
        np.testing.assert_equal(dict(margins.values), values_of(numbers, margins.round, outputs))
        return margins.round

    def checkpoint(self, round_, until="at_rest"):
        job = self.tracker.job
        history = [{"train-rmse": 1.0}] * (round_ - job.storage.round)
        self.tracker.post(0, "segment", pack([Segment.of(job.storage.round, history, [b"{}"])]))
        with job.lock:
            assert job.changed.wait_for(lambda: getattr(job.storage, until), TIMEOUT)

    def regroup(self):
        self.tracker.post(1, "handover", Handover(round=0, error="lost a peer").encode())
        self.tracker.start_generation()

    def durable(self, pattern="*"):
        return sorted(self.home.rglob(f"checkpoints/margins/{pattern}"))


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda folder="", **options: Job(tmp_path / folder, stack, **options)


@pytest.fixture
def job(start):
    return start()


def warnings(caplog):
    return [message for message in caplog.messages if message.startswith("Margins cannot")]


def random_layout(random, rows, ranks):
    """Gives blocks of any size to any ranks, some of which hold their rows in no order."""
    block = random.choice([1, 7, 100, 10**6])
    owners = random.integers(ranks, size=1009)
    arrange = random.choice([np.sort, random.permutation])
    return [
        {name: arrange(each[owners[each // block % 1009] == rank]) for name, each in rows.items()}
        for rank in range(ranks)
    ]


def test_any_layout_reads_what_any_other_wrote(job, monkeypatch):
    monkeypatch.setattr(client, "PART_BYTES", 1024)
    for seed in range(1, 21):
        random = np.random.default_rng(seed)
        numbers = np.arange(random.integers(1, 700)) * random.choice([1, 1, 129]) + random.choice([0, 2**40])
        held_out = random.random(len(numbers)) < random.choice([0, 0.1, 0.5])
        rows, outputs = {"train": numbers[~held_out], "validation": numbers[held_out]}, 1 + seed % 3
        job.put(seed, random_layout(random, rows, RANKS), outputs)
        for share in random_layout(random, rows, random.integers(1, 5)):
            assert job.newest(seed, share, outputs) == seed


def test_parts_are_small_and_a_rank_fetches_little_more_than_its_own(job):
    numbers = np.flatnonzero(np.random.default_rng(0).random(800_000) < 0.9)
    job.put(1, [{"train": numbers[numbers // 1000 % 2 == rank]} for rank in range(2)])
    assert max(sent for sent, _ in job.sizes) < 1.1 * PART_BYTES
    job.sizes.clear()
    own = numbers[numbers // 1000 % 5 == 0]
    assert job.newest(numbers={"train": own}) == 1
    assert sum(map(sum, job.sizes)) < 1.25 * 4 * len(own)


def test_a_set_counts_once_it_is_whole_and_only_for_rows_that_it_has(job):
    job.put(2)
    job.put(4, ranks=[0])
    assert job.newest(numbers=HALVES[0]) == 2
    job.put(4, ranks=[1])
    assert [job.newest(upto) for upto in (1, 3, 4)] == [None, 2, 4]
    assert job.newest(numbers={"train": np.array([5, 950])}) is None


def test_the_halves_of_two_generations_make_no_whole(job):
    job.checkpoint(4)
    job.put(4, ranks=[0])
    job.regroup()
    job.put(4, HALVES[::-1], ranks=[1])
    assert job.newest(numbers=HALVES[0]) is None
    job.put(4, HALVES[::-1], ranks=[0])
    assert job.newest() == 4


def test_margins_of_rounds_that_were_lost_are_forgotten(job):
    job.put(2)
    job.checkpoint(3)
    job.put(4)
    job.regroup()
    assert job.newest() == 2


def test_only_the_sets_that_can_be_of_use_are_kept(job):
    for round_ in range(1, 9):
        job.put(round_)
        if round_ == 3:
            job.checkpoint(3)
    assert {job.newest(upto) for upto in range(9)} == {None, 3, 7, 8}
    job.put(9, ranks=[0])
    assert len(list(job.scratch.iterdir())) <= 5


DAMAGE = {
    "changed": lambda path, other: path.write_bytes(path.read_bytes()[:-1] + b"\x01"),
    "cut short": lambda path, other: path.write_bytes(path.read_bytes()[:-4]),
    "emptied": lambda path, other: path.write_bytes(b""),
    "gone": lambda path, other: path.unlink(),
    "foreign": lambda path, other: shutil.copy(other, path),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_set_gives_way_to_an_older_one_or_to_none(job, start, damage):
    job.put(2)
    job.checkpoint(2)
    job.put(4)
    damage(*(next(job.scratch.glob(f"round-00000004-*/{rank}.0")) for rank in (0, 1)))
    assert job.newest() == 2
    damage(*job.durable()[:2])
    assert start(attempt=1).newest() is None


@pytest.mark.parametrize("attempt", [0, 1])
def test_a_set_is_kept_while_a_rank_reads_it(job, start, attempt):
    job.put(1)
    job.checkpoint(1)
    job = start(attempt=1) if attempt else job

    def train_on(request):
        if request.path.endswith("read_margins"):
            job.before_answer = lambda request: None
            for round_ in range(2, 6):
                job.put(round_)
                job.checkpoint(round_)

    job.before_answer = train_on
    assert [job.newest(1), job.newest(1), job.newest()] == [1, None, 5]


def test_a_new_tracker_serves_the_set_that_goes_with_the_last_checkpoint(job, start):
    for round_ in (2, 4):
        job.put(round_)
        job.put(round_ + 1)
        job.checkpoint(round_)
    assert [path.name[:14] for path in job.durable("*.index")] == ["round-00000004"]
    assert start(attempt=1).newest() == 4
    next(job.home.rglob("round-00000004.zip")).write_bytes(b"damaged")
    assert start(attempt=2).newest() is None


def test_slow_checkpoints_get_their_margins_too(job, monkeypatch):
    turns, began, save = threading.Semaphore(0), threading.Event(), CheckpointFiles.save
    monkeypatch.setattr(
        CheckpointFiles, "save", lambda *given: (began.set(), turns.acquire(), save(*given))[2]
    )
    for round_ in range(1, 6):
        job.put(round_)
        job.checkpoint(round_, until="round")
        assert began.wait(TIMEOUT)
    turns.release()
    tracked = job.tracker.job
    with tracked.lock:
        assert tracked.changed.wait_for(lambda: job.durable("round-00000001-*.index"), TIMEOUT)
    turns.release()


@pytest.mark.parametrize("outcome", ["copied", "too slow"])
def test_a_slow_copy_delays_no_checkpoint_and_a_suspension_only_a_while(job, monkeypatch, outcome):
    go_on, commit = threading.Event(), DurableMargins.commit
    monkeypatch.setattr(DurableMargins, "commit", lambda *given: go_on.wait(TIMEOUT) and commit(*given))
    job.put(2)
    job.checkpoint(2, until="caught_up")
    job.checkpoint(3, until="caught_up")
    for rank in range(RANKS):
        job.tracker.post(rank, "handover", Handover(round=3).encode())
    report = job.tracker.sync(0, 0, suspend=True)
    assert (report.checkpoint.round, report.stage is Stage.SUSPENDED) == (3, False)
    if outcome == "copied":
        go_on.set()
    else:
        monkeypatch.setattr(keeper, "COPY_SECONDS", 0)
    job.tracker.until(Stage.SUSPENDED)
    assert len(job.durable("*.index")) == (outcome == "copied")
    go_on.set()


def test_margins_are_deleted_when_the_job_succeeds(job):
    job.put(2)
    job.checkpoint(2)
    assert job.durable()
    job.tracker.post(0, "model", b"trees")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: job.tracker.ask(rank, "finish", TaskResult().encode()), range(RANKS)))
    job.tracker.until(Stage.SUCCEEDED)
    assert [*job.home.rglob("margins"), *job.scratch.iterdir()] == []


@pytest.mark.parametrize(("limit", "kept"), [(4000, {None}), (8000, {None, 3}), (12_000, {None, 2, 3})])
def test_the_tracker_stays_within_its_limit_of_ephemeral_storage(start, caplog, limit, kept):
    job = start(limit=limit)
    for round_ in (1, 2, 3):
        job.put(round_)
        assert sum(path.stat().st_size for path in job.scratch.glob("*/*")) < limit
    assert {job.newest(upto) for upto in range(4)} == kept
    assert len(warnings(caplog)) == (kept == {None})


def test_a_federated_party_can_neither_send_nor_fetch_margins():
    assert {route for route in RankRequest.ROUTES if "margins" in route} == MARGIN_ROUTES
    assert MARGIN_ROUTES.isdisjoint(_PartyRequest.ROUTES)


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_scratch_disk_costs_only_the_new_margins(job, monkeypatch, caplog):
    job.put(1)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", no_space)
        job.put(2)
        job.put(3)
    assert (job.newest(), len(warnings(caplog))) == (1, 1)
    job.put(4)
    assert job.newest() == 4


@pytest.mark.parametrize(("size", "stored"), [(6000, []), (12_000, ["round-00000002"])])
def test_margins_leave_half_of_a_volume_free(job, monkeypatch, caplog, size, stored):
    def usage(path, real=shutil.disk_usage):
        free = size - sum(each.stat().st_size for each in job.durable())
        return real(path) if path == job.scratch else SimpleNamespace(free=free)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    for round_ in (1, 2):
        job.put(round_)
        job.checkpoint(round_)
    assert [path.name[:14] for path in job.durable("*.index")] == stored
    assert (job.newest(), len(warnings(caplog))) == (2, 0 if stored else 1)


@pytest.mark.parametrize("written", ["checkpoint", "output"])
def test_margins_give_way_on_a_volume_that_is_full(job, monkeypatch, written):
    job.put(2)
    job.checkpoint(2)
    write = disk._write_new
    monkeypatch.setattr(disk, "_write_new", lambda *given: (no_space if job.durable() else write)(*given))
    if written == "output":
        answer = job.tracker.post(0, "output", b"rows", name="predictions/part-0.parquet")
        assert answer.status == HTTPStatus.OK
    job.put(3, ranks=[0])
    job.checkpoint(3)
    report = job.tracker.sync(0, 0)
    assert (report.checkpoint.round, report.checkpoint_error, report.failure) == (3, None, None)
    assert (job.durable(), job.newest()) == ([], 2)


def test_the_trackers_memory_does_not_grow_with_the_margins(start):
    """The ranks run in this process too, so the bound covers their buffers as well."""
    job, outputs = start(), 8
    numbers = {"train": np.arange(1 << 20)}
    margins, few = Margins(1, values_of(numbers, 1, outputs)), {"train": numbers["train"][::1000]}
    tracemalloc.start()
    try:
        job.stores[0].put(margins, cuts_of(numbers, outputs), {"train": 1 << 20})
        job.stores[0].wait()
        job.checkpoint(1)
        assert start(attempt=1).newest(1, few, outputs) == 1
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6 * PART_BYTES < margins.values["train"].nbytes / 5
