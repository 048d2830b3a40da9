"""The real tracker, in this process. Only the rendezvous is a stand-in."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

import pytest

from xgbjob_api.protocol.launch import Assignment, TrackerLaunch
from xgbjob_api.protocol.report import SYNC_PATH, Directive, Failure, Report, Stage, WorkerState
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.checkpoint.archive import pack
from xgbjob_worker.checkpoint.journal import Segment
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.http import Request
from xgbjob_worker.protocol import (
    RANK_HEADER,
    TRACKER_HEADER,
    Generation,
    Handover,
    LoadResult,
    RankId,
    TaskResult,
)
from xgbjob_worker.tracker import supervisor
from xgbjob_worker.tracker.tracker import Tracker

TIMEOUT = 30
SPEC = {"workers": 2, "data": {"train": "/rows.csv", "label": "y"}, "train": {"rounds": 9}}
ROUNDS = pack([Segment.of(0, [{"train-rmse": 1.0}] * 3, [b"{}"])])


class FakeRendezvous:
    def __init__(self):
        self.arguments = {"dmlc_tracker_port": 1}
        self.may_start, self.may_stop = threading.Event(), threading.Event()
        self.stopping = threading.Event()

    def stop(self):
        self.stopping.set()
        assert self.may_stop.wait(TIMEOUT)


class DrivenTracker(Tracker):
    """A tracker that the test calls as its supervisor and its two ranks would."""

    def __init__(self, home, attempt=0, retries=None, **settings):
        spec = JobSpec.model_validate(SPEC)
        launch = TrackerLaunch(
            token_file="", assignment_file="", host="127.0.0.1", attempt=attempt, retries=retries, **settings
        )
        super().__init__(Assignment(name="job", uid="uid", spec=spec, home=str(home)), launch)
        self.rendezvous = queue.Queue()
        self.job.start()

    def start_rendezvous(self, ranks):
        self.rendezvous.put(rendezvous := FakeRendezvous())
        rendezvous.may_start.wait()  # One that is started ahead may never be wanted.
        return rendezvous

    def post(self, rank, route, body=b"", attempt=0, tracker=None, place=None, **query):
        if route in ("join", "frozen", "offer"):
            query["rank"] = str(rank if place is None else place)
        identity = RankId(index=rank, attempt=attempt, ranks_per_worker=1, rank=rank, pid=1)
        headers = {RANK_HEADER: identity.model_dump_json(), TRACKER_HEADER: tracker or self.job.tracker_id}
        return self.respond_to_rank(Request("POST", f"/v1/{route}", query, headers, body))

    def ask(self, *arguments, **options):
        while (response := self.post(*arguments, **options)).status == HTTPStatus.NO_CONTENT:
            pass
        return response

    def sync(self, *attempts, **fields):
        workers = [WorkerState(attempt=attempt, state="Running") for attempt in attempts]
        body = Directive(worker_states=workers, stall_timeout_seconds=60, **fields).model_dump_json()
        response = supervisor.sync(self.job, Request("POST", SYNC_PATH, {}, {}, body.encode()))
        return Report.model_validate_json(response.body)

    def until(self, stage):
        with self.job.lock:
            assert self.job.changed.wait_for(lambda: self.job.report().stage is stage, TIMEOUT)
            return self.job.report()

    def load_and_join(self, rank, attempt=0):
        loaded = LoadResult(fingerprint=Fingerprint.of({"rows": 1}), ranks=2)
        told = self.post(rank, "loaded", loaded.encode(), attempt).status
        assert told == HTTPStatus.OK or self.job.ending.begun  # The rendezvous starts ahead, and may end it.
        return self.ask(rank, "join", attempt=attempt, world="2")

    def start_generation(self, attempts=(0, 0), meanwhile=lambda: None):
        with ThreadPoolExecutor() as pool:
            answers = pool.map(self.load_and_join, (0, 1), attempts)
            rendezvous = self.rendezvous.get(timeout=TIMEOUT)
            meanwhile()
            rendezvous.may_start.set()
            first, second = (Generation.model_validate_json(answer.body) for answer in answers)
        assert first == second
        rendezvous.may_stop.set()
        return first, rendezvous


@pytest.fixture
def tracker(tmp_path):
    return DrivenTracker(tmp_path)


def test_a_job_gathers_until_all_ranks_have_been_admitted(tracker):
    assert tracker.post(0, "assignment").status == HTTPStatus.OK
    assert tracker.sync(0, 0).stage is Stage.GATHERING
    tracker.post(1, "assignment")
    report = tracker.sync(0, 0)
    assert (report.stage, [rank.rank for rank in report.ranks]) == (Stage.LOADING, [0, 1])


def test_a_request_for_another_tracker_is_out_of_date(tracker):
    assert tracker.post(0, "freeze", tracker="earlier", key="files").status == HTTPStatus.CONFLICT


def test_a_generation_ends_when_a_rank_leaves_and_the_next_has_a_new_rendezvous(tracker):
    first, rendezvous = tracker.start_generation()
    assert (first.number, first.ranks, first.rabit["dmlc_tracker_port"]) == (1, 2, 1)
    tracker.post(1, "handover", Handover(round=0, error="lost a peer").encode())
    assert rendezvous.stopping.wait(TIMEOUT)
    assert tracker.post(0, "model", b"late").status == HTTPStatus.CONFLICT
    assert tracker.start_generation()[0].number == 2


def test_the_tracker_answers_while_a_rendezvous_starts_and_while_it_stops(tracker):
    def probe():
        assert tracker.job.lock.acquire(timeout=TIMEOUT / 2)
        tracker.job.lock.release()

    _, rendezvous = tracker.start_generation(meanwhile=probe)
    rendezvous.may_stop.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(tracker.sync, 0, 1)
        assert rendezvous.stopping.wait(TIMEOUT)
        probe()
        rendezvous.may_stop.set()


def test_a_rendezvous_that_is_no_longer_wanted_once_it_has_started_is_stopped(tracker):
    with ThreadPoolExecutor() as pool:
        answers = pool.map(tracker.load_and_join, (0, 1))
        rendezvous = tracker.rendezvous.get(timeout=TIMEOUT)
        tracker.job.fail(Failure(reason=Reason.INVALID_DATA, message="too late"))
        rendezvous.may_start.set()
        rendezvous.may_stop.set()
        assert [answer.status for answer in answers] == [HTTPStatus.GONE] * 2
    assert rendezvous.stopping.wait(TIMEOUT)


def test_a_rendezvous_that_cannot_start_fails_the_job(tmp_path):
    class Unsupported(DrivenTracker):
        def start_rendezvous(self, ranks):
            raise JobError(Reason.UNSUPPORTED_XGBOOST, "no server")

    tracker = Unsupported(tmp_path)
    tracker.post(0, "join", world="2")  # The rendezvous is started ahead, for the first rank.
    assert tracker.until(Stage.FAILED).failure.message == "no server"
    answers = {tracker.ask(rank, "join", world="2") for rank in (0, 1)}
    assert answers == {(HTTPStatus.GONE, b"The job has failed: no server")}


def test_a_superseded_attempt_may_send_its_rounds_until_its_successor_appears(tracker):
    tracker.start_generation()
    assert [rank.rank for rank in tracker.sync(0, 1).ranks] == [0]
    assert tracker.post(1, "segment", ROUNDS).status == HTTPStatus.OK
    assert tracker.start_generation(attempts=(0, 1))[0].number == 2
    assert tracker.post(1, "segment", ROUNDS) == (HTTPStatus.GONE, b"worker-1 has been replaced")
    assert tracker.sync(0, 1).progress.round == 3


def test_a_job_is_suspended_once_the_rounds_of_all_ranks_are_written(tracker):
    tracker.start_generation()
    assert tracker.sync(0, 0, suspend=True).stage is not Stage.SUSPENDED
    handover = Handover(round=3).encode()
    assert [tracker.post(rank, "handover", handover).body for rank in (0, 1)] == [b"0", b"0"]
    assert tracker.sync(0, 0, suspend=True).stage is not Stage.SUSPENDED
    tracker.post(0, "segment", ROUNDS)
    assert [tracker.post(rank, "handover", handover).body for rank in (0, 1)] == [b"3", b"3"]
    assert tracker.until(Stage.SUSPENDED).checkpoint.round == 3


def test_a_job_is_published_once_all_ranks_have_finished(tracker, tmp_path):
    tracker.start_generation()
    tracker.post(0, "model", b"trees")
    with ThreadPoolExecutor() as pool:
        answers = set(pool.map(lambda rank: tracker.ask(rank, "finish", TaskResult().encode()), (0, 1)))
    assert answers == {(HTTPStatus.GONE, b"The job is done")}
    assert tracker.until(Stage.SUCCEEDED).model
    assert [path.read_bytes() for path in tmp_path.rglob("model.ubj")] == [b"trees"]


def test_the_first_failure_stands_also_under_the_next_tracker(tracker, tmp_path):
    first, second = (Failure(reason=Reason.INVALID_DATA, message=text) for text in ("first", "second"))
    with tracker.job.lock:
        tracker.job.fail(first)
        tracker.job.fail(second)
    assert tracker.ask(1, "fail", second.model_dump_json().encode()).body == b"The job has failed: first"
    assert tracker.sync(0, 0).failure == first
    assert DrivenTracker(tmp_path, attempt=1).sync(0, 0).failure == first


@pytest.mark.parametrize(("reason", "frozen"), [(Reason.SCRATCH_FULL, b"=a.csv"), (Reason.INVALID_DATA, b"")])
def test_a_retry_passes_over_the_failure_before_it_and_lists_bad_input_anew(
    tracker, tmp_path, reason, frozen
):
    failure = Failure(reason=reason, message="first")
    tracker.post(0, "freeze", b"a.csv", key="files")
    tracker.job.fail(failure)
    tracker.until(Stage.FAILED)
    retried = DrivenTracker(tmp_path, attempt=1, retries=1)
    assert retried.sync(0, 0).failure is None
    assert retried.post(0, "frozen", key="files").body == frozen
    retried.job.fail(failure)
    assert retried.until(Stage.FAILED).retries == 1
    assert DrivenTracker(tmp_path, attempt=2, retries=1).sync(0, 0).failure == failure


def test_each_generation_but_a_fresh_jobs_first_is_one_resumption(tracker):
    def started_with(done):
        tracker.post(0, "start", done=str(done))
        return tracker.sync(0, 0).resumed

    tracker.start_generation()
    assert started_with(0) is None
    seen = set()
    for done in (0, 3, 3):
        tracker.post(1, "handover", Handover(round=0, error="lost a peer").encode())
        tracker.start_generation()
        seen.add(resumed := started_with(done))
        assert (resumed.round, started_with(7)) == (done, resumed)
    assert len(seen) == 3


def test_a_tracker_that_is_ending_leaves_the_output_alone(tracker):
    tracker.job.ending.leave_to_successor()
    loaded = LoadResult(fingerprint=Fingerprint.of({"rows": 1}), ranks=2)
    assert tracker.post(0, "loaded", loaded.encode()).status == HTTPStatus.CONFLICT
    assert tracker.job.storage.output is None
