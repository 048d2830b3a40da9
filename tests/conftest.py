"""With CI=true, a test that finds a part missing fails. Only a `skipif` mark may still skip one."""

import os

import pytest
from hypothesis import HealthCheck, settings

# A busy machine is no fault of the code under test.
settings.register_profile(
    "ours", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ours")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    declared = item.get_closest_marker("skipif") or hasattr(report, "wasxfail")
    if report.skipped and not declared and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]} (a failure, since CI=true)"
    return report
