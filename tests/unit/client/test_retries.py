import pytest

from tests.unit.operator.builders import job
from xgbjob.cluster.retries import changes
from xgbjob.errors import XgbjobError
from xgbjob_api.protocol.launch import Assignment

FAILED = {"phase": "Failed"}
PARTIES = [{"name": name, "data": {"train": name}, "resources": {"cpu": 1}} for name in ("bank", "shop")]
FEDERATED = {"data": {"label": "y"}, "federated": {"split": "horizontal", "parties": PARTIES}}


def template(*containers):
    return {"spec": {"containers": list(containers)}}


def test_a_retry_raises_the_counter_resumes_and_changes_only_what_is_named():
    failed = job(status=FAILED, runPolicy={"retry": 2, "suspend": True}, resources={"cpu": 4})
    assert changes(failed, {"memory": "2Gi"}, 3, None) == {
        "runPolicy": {"retry": 3, "suspend": False},
        "resources": {"memory": "2Gi"},
        "workers": 3,
    }


def test_amounts_in_templates_change_too_and_the_rest_of_them_stays():
    def worker(memory):
        return {"name": "worker", "resources": {"limits": {"memory": memory, "cpu": "2"}}}

    sidecar = {"name": "proxy", "resources": {"limits": {"memory": "9Mi"}}}
    failed = job(status=FAILED, template=template(sidecar, worker("1Gi")), trackerTemplate=template(sidecar))
    patch = changes(failed, {"memory": "2Gi"}, None, "3Gi")
    tracker = {"name": "tracker", "resources": {"requests": {"memory": "3Gi"}, "limits": {"memory": "3Gi"}}}
    assert patch["template"] == template(sidecar, worker("2Gi"))
    assert patch["trackerTemplate"] == template(sidecar, tracker)


@pytest.mark.parametrize(
    ("fields", "memory", "words"),
    [
        ({"status": {"phase": "Succeeded"}}, "1Gi", "is Succeeded: only a failed job"),
        ({"status": {"phase": "Running"}}, "1Gi", "is Running: only a failed job"),
        ({"status": FAILED}, "2GB", "memory: write a quantity"),
        ({"status": FAILED} | FEDERATED, "1Gi", "resources of bank, shop are set in spec.federated"),
    ],
)
def test_a_retry_that_would_do_nothing_is_refused(fields, memory, words):
    with pytest.raises(XgbjobError, match=words):
        changes(job(**fields), {"memory": memory}, None, None)


def test_no_tracker_is_sent_the_counter_which_release_0_1_0_would_refuse():
    assert "retry" not in Assignment.of(job(runPolicy={"retry": 1}), "home").encode()
