from datetime import UTC, datetime

from xgbjob.display import Display, summary
from xgbjob_api.lifecycle import conditions
from xgbjob_api.protocol.report import Report
from xgbjob_api.status import JobStatus, Phase

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def test_the_positive_class_is_named_once_it_is_known_and_in_the_summary(capsys):
    known = JobStatus(phase=Phase.RUNNING, positive_class="above 15", metrics={"validation-auc": 0.75})
    with Display("late") as display:
        for status in (JobStatus(), known, known):
            display.show(status)
    assert capsys.readouterr().err == "positive class: above 15\n"
    assert summary("late", known) == "late succeeded\n  positive class: above 15\n  validation-auc: 0.75"
    assert summary("late", JobStatus()) == "late succeeded"


def test_a_job_that_has_shrunk_says_when_it_has_grown_back(capsys):
    whole = JobStatus(phase=Phase.RUNNING, active_workers=4)
    shrunk = whole.replace(reason="Shrunk", message="training on 2 of 4 workers", active_workers=2)
    with Display("late") as display:
        for status in (whole, shrunk, whole.replace(active_workers=0), whole, whole):
            display.show(status)
    assert capsys.readouterr().err.splitlines() == [
        "Running (Shrunk): training on 2 of 4 workers",
        "Running: training on all 4 workers",
    ]


def test_checkpoints_that_cannot_be_saved_are_reported_once_for_each_outage(capsys):
    errors = [None, "the disk is full", "the disk is full", None, "the disk is full"]
    with Display("late") as display:
        for error in errors:
            report = Report(checkpoint_error=error)
            display.show(JobStatus(conditions=conditions.derive(JobStatus(), report, NOW)))
    assert capsys.readouterr().err.splitlines() == ["warning: the disk is full"] * 2


def test_a_search_shows_its_trials_and_ends_with_the_best(capsys):
    best = {"trial": 2, "score": 0.9, "rounds": 40, "params": {"eta": 0.123456, "max_depth": 4}}
    tuning = {"metric": "validation-auc", "trials": 8, "done": 4, "pruned": 1, "best": best}
    progress = {"round": 0, "rounds": 100, "earlierRounds": 300}
    status = JobStatus.model_validate(
        {"phase": "Running", "progress": progress, "tuning": tuning, "watched": "validation-auc=0.9"}
    )
    with Display("late") as display:
        display.show(status)
    line = capsys.readouterr().err
    assert "| 4/8 [" in line
    assert "round 0 of trial 5, best validation-auc=0.9]" in line
    assert summary("late", status.replace(output="s3://b/late")).split("\n  ")[1:] == [
        "trials: 4, of which 1 pruned and 0 failed",
        "best trial: 2, with validation-auc=0.9 after 40 rounds",
        "best parameters: eta=0.1235, max_depth=4",
        "manifest: s3://b/late/best.yaml",
        "output: s3://b/late",
    ]
