from xgbjob.display import Display, summary
from xgbjob_api.status import JobStatus, Phase


def test_the_positive_class_is_named_once_it_is_known_and_in_the_summary(capsys):
    known = JobStatus(phase=Phase.RUNNING, positive_class="above 15", metrics={"validation-auc": 0.75})
    with Display("late") as display:
        for status in (JobStatus(), known, known):
            display.show(status)
    assert capsys.readouterr().err == "positive class: above 15\n"
    assert summary("late", known) == "late succeeded\n  positive class: above 15\n  validation-auc: 0.75"
    assert summary("late", JobStatus()) == "late succeeded"
