"""The Prometheus series of schedules. They are made at each scrape, from the latest decision for each."""

from collections.abc import Callable, Iterator
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from xgbjob_api.cronjob import Schedule
from xgbjob_api.schedule.decision import Decision

_SERIES: dict[str, tuple[str, Callable[[Schedule, Decision], float | datetime | None]]] = {
    "suspended": ("1 while the schedule is suspended.", lambda schedule, _: schedule.spec.suspend),
    "valid": (
        "0 if its schedule or its time zone cannot be read.",
        lambda _, decision: decision.periods_without_success is not None,
    ),
    "active_jobs": ("Its jobs that have not finished.", lambda _, decision: len(decision.status.active)),
    "periods_without_success": (
        "Whole periods, each from one of its times to the next, since it succeeded, was resumed or was made.",
        lambda _, decision: decision.periods_without_success,
    ),
    "last_schedule_timestamp_seconds": (
        "The latest time for which a job was made.",
        lambda _, decision: decision.status.last_schedule_time,
    ),
    "last_success_timestamp_seconds": (
        "When one of its jobs last succeeded.",
        lambda _, decision: decision.status.last_successful_time,
    ),
    "next_schedule_timestamp_seconds": (
        "Its next time.",
        lambda _, decision: decision.status.next_schedule_time,
    ),
}


class ScheduleSeries(Collector):
    """Collects the series of every schedule that the leader has reconciled."""

    def __init__(self) -> None:
        self._schedules: dict[str, tuple[Schedule, Decision]] = {}

    def show(self, uid: str, schedule: Schedule, decision: Decision) -> None:
        self._schedules[uid] = schedule, decision

    def forget(self, uid: str) -> None:
        self._schedules.pop(uid, None)

    def clear(self) -> None:
        """Leaves the series to the next leader."""
        self._schedules = {}

    def collect(self) -> Iterator[Metric]:
        """Makes the series, maybe in another thread. A schedule that was made again can be here twice."""
        latest = {
            (schedule.metadata.namespace or "", schedule.metadata.name): (schedule, decision)
            for schedule, decision in self._schedules.copy().values()
        }
        for name, (text, value_of) in _SERIES.items():
            family = GaugeMetricFamily(f"xgbjob_cronjob_{name}", text, labels=["namespace", "name"])
            for labels, seen in latest.items():
                if (value := value_of(*seen)) is not None:
                    family.add_metric(labels, value.timestamp() if isinstance(value, datetime) else value)
            yield family
