"""Remote functions, warm pods and runs, as a notebook uses them.

pytest rewrites `assert` into calls of its own, so none stands in a function that is sent to a pod.
"""

import concurrent.futures
import os
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost
from xgboost import collective

from tests.cluster.driver import ROOT, run, until
from xgbjob import Executor, Run, get_future, list_futures, load_run, remote


def square(x):
    with load_run() as run:
        run.log_metric("x", x * x)
    return x * x


def cube(x):
    load_run().log_metric("x", x**3)
    return x**3


def figures(run):
    x = run.summary()["x"]
    return x.min, x.max, x.avg


def test_summaries_span_jobs_and_results_outlast_pods(session):
    with Run(experiment="powers", name="first") as first, Executor() as pool:
        futures = [pool.submit(square, 10), pool.submit(cube, 10)]
    assert sorted(future.result() for future in concurrent.futures.as_completed(futures)) == [100, 1000]
    assert figures(first) == (100, 1000, 550)
    assert session.list("pvc") == session.list("services") == []
    until(
        lambda: [pod["status"]["phase"] for pod in session.list("pods")] == ["Succeeded"] * 2,
        "two pods to exit",
    )

    session.kubectl("delete", "pods", "--all")
    assert [future.job_name for future in list_futures()] == [future.job_name for future in futures[::-1]]
    program = "import xgbjob; print(next(xgbjob.list_futures(prefix='square')).result())"
    assert run(sys.executable, "-c", program).stdout == "100\n"

    session.kubectl("delete", "xgbjob", "--all", "--cascade=foreground")
    assert session.list("configmaps", "xgbjob.dev/job") == []
    assert figures(first) == (100, 1000, 550)
    first.delete()
    assert session.list("xgboostruns") == []


def test_a_reopened_run_goes_on_and_warm_pods_take_its_calls(session):
    with Executor(max_parallel_jobs=2, keep_alive_seconds=120) as pool:
        with Run(experiment="powers", name="mapped"):
            assert pool.map(square, [2, 4]) == [4, 16]
        with Run(experiment="powers", name="mapped") as reopened:
            assert pool.map(square, [6, 8]) == [36, 64]
    assert figures(reopened) == (4, 64, 30)
    assert len(session.list("pods")) <= 2

    def look(word):
        print("saying", word)
        seen = getattr(np, "mark", None), os.environ.get("COLOUR"), np.random.random()
        np.mark = word
        return 1 / 0 if word == "fail" else seen

    session.kubectl("delete", "xgbjob", "--all", "--cascade=foreground")
    pods = {pod["metadata"]["name"] for pod in session.list("pods")}
    red = Executor(keep_alive_seconds=120, env={"COLOUR": "red"}).submit(look, "one")
    assert red.result()[:2] == (None, "red")
    with pytest.raises(ZeroDivisionError) as caught:
        Executor(keep_alive_seconds=120).submit(look, "fail").result()
    assert "in look\n" in str(caught.value.__cause__)
    plain = Executor(keep_alive_seconds=1, workers=len(pods)).submit(look, "two")
    assert plain.result()[:2] == (None, None)
    assert plain.result()[2] != red.result()[2]
    jobs = session.list("xgbjob")
    assert {worker["pod"] for job in jobs for worker in job["status"]["workers"]} == pods
    until(lambda: not session.list("pods"), "the warm pods' time to run out")


def test_a_call_that_loses_rank_0_is_made_again_and_counts_once(session):
    def add_ranks():
        load_run().log_metric("tries", 1)
        first_try = os.environ["HOSTNAME"].endswith("-worker-0-0")
        print("waiting")
        time.sleep(3600 if first_try else 0)
        return collective.allreduce(np.array([collective.get_rank() + 1]), collective.Op.SUM)

    with Run("faults", "lost") as lost:
        future = Executor(workers=2, resources={"cpu": "100m"}, keep_alive_seconds=120).submit(add_ranks)
    until(lambda: "[worker-0] waiting" in future.logs(), "the call to begin")
    session.kubectl("delete", "pod", session.status(future.job_name)["tracker"]["pod"], "--wait=false")
    assert future.result(120).tolist() == [3]
    assert session.status(future.job_name)["restarts"] == 1
    assert lost.summary()["tries"].count == 1

    sleeper = Executor(resources={"cpu": "100m"}).submit(lambda: (print("asleep"), time.sleep(3600)))
    until(lambda: "[worker-0] asleep" in sleeper.logs(), "the call to begin")
    assert not any("waiting" in line for line in sleeper.logs())
    assert not any("asleep" in line for line in future.logs())
    assert "[worker-0] waiting" in future.logs()
    attached = get_future(sleeper.job_name)
    assert sleeper.cancel()
    assert concurrent.futures.wait([sleeper, attached], 120).not_done == set()
    assert attached.cancelled()
    until(lambda: len(session.list("pods")) == 1, "the cancelled call's pod to go")


def test_large_calls_and_results_go_through_storage(session, tmp_path, monkeypatch):
    session.make_claim("calls")
    (tmp_path / "calls").symlink_to(session.path("pvc://calls"))
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    rows = np.arange(100_000.0)
    assert (remote(np.negative, storage="pvc://calls")(rows) == -rows).all()
    assert len(list((tmp_path / "calls").glob("*.pkl"))) == 2


def test_a_call_has_pandas_and_scikit_learn(session):
    @remote
    def describe(frame):
        matrix = xgboost.DMatrix(frame, enable_categorical=True)
        fitted = xgboost.XGBRegressor(n_estimators=1).fit(frame[["miles"]], [0, 1])
        return matrix.feature_types, pa.table(frame).to_pandas(), fitted.n_features_in_

    frame = pd.DataFrame({"miles": [0.5, 2.0], "city": pd.Categorical(["Oslo", "Bern"])})
    types, returned, features = describe(frame)
    assert (types, features) == (["float", "c"], 1)
    assert returned.equals(frame)


def test_the_comparison_of_features_loads_the_best_of_three_models(session):
    said = run(sys.executable, ROOT / "examples/compare_features.py").stdout
    jobs = session.list("xgbjob")
    best = max(jobs, key=lambda job: job["status"]["metrics"]["validation-auc"])
    assert len(jobs) == 3
    assert f"best: {best['metadata']['name']}" in said
    spans = [(job["status"]["startTime"], job["status"]["completionTime"]) for job in jobs]
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= 2

    table = run(sys.executable, "-m", "xgbjob", "runs", "flights", "--sort", "validation-auc", "-r").stdout
    heading, top, *others = (line.split() for line in table.splitlines())
    top = dict(zip(heading, top, strict=True))
    assert len(others) == 2
    assert top["features"] == best["metadata"]["name"].rpartition("-")[2]
    assert [each["status"]["parameters"]["max_depth"] for each in session.list("xgboostruns")] == [6] * 3
    assert float(top["validation-auc"]) == pytest.approx(best["status"]["metrics"]["validation-auc"], 1e-5)


def test_a_call_outlives_its_client_and_waits_for_room_for_its_result(session):
    session.kubectl("create", "quota", "full", "--hard", "configmaps=0")
    until(lambda: session.get("quota", "full").get("status", {}).get("used"), "the quota to be counted")
    program = """if True:
        from xgbjob import Executor, Run, load_run
        with Run("faults", "orphan"):
            pool = Executor(max_parallel_jobs=1, resources={"gpu": 1})
            print(pool.submit(lambda: load_run().log_metric("x", 1) or "kept").job_name)
            pool.submit(print).cancel()"""
    name = run(sys.executable, "-c", program).stdout.strip()
    session.wait(name, lambda status: status.get("reason") == "QuotaExceeded", "the result to be refused")
    assert session.pods(name)[0]["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}

    # What an operator leaves that dies after adding a job to its run, and before storing the job's status.
    orphan, uid = Run("faults", "orphan"), session.get("xgbjob", name)["metadata"]["uid"]
    orphan.log_metric("x", 1)
    session.patch("xgboostrun", orphan.resource_name, {"status": {"counted": [uid]}})
    session.kubectl("delete", "quota", "full")
    session.kubectl("label", "xgbjob", name, "looked-at=again")
    assert get_future(name).result(120) == "kept"
    assert orphan.summary()["x"].count == 1
