"""Which jobs each schedule owns."""

from collections import defaultdict

from xgbjob_api.cronjob import Schedule
from xgbjob_api.schedule.jobs import Child, owner_of
from xgbjob_operator.kube import Body
from xgbjob_operator.kube.store import Store

_Owner = tuple[str, str]
"""A namespace and a UID."""


def schedule_uid(job: Body) -> str | None:
    owner = owner_of(job)
    return str(owner["uid"]) if owner else None


class ScheduledJobs:
    """An index of the store of jobs, by the UID of their schedule, which owns none in another namespace."""

    def __init__(self, jobs: Store[Body], schedules: Store[Body]) -> None:
        self._jobs, self._schedules = jobs, schedules
        self._owners: dict[str, _Owner] = {}
        self._children: dict[_Owner, dict[str, Child]] = defaultdict(dict)
        jobs.listeners.append(self._index)

    def of(self, schedule: Schedule) -> list[Child]:
        owner = schedule.metadata.namespace or "", schedule.metadata.uid or ""
        return list(self._children.get(owner, {}).values())

    def is_awaited(self, job: str) -> bool:
        """Whether the job's schedule has yet to store what it must know of the job before that goes."""
        _, owner = self._owners.get(job, ("", ""))
        body = self._schedules.one(owner)
        if body is None or "deletionTimestamp" in body["metadata"]:
            return False
        schedule = Schedule.stored(body)
        return any(each.uid == job and not each.is_recorded_in(schedule.status) for each in self.of(schedule))

    def _index(self, uid: str, _: Body) -> None:
        if former := self._owners.pop(uid, None):
            del self._children[former][uid]
            if not self._children[former]:
                del self._children[former]
        if (job := self._jobs.one(uid)) and (owner := owner_of(job)):
            key = job["metadata"]["namespace"], owner["uid"]
            self._children[key][uid] = Child.of(job, owner["name"])
            self._owners[uid] = key
