import heapq
import itertools
from collections import Counter, defaultdict
from datetime import UTC, datetime

import pytest
from prometheus_client import REGISTRY, CollectorRegistry

from tests.unit.operator.builders import job
from xgbjob_api.ledger import Ledger
from xgbjob_api.protocol.report import Report
from xgbjob_api.status import JobStatus
from xgbjob_operator import metrics
from xgbjob_operator.status import events
from xgbjob_operator.status.runs import logbook
from xgbjob_operator.status.series import JobSeries, JobView
from xgbjob_operator.status.writer import PROGRESS_WRITES_A_SECOND, ProgressLimiter, is_progress_only

NOW = datetime(2026, 1, 1, 0, 0, 7, tzinfo=UTC)
START = "2026-01-01T00:00:00Z"


def status(phase="Running", round=5, **fields):
    return JobStatus.model_validate(
        {"phase": phase, "progress": {"round": round}, "startTime": START} | fields
    )


@pytest.mark.parametrize(
    ("before", "after", "may_wait"),
    [
        (status(), status(round=9, metrics={"train-auc": 0.5}), True),
        (status(), status(checkpoint={"round": 5, "uri": "s3://c", "time": START}), True),
        (status(round=0), status(round=3), False),
        (status(), status("Succeeded", round=9), False),
        (status(), status(reason="Unschedulable"), False),
        (status(), status(ledger={"tracker": 1}), False),
    ],
)
def test_only_progress_may_wait(before, after, may_wait):
    assert is_progress_only(before, after) == may_wait


@pytest.mark.parametrize("jobs", [1, 50, 1000])
def test_progress_is_bounded_for_each_job_and_in_all_and_starves_none(jobs):
    limiter, writes = ProgressLimiter(), defaultdict(list)
    wakes = [(0.0, f"job-{number:04}") for number in range(jobs)]
    while wakes[0][0] < 120:
        now, name = heapq.heappop(wakes)
        if not (wait := limiter.wait(name, now)):
            limiter.wrote(name, now)
            writes[name].append(now)
        heapq.heappush(wakes, (now + min(wait or 2, 2) + 1e-6, name))

    assert min(b - a for times in writes.values() for a, b in itertools.pairwise(times)) >= 5
    each_second = Counter(int(now) for times in writes.values() for now in times)
    assert max(each_second.values()) <= PROGRESS_WRITES_A_SECOND + 1
    assert (len(writes), min(map(len, writes.values())) >= 2) == (jobs, True)


@pytest.mark.parametrize(
    ("before", "after", "told"),
    [
        (status(), status(round=9), []),
        (status("Pending"), status(reason="Loading"), [("Normal", "Running")]),
        (status("Pending"), status("Pending", reason="Unschedulable"), [("Warning", "Unschedulable")]),
        (
            status("Recovering"),
            status("Recovering", reason="Deleted", restarts=1),
            [("Warning", "Recovering")],
        ),
        (status(warnings=["a"]), status(warnings=["a", "b"]), [("Warning", "Warning")]),
        (status(), status("Failed", reason="OOMKilled"), [("Warning", "Failed")]),
    ],
)
def test_transitions_are_events(before, after, told):
    assert [(each["type"], each["reason"]) for each in events.between(job(status=before), after, NOW)] == told


@pytest.mark.parametrize(
    ("before", "after", "observed"),
    [
        (status("Pending", 0), status(round=0), {"pending"}),
        (status(round=0), status(), {"first_round"}),
        (status("Pending"), status(), set()),
        (status(ledger={"recovery": {"since": START, "reason": "", "message": ""}}), status(), {"recovery"}),
    ],
)
def test_each_wait_is_observed_once(before, after, observed):
    def sums():
        waits = ("pending", "first_round", "recovery")
        return Counter(
            {wait: REGISTRY.get_sample_value(f"xgbjob_{wait}_duration_seconds_sum") for wait in waits}
        )

    earlier = sums()
    metrics.record_transition(job(status=before), after, NOW)
    assert sums() - earlier == pytest.approx(dict.fromkeys(observed, 7))


def test_a_jobs_series_go_with_it():
    registry, series = CollectorRegistry(), JobSeries()
    registry.register(series)
    shown = status(metrics={"validation-ndcg@5-": 0.5}, restarts=2)
    series.show("uid", JobView("ml", "a", shown, Report(round_seconds=0.25), gpus=4))

    def value(name, **labels):
        return registry.get_sample_value(f"xgbjob_job_{name}", {"namespace": "ml", "name": "a"} | labels)

    assert value("eval_metric", dataset="validation", metric="ndcg@5-") == 0.5
    assert (value("phase", phase="Running"), value("phase", phase="Failed")) == (1, 0)
    assert [value(name) for name in ("round", "restarts_total", "gpus", "round_duration_seconds")] == [
        5,
        2,
        4,
        0.25,
    ]
    assert value("last_checkpoint_timestamp_seconds") is None
    series.forget("uid")
    left = {family.name for family in registry.collect() if family.samples}
    assert left == {"xgbjob_job_cpu_seconds", "xgbjob_job_gpu_seconds"}
    assert REGISTRY.get_sample_value("xgbjob_gpu_seconds_total", {"namespace": "ml"}) > 0


@pytest.mark.parametrize(
    ("was", "now", "said"), [(None, 4, []), (None, 2, [2]), (4, 3, [3]), (3, 3, []), (3, 4, [4])]
)
def test_an_event_tells_each_new_size(was, now, said):
    asked = job(workers=4, minWorkers=2)
    before, after = (asked.status.replace(ledger=Ledger(trained_on=size)) for size in (was, now))
    made = events.between(asked.replace(status=before), after, NOW)
    assert [(event["reason"], event["message"]) for event in made] == [
        ("Resized", f"training on {size} of 4 workers from round 0") for size in said
    ]


def searching(done, round):
    best = {"trial": done, "score": 0.8 + done / 100, "rounds": 9, "params": {"eta": 0.1}}
    return status(
        progress={"round": round, "rounds": 50, "earlierRounds": 50 * done},
        tuning={"metric": "validation-auc", "trials": 8, "done": done, "pruned": 1, "best": best},
    )


def test_the_next_trial_is_mere_progress():
    for before, after in itertools.pairwise([searching(2, 50), searching(3, 0), searching(3, 1)]):
        assert is_progress_only(before, after)
        assert events.between(job().replace(status=before), after, NOW) == []


def test_a_search_has_series_and_gives_its_run_the_best_parameters():
    series, registry = JobSeries(), CollectorRegistry()
    registry.register(series)
    series.show("a", JobView("ml", "search", searching(3, 7), None, 0))
    labels = {"namespace": "ml", "name": "search"}
    expected = {"round": 7, "all_rounds": 157, "trials": 8, "trials_done": 3, "trials_pruned": 1}
    expected |= {"trials_failed": 0, "best_trial": 3}
    assert {name: registry.get_sample_value(f"xgbjob_job_{name}", labels) for name in expected} == expected
    labels |= {"dataset": "validation", "metric": "auc"}
    assert registry.get_sample_value("xgbjob_job_best_score", labels) == pytest.approx(0.83)
    assert logbook({"eta": 0.3, "gamma": 1}, searching(8, 9), None).parameters == {"eta": 0.1, "gamma": 1}
