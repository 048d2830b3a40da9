"""A supervisor's surroundings with no processes in them, which keeps a case to a few lines."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from xgbjob_api.job import XGBoostJob
from xgbjob_api.lifecycle import decide
from xgbjob_api.lifecycle.observation import Member, Observation, Role, State
from xgbjob_api.protocol.report import RankReport, Report, Stage
from xgbjob_api.status import JobStatus, Progress

START = datetime(2030, 1, 1, 0, 0, 0, 250_000, tzinfo=UTC)


class World:
    def __init__(self, workers=2, uid="a", **policy):
        spec = {"workers": workers, "data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 100}}
        metadata = {"name": "job", "uid": uid, "generation": 1}
        self.job = XGBoostJob.model_validate({"metadata": metadata, "spec": spec | {"runPolicy": policy}})
        self.seen = Observation(START, [])
        self.members = {}
        self.births = []
        self.born_as = State.RUNNING

    @property
    def status(self):
        return self.job.status

    @property
    def standing(self):
        return self.status.phase, self.status.reason

    @property
    def names(self):
        return sorted(member.name for member in self.members.values())

    def decide(self):
        return decide(self.job, replace(self.seen, members=list(self.members.values())))

    def step(self, store=True):
        decision = self.decide()
        for slot in decision.start:
            self.start(slot)
        for member in decision.stop:
            del self.members[member.slot]
        if store:
            if decision.status.ledger.tracker != self.status.ledger.tracker:
                self.see(report=None, silent_for=0)
            self.job = self.job.replace(status=JobStatus.model_validate(decision.status.document()))
        return decision

    def start(self, slot):
        assert slot not in self.members
        if not self.seen.obstacle:
            self.births.append(slot)
            self.members[slot] = Member(slot, f"{slot.name}.{slot.attempt}", self.born_as)

    def settle(self):
        """Steps until nothing changes, and returns the last decision."""
        for _ in range(10):
            before = self.status, dict(self.members)
            decision = self.step()
            if before == (self.status, self.members):
                assert decision.recheck_in != 0
                return decision
        raise AssertionError("the rules do not come to rest")

    def see(self, **changes):
        self.seen = replace(self.seen, **changes)
        return self

    def wait(self, seconds):
        return self.see(now=self.seen.now + timedelta(seconds=seconds))

    def newest(self, name):
        return max(slot for slot in self.members if slot.name == name)

    def set(self, name, state, **details):
        slot = self.newest(name)
        self.members[slot] = replace(self.members[slot], state=state, **details)
        return self

    def exit(self, name, code, **details):
        return self.set(name, State.EXITED, exit_code=code, **details)

    def remove(self, name):
        del self.members[self.newest(name)]
        return self

    def scale(self, workers):
        self.job = self.job.replace(spec=self.job.spec.replace(workers=workers))
        return self

    def suspend(self, suspend=True):
        policy = self.job.spec.run_policy.replace(suspend=suspend)
        self.job = self.job.replace(spec=self.job.spec.replace(run_policy=policy))
        return self

    def report(self, stage=Stage.WORKING, round=None, **fields):
        ranks = [
            RankReport(rank=slot.index, index=slot.index, attempt=slot.attempt, pid=100 + slot.index, rows=5)
            for slot, member in sorted(self.members.items())
            if slot.role is Role.WORKER and member.state is State.RUNNING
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
