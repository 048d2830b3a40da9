"""A supervisor and its replicas with no real processes, which keeps a case to a few lines."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import decide
from xgbjob_api.lifecycle.observation import Observation, Replica, ReplicaState, Role
from xgbjob_api.protocol.report import RankReport, Report, Stage
from xgbjob_api.status import JobStatus, Progress

START = datetime(2030, 1, 1, 0, 0, 0, 250_000, tzinfo=UTC)


class World:
    def __init__(self, workers=2, uid="a", **policy):
        spec = {"workers": workers, "data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 100}}
        metadata = {"name": "job", "uid": uid, "generation": 1}
        self.job = XGBoostJob.model_validate({"metadata": metadata, "spec": spec | {"runPolicy": policy}})
        self.seen = Observation(START, [])
        self.replicas = {}
        self.started = []
        self.starts_as = ReplicaState.RUNNING

    @property
    def status(self):
        return self.job.status

    @property
    def phase_reason(self):
        return self.status.phase, self.status.reason

    @property
    def names(self):
        return sorted(replica.name for replica in self.replicas.values())

    def decide(self):
        return decide(self.job, replace(self.seen, replicas=list(self.replicas.values())))

    def step(self, store=True):
        decision = self.decide()
        for replica_id in decision.start:
            self.start(replica_id)
        for replica in decision.stop:
            del self.replicas[replica.id]
        if store:
            if decision.status.ledger.tracker != self.status.ledger.tracker:
                self.see(report=None, silent_for=0)
            self.job = self.job.replace(status=JobStatus.model_validate(decision.status.document()))
        return decision

    def start(self, replica_id):
        assert replica_id not in self.replicas
        if not self.seen.retryable_error:
            self.started.append(replica_id)
            self.replicas[replica_id] = Replica(
                replica_id, f"{replica_id.name}.{replica_id.attempt}", self.starts_as
            )

    def settle(self):
        """Steps until nothing changes, and returns the last decision."""
        for _ in range(10):
            before = self.status, dict(self.replicas)
            decision = self.step()
            if before == (self.status, self.replicas):
                assert decision.recheck_in != 0
                return decision
        raise AssertionError("the rules do not come to rest")

    def see(self, **changes):
        self.seen = replace(self.seen, **changes)
        return self

    def wait(self, seconds):
        return self.see(now=self.seen.now + timedelta(seconds=seconds))

    def newest(self, name):
        return max(replica_id for replica_id in self.replicas if replica_id.name == name)

    def set(self, name, state, **details):
        replica_id = self.newest(name)
        self.replicas[replica_id] = replace(self.replicas[replica_id], state=state, **details)
        return self

    def exit(self, name, code, **details):
        return self.set(name, ReplicaState.EXITED, exit_code=code, **details)

    def remove(self, name):
        del self.replicas[self.newest(name)]
        return self

    def scale(self, workers):
        self.job = self.job.replace(spec=self.job.spec.replace(workers=workers))
        return self

    def edit(self, spec=None, **policy):
        job, metadata = self.job, self.job.metadata
        spec = job.spec.replace(run_policy=job.spec.run_policy.replace(**policy), **spec or {})
        self.job = job.replace(spec=spec, metadata=metadata.replace(generation=metadata.generation + 1))
        return self

    def suspend(self, suspend=True):
        return self.edit(suspend=suspend)

    def report(self, stage=Stage.WORKING, round=None, **fields):
        ranks = [
            RankReport(
                rank=replica_id.index,
                index=replica_id.index,
                attempt=replica_id.attempt,
                pid=100 + replica_id.index,
                rows=5,
            )
            for replica_id, replica in sorted(self.replicas.items())
            if replica_id.role is Role.WORKER and replica.state is ReplicaState.RUNNING
        ]
        progress = None if round is None else Progress(round=round, rounds=100, eta_seconds=7)
        return self.see(report=Report(**{"stage": stage, "progress": progress, "ranks": ranks} | fields))

    def work(self, round, **fields):
        """Lets any back-off pass, and has all workers reach `round`."""
        self.wait(self.settle().recheck_in if self.status.ledger.not_before else 0).settle()
        self.report(round=round, **fields).settle()
        return self


def working(workers=2, **policy):
    world = World(workers, **policy)
    world.settle()
    return world.work(10)
