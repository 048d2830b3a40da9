"""Jobs that compete for a ResourceQuota."""

from tests.cluster.driver import until
from tests.cluster.faults import small


def test_jobs_that_fit_one_at_a_time_all_finish_and_one_that_never_fits_holds_nothing(namespace):
    namespace.kubectl("create", "quota", "team", "--hard", "pods=3")
    until(lambda: namespace.get("quota", "team").get("status", {}).get("used"), "the quota to be counted")
    namespace.apply(small("huge", workers=3), small("first", workers=2), small("second", workers=2))

    for job in ("first", "second"):
        assert namespace.wait_phase(job, "Succeeded")["restarts"] == 0
    status = namespace.status("huge")
    assert status["reason"] == "QuotaExceeded"
    assert "needs pods=4, and the ResourceQuota team allows 3 in all" in status["message"]
    assert namespace.list("pods,pvc,secrets,services", "xgbjob.dev/job=huge") == []
