"""When the real tracker lets a generation train on, and when it has it stop. The test sets its clock."""

from http import HTTPStatus
from types import SimpleNamespace

import pytest

from tests.unit.worker.test_tracker import ROUNDS, TIMEOUT, DrivenTracker
from xgbjob_api.ledger import Floor, Loss
from xgbjob_api.protocol.report import Failure, LeavingWorker, Stage, Step, WorkerId
from xgbjob_api.sizing import Needs
from xgbjob_worker.fingerprint import Fingerprint
from xgbjob_worker.protocol import (
    Changeover,
    Generation,
    Handover,
    HeartbeatRequest,
    HeartbeatResponse,
    LoadResult,
    NextStep,
    Place,
    Preload,
    RankId,
)
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.rank.process_group import ProcessGroup
from xgbjob_worker.tracker import requests

NONE, EXPECTED, DUE, ENDED = *Changeover, "ended"
OLD = LeavingWorker(index=1, attempt=0)


def preload(rank, world, loaded=True):
    return Preload(place=Place(rank=rank, world=world), loaded=loaded)


class Training(DrivenTracker):
    """A tracker whose two ranks are in their first generation."""

    def __init__(self, home, activity="boosting"):
        super().__init__(home)
        self.start_generation()
        self.first = self.job.generations.current
        self.beat(0, activity=activity)

    def beat(self, rank, **fields):
        state = self.first.ranks[rank]
        known = self.job.instructions(state)
        with self.job.lock:
            state.record(HeartbeatRequest(instructions=known, **{"activity": "boosting"} | fields), 0)
            self.job.advance()

    def wait(self, seconds, silent=()):
        with self.job.lock:
            self.job.clock.now += seconds
            for number, rank in enumerate(self.first.ranks):
                rank.heard_at = rank.heard_at if number in silent else self.job.clock.now
            self.job.tick()
        return self.state

    @property
    def state(self):
        """What the ranks of the first generation are told."""
        told = {(each.changeover, each.ended) for each in map(self.job.instructions, self.first.ranks)}
        [(changeover, ended)] = told
        return ENDED if ended else changeover

    def evict(self, seconds=30, **fields):
        assert self.post(1, "notice", seconds=str(seconds)).status == HTTPStatus.OK
        return self.sync(0, 1, **{"leaving": [OLD]} | fields)

    def stand_by(self, rank, attempt, world=2, place=None):
        loaded = LoadResult(fingerprint=Fingerprint.of({"rows": 1}), ranks=world)
        self.post(rank, "loaded", loaded.encode(), attempt)
        assert (
            self.post(rank, "join", attempt=attempt, place=place, world=str(world)).status
            == HTTPStatus.NO_CONTENT
        )


@pytest.fixture
def tracker(tmp_path, monkeypatch):
    tracker = Training(tmp_path)
    monkeypatch.setattr(requests.RankRequest._wait, "__defaults__", (0,))
    yield tracker
    while not tracker.rendezvous.empty():
        spare = tracker.rendezvous.get()
        spare.may_start.set()
        spare.may_stop.set()


def test_ranks_change_over_once_the_standby_is_ready_and_all_have_stopped(tracker):
    loss = Loss(replica="worker-1", attempt=0, reason="Evicted", message="", time="2030-01-01T00:00:00Z")
    report = tracker.evict(losses=[loss])
    old = WorkerId(index=1, attempt=0)
    assert (report.stage, report.terminating, report.training[1]) == (Stage.GATHERING, [old], old)
    spare = tracker.rendezvous.get(timeout=TIMEOUT)
    spare.may_start.set()

    tracker.post(1, "assignment", attempt=1)
    report = tracker.sync(0, 1, leaving=[OLD], losses=[loss])
    assert (report.stage, [rank.attempt for rank in report.ranks]) == (Stage.LOADING, [0, 1])
    assert (tracker.state, tracker.job.stored.timeline.recoveries) == (EXPECTED, [])
    assert not tracker.job.instructions(tracker.first.ranks[1]).leave

    tracker.stand_by(1, attempt=1)
    assert tracker.state is DUE
    assert tracker.post(1, "stopped").status == HTTPStatus.NO_CONTENT
    assert (tracker.state, tracker.post(0, "segment", ROUNDS).status) == (DUE, HTTPStatus.OK)
    assert (tracker.post(0, "stopped").status, tracker.state) == (HTTPStatus.OK, ENDED)
    assert tracker.job.instructions(tracker.first.ranks[1]).leave
    [recovery] = tracker.job.stored.timeline.recoveries
    assert (recovery.round, recovery.losses) == (3, [loss])

    assert tracker.ask(0, "join", world="2").status == HTTPStatus.OK
    assert tracker.job.generations.current.rendezvous is spare
    assert tracker.post(1, "segment", ROUNDS).status == HTTPStatus.GONE


def test_a_standby_that_outruns_the_directive_displaces_only_a_rank_that_has_had_notice(tracker):
    tracker.post(1, "notice", seconds="30")
    tracker.post(1, "assignment", attempt=1)
    assert tracker.state is EXPECTED
    tracker.post(0, "assignment", attempt=1)
    assert tracker.state == ENDED


@pytest.mark.parametrize(
    ("own", "told", "round_seconds", "due_at", "cut_off_at"),
    [(30, None, 0, 23, 28), (30, 20, 0, 13, 18), (30, None, 4, 15, 28), (30, 0, 0, 0, 5), (3, None, 0, 0, 5)],
)
def test_the_ranks_stop_in_time_if_no_standby_is_ready(tracker, own, told, round_seconds, due_at, cut_off_at):
    tracker.beat(0, round_seconds=round_seconds)
    tracker.evict(own, leaving=[OLD.replace(seconds=told)])
    states = [tracker.wait(0.5), *(tracker.wait(1) for _ in range(30))]
    assert (states.index(DUE), states.index(ENDED)) == (due_at, cut_off_at)


def test_a_rank_that_nobody_replaces_does_not_linger(tracker):
    tracker.post(1, "notice", seconds="30")
    assert (tracker.wait(4), tracker.wait(2)) == (EXPECTED, DUE)


def test_a_leaver_that_falls_silent_ends_the_generation_and_is_no_longer_spared(tracker):
    tracker.evict()
    assert (tracker.wait(3, silent=[1]), tracker.wait(2, silent=[1])) == (EXPECTED, ENDED)
    report = tracker.job.report()
    assert (report.training, report.terminating, report.unhealthy_workers) == ([], [], [])


@pytest.mark.parametrize(
    "event",
    [
        lambda tracker: tracker.sync(0, 1),
        lambda tracker: tracker.sync(1, 1, leaving=[OLD]),
        lambda tracker: tracker.post(0, "handover", Handover(round=0, error="lost a peer").encode()),
    ],
    ids=["the leaver is killed", "a survivor is lost", "a rank drops out"],
)
def test_an_ordinary_loss_meanwhile_ends_the_generation_at_once(tracker, event):
    tracker.evict()
    event(tracker)
    assert tracker.state == ENDED


def test_the_leaver_outlasts_a_standby_that_fails(tracker):
    tracker.evict()
    tracker.post(1, "assignment", attempt=1)
    standby = tracker.job.membership.find(RankId(index=1, attempt=1, ranks_per_worker=1, rank=1, pid=1))
    standby.heard_at = -100
    assert tracker.wait(1) is EXPECTED
    assert [worker.attempt for worker in tracker.job.report().unhealthy_workers] == [1]
    tracker.sync(0, 2, leaving=[OLD])
    tracker.stand_by(1, attempt=2)
    assert (tracker.state, tracker.post(1, "segment", ROUNDS).status) == (DUE, HTTPStatus.OK)


def test_when_all_workers_are_evicted_the_changeover_waits_for_all_standbys(tracker):
    tracker.sync(1, 1, leaving=[OLD.replace(index=0), OLD])
    tracker.stand_by(0, attempt=1)
    tracker.beat(0, round=7)
    assert (tracker.state, tracker.job.report().progress.round) == (EXPECTED, 7)
    tracker.stand_by(1, attempt=1)
    assert tracker.state is DUE


def test_a_generation_that_has_not_begun_to_train_ends_at_once(tmp_path):
    tracker = Training(tmp_path, activity="building")
    tracker.sync(0, 1, leaving=[OLD])
    assert tracker.state == ENDED


def test_scaling_up_waits_for_the_newcomer_and_for_every_survivor_s_new_shard(tracker):
    tracker.sync(0, 0, 0)
    tracker.stand_by(2, attempt=0, world=3)
    tracker.beat(0, preload=preload(0, 3))
    tracker.beat(1, preload=preload(1, 4))
    assert tracker.wait(50) is EXPECTED
    tracker.beat(1, preload=preload(1, 3))
    assert tracker.state is DUE


@pytest.mark.parametrize("loaded", [True, False])
def test_a_surplus_worker_trains_on_until_the_survivor_has_loaded_or_cannot(tracker, loaded):
    tracker.sync(0, leaving=[OLD])
    assert tracker.state is EXPECTED
    tracker.beat(0, preload=preload(0, 1, loaded))
    assert tracker.state is DUE


def test_a_long_round_is_not_cut_off_for_a_survivor_that_cannot_preload(tracker):
    tracker.sync(0, leaving=[OLD])
    tracker.beat(0, preload=preload(0, 1, False))
    assert tracker.wait(30) is DUE


def test_a_rank_that_joins_ahead_of_its_heartbeat_does_not_stop_for_the_last_changeover():
    client = SimpleNamespace(identity=SimpleNamespace(rank=0), meets_peers=True)
    group = ProcessGroup(client, RankProgress(), Generation(number=2, ranks=1, rabit={}), 0, bool, print)
    client.instructions = HeartbeatResponse(ended=0, changeover=DUE)
    assert group.changeover is NONE
    client.instructions = HeartbeatResponse(ended=1, changeover=DUE)
    assert group.changeover is DUE


def test_scaling_back_calls_the_changeover_off(tracker):
    tracker.sync(0, 0, 0)
    assert (tracker.sync(0, 0).stage, tracker.state) == (Stage.WORKING, NONE)


def test_a_suspension_stops_the_ranks_at_a_round_s_end_if_that_comes_soon(tracker):
    tracker.sync(0, 0, suspend=True)
    assert (tracker.state, tracker.wait(4), tracker.wait(2)) == (DUE, DUE, ENDED)


def test_a_suspension_does_not_wait_for_the_final_scoring(tracker):
    tracker.beat(0, activity="scoring")
    tracker.sync(0, 0, suspend=True)
    assert tracker.state == ENDED


def test_a_survivor_moves_up_to_the_place_of_a_worker_that_has_no_room(tracker):
    tracker.post(0, "notice", seconds="30")
    report = tracker.sync(1, 0, active=[1], leaving=[LeavingWorker(index=0, attempt=0, seconds=30)])
    assert (report.active_workers, [(rank.rank, rank.index) for rank in report.ranks]) == (2, [(0, 1)])
    assert [tracker.job.instructions(rank).place for rank in tracker.first.ranks] == [
        None,
        Place(rank=0, world=1),
    ]
    assert tracker.state is EXPECTED
    tracker.beat(1, preload=preload(0, 1))
    assert tracker.state is DUE


def test_a_shard_of_the_same_size_but_of_another_place_will_not_do(tracker):
    tracker.sync(1, 0, 0, active=[1, 2], leaving=[LeavingWorker(index=0, attempt=0)])
    tracker.stand_by(2, attempt=0, place=1)
    assert tracker.state is EXPECTED
    tracker.beat(1, preload=preload(0, 2))
    assert tracker.state is DUE


def test_a_spare_changes_nothing_and_is_not_missed(tracker):
    assert tracker.sync(0, 0, 0, active=[0, 1]).stage is Stage.WORKING
    tracker.beat(0, round=1, cpu_seconds=1)
    assert (tracker.wait(61), tracker.job.report().unhealthy_workers) == (NONE, [])


def test_a_rank_is_held_while_its_job_is_too_small_and_rows_that_were_read_outrank_a_guess(tracker):
    needs, floor = Needs(memory=1, scratch=1, tracker_memory=1), Floor(workers=3, cause="too large")
    guess = NextStep(step=Step.LOADING, needs=needs, floor=floor).encode()
    assert tracker.post(1, "room", guess, world="2").status == HTTPStatus.OK  # It has all that it asks for.
    assert tracker.sync(0, 0, 0, active=[0, 1]).floor == floor
    assert tracker.post(1, "room", guess, world="2").status == HTTPStatus.NO_CONTENT
    tracker.post(0, "step", NextStep(step=Step.TRAINING, needs=needs, rough=False).encode())
    assert tracker.post(1, "room", guess, world="2").status == HTTPStatus.OK


def test_what_was_known_from_rows_outlasts_the_ranks_that_read_them(tracker):
    needs, floor = Needs(memory=1, scratch=1, tracker_memory=1), Floor(workers=3, cause="too large")
    guess = NextStep(step=Step.LOADING, needs=needs, floor=floor).encode()
    tracker.post(0, "step", NextStep(step=Step.TRAINING, needs=needs, rough=False).encode())
    tracker.sync(1, 1, 0, active=[0, 1])
    assert tracker.post(0, "room", guess, attempt=1, world="2").status == HTTPStatus.OK
    assert tracker.job.report().floor is None


def test_an_elastic_job_leaves_a_full_disk_to_its_supervisor(tracker):
    tracker.sync(0, 0, 0, active=[0, 1])
    tracker.post(1, "fail", Failure(reason="ScratchFull", message="full").model_dump_json().encode())
    report = tracker.job.report()
    assert (report.failure, [(each.index, each.reason) for each in report.unhealthy_workers]) == (
        None,
        [(1, "ScratchFull")],
    )
