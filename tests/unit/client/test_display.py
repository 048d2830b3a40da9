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
