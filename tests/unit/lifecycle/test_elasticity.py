import random
from dataclasses import replace

import pytest
from pydantic import ValidationError

from tests.unit.lifecycle.world import World
from xgbjob_api.job import QUEUE_LABEL, XGBoostJob
from xgbjob_api.ledger import Floor
from xgbjob_api.lifecycle.observation import ReplicaState, Role
from xgbjob_api.protocol.report import Failure, Stage, UnhealthyWorker, WorkerId
from xgbjob_api.sizing import Needs

NO_NODE = {"state": ReplicaState.UNPLACED, "reason": "Unschedulable", "message": "0/9 nodes are available."}
QUOTA = Failure(reason="QuotaExceeded", message="the quota allows 2 GPUs")
BY_ESTIMATE = Floor(workers=3, cause="on 2 of them, each would need an estimated 3Gi of memory")


class Spot(World):
    """A world in which only so many workers have a node, and whose tracker follows the directive."""

    def __init__(self, workers=4, least=2, room=None, **policy):
        super().__init__(workers, **policy)
        self.edit({"min_workers": least})
        self.room, self.round, self.reported = workers if room is None else room, 0, {}

    @property
    def active(self):
        return self.decide().directive.active

    def start(self, replica_id):
        super().start(replica_id)
        if replica_id.role is Role.WORKER and replica_id in self.replicas:
            self.set(replica_id.name, **NO_NODE)
            self._schedule()

    def _schedule(self):
        workers = [each for each in self.replicas.values() if each.id.role is Role.WORKER]
        free = self.room - sum(each.state is ReplicaState.RUNNING for each in workers)
        for each in [each for each in workers if each.state is ReplicaState.UNPLACED][: max(0, free)]:
            self.replicas[each.id] = replace(each, state=ReplicaState.RUNNING, reason=None, message=None)

    def run(self, seconds=0):
        """Lets time pass, and the tracker answer."""
        self.wait(seconds)
        for _ in range(3):
            self._schedule()
            if directive := self.settle().directive:
                active = directive.active or range(self.job.spec.workers)
                works = all(directive.worker_states[index].state == "Running" for index in active)
                self.round += works
                stage = Stage.WORKING if works else Stage.GATHERING
                self.report(stage, self.round, active_workers=works * len(active), **self.reported)
                ranks = [rank for rank in self.seen.report.ranks if rank.index in active]
                self.see(report=self.seen.report.replace(ranks=ranks))
        self.settle()
        return self

    def lose(self, *indexes):
        for index in indexes:
            self.remove(f"worker-{index}")
        return self.resize(-len(indexes))

    def resize(self, by):
        self.room += by
        return self.run()


def test_a_job_starts_as_soon_as_enough_workers_have_room():
    world = Spot(room=1).run()
    assert world.phase_reason == ("Pending", "Unschedulable")
    assert world.status.message.endswith("; it waits until 2 workers have room, since minWorkers is 2")
    world.resize(+1)
    assert (world.phase_reason, world.status.active_workers) == (("Running", "Shrunk"), 2)
    assert world.status.message == "training on 2 of 4 workers; worker-2: 0/9 nodes are available."
    assert world.status.progress.eta_seconds
    assert world.run(3600).names == ["tracker.0", *(f"worker-{index}.0" for index in range(4))]


def test_it_goes_on_without_lost_workers_after_a_wait_and_grows_back():
    world = Spot().run().lose(0, 2)
    assert (world.phase_reason, world.status.active_workers) == (("Recovering", "Unschedulable"), 0)
    assert world.settle().recheck_in == pytest.approx(9.75)
    assert world.run(9).active == [0, 1, 2, 3]
    assert world.run(1).active == [1, 3]
    assert (world.phase_reason, world.status.restarts) == (("Running", "Shrunk"), 1)
    assert [rank.pod for rank in world.status.workers] == ["worker-1.0", "worker-3.0"]
    assert world.resize(+2).active == [0, 1, 2, 3]
    assert (world.phase_reason, world.status.active_workers) == (("Running", None), 4)
    assert world.names == ["tracker.0", "worker-0.1", "worker-1.0", "worker-2.1", "worker-3.0"]


def test_a_replacement_that_finds_a_node_in_time_changes_no_size():
    world = Spot(shrinkAfterSeconds=45).run().lose(1).run(44).resize(+1).run(100)
    assert (world.active, world.status.ledger.elasticity.grown_at) == ([0, 1, 2, 3], None)


def test_under_a_notice_it_shrinks_at_once_and_the_old_worker_keeps_its_time():
    world = Spot().run()
    world.reported = {"training": [WorkerId(index=index, attempt=0) for index in range(4)]}
    world.run().room -= 1
    world.set("worker-1", ReplicaState.LOST, reason="Evicted", notice_seconds=30).step()
    directive = world.decide().directive
    assert (directive.active, [each.seconds for each in directive.leaving]) == ([0, 2, 3], [30])


def test_a_notice_is_not_cut_short_while_the_scheduler_has_judged_only_one_replacement():
    world = Spot().run()
    world.reported = {"training": [WorkerId(index=index, attempt=0) for index in range(4)]}
    world.run().room -= 2
    for name in ("worker-1", "worker-2"):
        world.set(name, ReplicaState.LOST, reason="Evicted", notice_seconds=30)
    world.step()
    directive = world.set("worker-2", ReplicaState.UNPLACED, reason=None).step().directive
    assert (directive.active, [each.seconds for each in directive.leaving]) == ([0, 2, 3], [30, 30])


def test_the_notice_of_a_deleted_pod_that_does_not_train_cuts_no_wait_short():
    """As on a dead node that Kubernetes has not marked yet."""
    world = Spot().run()
    world.room -= 1
    world.set("worker-1", ReplicaState.LOST, reason="Deleted", notice_seconds=30).run()
    assert world.run(9).active == [0, 1, 2, 3]
    assert world.run(1).active == [0, 2, 3]


def test_below_its_least_it_keeps_its_workers_and_takes_the_first_room():
    world = Spot().run().lose(0, 1, 2).run(3600)
    assert (world.active, "worker-3.0" in world.names) == ([0, 1, 2, 3], True)
    assert world.resize(+1).status.active_workers == 2


def test_a_job_that_shrinks_soon_after_growing_grows_ever_later():
    world, holds = Spot(shrinkAfterSeconds=0).run().lose(3).resize(+1), []
    for _ in range(7):
        world.lose(3).resize(+1)
        assert "its size has changed often" in world.status.message
        holds.append(int(world.settle().recheck_in))
        assert len(world.run(holds[-1]).active) == 3
        assert len(world.run(1).active) == 4
    assert holds == [15, 30, 60, 120, 240, 300, 300]
    assert len(world.run(60).lose(3).resize(+1).active) == 4


def test_a_spare_that_stands_by_takes_the_very_place_of_a_lost_worker():
    world = Spot(shrinkAfterSeconds=0).run().lose(3).resize(+1).lose(3).resize(+1)
    assert world.lose(1).active == [0, 3, 2]


def test_new_workers_join_as_they_get_room_and_the_least_can_change():
    world = Spot(workers=2).run().scale(5).resize(+1)
    assert (world.active, world.status.restarts) == ([0, 1, 2], 0)
    assert len(world.edit({"min_workers": 4}).run().active) == 4
    assert world.edit({"min_workers": None}).run().active is None
    assert world.edit({"min_workers": 1}).run().run(10).active == [0, 1, 2]


def test_only_the_tracker_and_the_least_workers_need_quota_together():
    world = Spot().see(retryable_error=QUOTA)
    decision = world.settle()
    assert (len(decision.start), decision.together) == (5, 3)
    world.see(retryable_error=None)
    for replica_id in decision.start[:3]:
        world.start(replica_id)
    world.see(retryable_error=QUOTA).run().run(3600)
    assert world.status.message == "training on 2 of 4 workers; worker-2: the quota allows 2 GPUs"
    assert (world.decide().together, world.status.ledger.give_backs) == (0, 0)


def on_a_quota_for_two(world):
    for replica_id in world.decide().start[:3]:
        world.start(replica_id)
    return world.see(retryable_error=QUOTA)


@pytest.mark.parametrize("quota", [True, False])
def test_the_least_workers_keep_their_room_while_the_tracker_is_slow_to_start(quota):
    world = on_a_quota_for_two(Spot()) if quota else Spot(room=2)
    world.settle()
    world.set("tracker", ReplicaState.STARTING).settle()
    world.wait(1000).settle()
    assert world.status.ledger.give_backs == 0
    assert world.set("tracker", ReplicaState.RUNNING).run().status.active_workers == 2


def test_the_least_workers_keep_their_quota_while_an_autoscaler_adds_their_nodes():
    world = on_a_quota_for_two(Spot(room=0)).run().run(1000)
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.0"]
    assert world.resize(+2).status.active_workers == 2


def test_a_job_that_will_shrink_outwaits_the_timeout_for_quota():
    world = Spot(shrinkAfterSeconds=120).run().see(retryable_error=QUOTA).lose(3).run(119)
    assert world.names == ["tracker.0", "worker-0.0", "worker-1.0", "worker-2.0"]
    assert world.run(1).status.active_workers == 3


def test_with_quota_for_fewer_than_its_least_it_gives_all_back():
    assert Spot().run().see(retryable_error=QUOTA).lose(1, 2, 3).run(60).names == []


def test_it_waits_rather_than_shrink_below_what_its_rows_need():
    world = Spot(least=1)
    world.reported = {"floor": BY_ESTIMATE}
    world.run().lose(0, 1).run(3600)
    assert world.status.message.endswith(f"it waits until 3 workers have room, since {BY_ESTIMATE.cause}")
    assert world.resize(+1).status.active_workers == 3


def test_an_estimate_that_comes_after_shrinking_takes_it_back():
    world = Spot(room=2).run()
    world.reported = {"floor": BY_ESTIMATE}
    assert (len(world.run().active), world.status.reason) == (3, "Unschedulable")


def test_workers_that_an_estimate_has_kept_from_loading_are_given_back():
    """Two such jobs would otherwise hold each other's nodes for ever."""
    world = Spot(room=2).run()
    world.reported = {"floor": BY_ESTIMATE}
    assert world.run().run(300).phase_reason == ("Pending", "StartupTimeout")


def test_an_estimate_outlasts_the_tracker_until_ranks_give_another():
    """If the job shrank meanwhile, its workers would drop their rows."""
    world = Spot(least=1)
    world.reported = {"floor": BY_ESTIMATE}
    world.run().lose(0, 1).run(100).remove("tracker").settle()
    world.reported = {}
    assert world.run(100).active == [0, 1, 2, 3]
    needs = Needs(memory=1, scratch=1, tracker_memory=1)
    ranks = [rank.replace(needs=needs) for rank in world.seen.report.ranks]
    assert world.see(report=world.seen.report.replace(ranks=ranks)).active == [2, 3]


def killed(world, name):
    world.exit(name, 137, reason="OOMKilled", memory_limit="2Gi")


def filled_its_disk(world, name):
    worker = world.newest(name)
    full = UnhealthyWorker(index=worker.index, attempt=worker.attempt, reason="ScratchFull", message="full")
    world.see(report=world.seen.report.replace(unhealthy_workers=[full]))


def evicted_for_its_disk(world, name):
    """The kubelet says why only once the pod has stopped."""
    old = world.newest(name)
    world.reported = {"terminating": [WorkerId(index=old.index, attempt=old.attempt)]}
    world.see(report=world.seen.report.replace(**world.reported)).settle()
    world.reported = {}
    world.replicas[old] = replace(world.replicas[old], state=ReplicaState.LOST, reason="ScratchExceeded")


@pytest.mark.parametrize(
    ("run_out", "reason"),
    [(killed, "OOMKilled"), (filled_its_disk, "ScratchFull"), (evicted_for_its_disk, "ScratchExceeded")],
)
def test_running_out_fails_a_job_only_on_all_of_its_workers(run_out, reason):
    world = Spot(workers=3, room=2, backoffLimit=0).run()
    for name in ("worker-0", "worker-1"):  # The second is heard of when the job has already been resized.
        run_out(world, name)
        world.run()
    world.run(200)
    assert world.phase_reason == ("Recovering", "Unschedulable")
    assert "it waits until 3 workers have room, since on 2 of them, " in world.status.message
    assert world.resize(+1).status.active_workers == 3
    run_out(world, "worker-0")
    assert world.run().phase_reason == ("Failed", reason)


@pytest.mark.parametrize("run_out", [killed, filled_its_disk, evicted_for_its_disk])
@pytest.mark.parametrize("workers", [4, 8])
def test_workers_that_run_out_on_the_same_shards_raise_the_floor_by_one(run_out, workers):
    """They do so while they load, when the loss that shrank the job is still being recovered from."""
    world = Spot(workers, least=3, backoffLimit=0).run().lose(*range(3, workers))
    world.wait(10).settle()
    assert (world.active, world.status.ledger.recovery.reason) == ([0, 1, 2], "Deleted")
    for index in range(3):
        run_out(world, f"worker-{index}")
        world.settle()
    assert "it waits until 4 workers have room, since on 3 of them, " in world.run(200).status.message
    assert world.resize(+1).status.active_workers == 4


def test_running_out_on_the_larger_shard_just_as_room_returns_does_not_fail_the_job():
    world = Spot().run().lose(2, 3)
    world.wait(10).settle()
    world.room = 4
    world._schedule()
    assert world.settle().directive.active == [0, 1, 2, 3]
    killed(world, "worker-0")
    assert world.run().run(100).status.active_workers == 4


def test_a_worker_that_outlived_the_smaller_size_is_not_excused_on_the_full_one():
    world = Spot(workers=3, room=2).run()
    killed(world, "worker-0")
    assert world.run().resize(+1).status.active_workers == 3
    killed(world, "worker-1")
    assert world.run().phase_reason == ("Failed", "OOMKilled")


def test_running_out_before_every_first_round_fails_a_job_that_once_trained_on_fewer():
    world = Spot(room=2).run().suspend().run().run(100)
    world.room = 4
    world.suspend(False).settle()
    for _ in range(8):
        world.wait(100).settle()
        world._schedule()
        world.report(Stage.LOADING, active_workers=0).settle()
        evicted_for_its_disk(world, "worker-0")
        world.settle()
        if world.status.phase.finished:
            break
    assert world.phase_reason == ("Failed", "ScratchExceeded")


def test_a_suspension_forgets_the_sizes_that_were_too_small():
    world = Spot(workers=3, room=2).run()
    killed(world, "worker-0")
    world.run().suspend().run().run(100)
    assert (world.phase_reason, world.status.active_workers) == (("Suspended", "Suspended"), 0)
    assert world.suspend(False).run().status.active_workers == 2


def test_a_tracker_of_the_first_release_is_not_told_to_shrink():
    world = World(3).edit({"min_workers": 1}).work(10)
    world.set("worker-2", **NO_NODE).settle()
    assert world.wait(100).settle().directive.active is None
    assert world.status.warnings == [
        "minWorkers is ignored, since the job's images are of a release that lacks it"
    ]


def test_kueue_refuses_it_unless_the_job_has_started():
    world = Spot().run()
    job = world.job.replace(metadata=world.job.metadata.replace(labels={QUEUE_LABEL: "gpus"}))
    with pytest.raises(ValidationError, match="Kueue admits a pod group of one fixed size"):
        XGBoostJob.model_validate(job.document())
    world.job = job
    assert world.lose(1).run(100).active is None
    assert world.status.warnings[0].startswith("minWorkers is ignored. Kueue")


@pytest.mark.parametrize("seed", range(30))
def test_whatever_happens_it_ends_up_on_all_the_room_there_is_and_retires_nobody(seed):
    draw = random.Random(seed)
    world, lost = Spot(workers=5, least=(least := draw.randint(1, 4))).run(), 0
    for _ in range(25):
        running = [
            r.id.index
            for r in world.replicas.values()
            if r.state is ReplicaState.RUNNING and r.id.role is Role.WORKER
        ]
        victim = draw.choice(running)
        if draw.random() < 0.5 and world.status.ledger.assembled != [victim]:  # Somebody still holds rows.
            world.lose(victim)
            lost += 1
        elif world.room < 5:
            world.resize(+1)
        if draw.random() < 0.2:  # A supervisor dies before it has stored its decision.
            world.step(store=False)
        active = world.run(draw.choice([0, 3, 11, 70])).active
        assert least <= len(set(active)) == len(active)
    world.run(400).run(400)
    assert world.status.active_workers == (world.room if world.room >= least else 0)
    assert sum(world.status.ledger.workers) == lost
