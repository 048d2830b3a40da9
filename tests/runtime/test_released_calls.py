"""The calls, results and experiment run that release 0.1.0 stored open whole."""

import gzip
import json
import shutil
import subprocess
import sys

import pytest
import xgboost

from tests.released.record_calls import STORAGE, TARGET
from xgbjob import Run, get_future, list_futures
from xgbjob.functions.future import reattach
from xgbjob.functions.local import LocalFunctionJob
from xgbjob_api.job import XGBoostJob

NAMES = {path.name.partition("-")[0]: path.name for path in (TARGET / "xgbjob/calls").iterdir()}
same_python = pytest.mark.skipif(sys.version_info[:2] != (3, 12), reason="The pickles are of Python 3.12")


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    shutil.copytree(TARGET, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for job in tmp_path.rglob("job.json"):
        job.write_text(job.read_text().replace(STORAGE, str(tmp_path / "storage")))
    for packed in tmp_path.glob("storage/*.gz"):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))


@same_python
def test_stored_results_and_exceptions_load():
    listed = [future.job_name for future in list_futures(local=True)]
    assert listed == [NAMES[name] for name in ("double", "withdraw", "fit")]
    fit, error = get_future(NAMES["fit"]), get_future(NAMES["withdraw"]).exception()
    assert xgboost.Booster(model_file=fit.result()).inplace_predict([[0], [1]]).tolist() == [3, 5]
    assert "[worker-0] fitting 2" in fit.logs()
    assert (type(error).__name__, str(error)) == ("Overdrawn", "savings lacks 4")
    assert "in withdraw" in str(error.__cause__)
    assert get_future(NAMES["double"]).result().tolist() == [3] * 40_000


@same_python
def test_stored_calls_run_on_this_release_and_add_to_their_run(tmp_path):
    """As a job does that is waiting, or loses a pod, during an upgrade."""
    run = Run("delays", "first", local=True)

    def again(name):
        stored = json.loads((tmp_path / "xgbjob/calls" / NAMES[name] / "job.json").read_text())
        job = XGBoostJob.model_validate({"metadata": {"name": name}, "spec": stored["spec"]})
        call = LocalFunctionJob(job, run)
        call.start()
        return reattach(call).result()

    assert xgboost.Booster(model_file=again("fit")).num_boosted_rounds() == 2
    assert again("double").tolist() == [3] * 40_000
    loss = run.summary()["loss"]
    assert (loss.count, loss.last, loss.avg) == (3, 0.5, pytest.approx(5 / 3))


def test_a_stored_run_has_its_parameters_and_summaries():
    run = Run("delays", "first", local=True)
    assert run.parameters() == {"columns": ["day", "city"], "rounds": 2}
    loss = run.summary()["loss"]
    assert (loss.count, loss.min, loss.max, loss.avg, loss.last) == (2, 0.5, 4, 2.25, 4)
    assert loss.stddev == pytest.approx(3.5 / 2**0.5)
    table = subprocess.check_output([sys.executable, "-m", "xgbjob", "runs", "delays", "--local"], text=True)
    assert table.splitlines()[1].split()[:3] == ["delays", "first", "3"]
