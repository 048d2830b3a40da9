"""What is kept of the logs of processes that are gone, and what the report says of their loss."""

import os
import signal
import sys

from tests.runtime.jobs import LocalJob, eventually, loads, run
from xgbjob_worker import log_tails
from xgbjob_worker.output.kept_logs import StoredLogs
from xgbjob_worker.storage import Folder


def spec(folder, **fields):
    (folder / "rows.csv").write_text("x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(200)))
    data = {"train": str(folder / "rows.csv"), "label": "y"}
    return {"workers": 2, "data": data, "train": {"rounds": 400}, **fields}


def stored(folder):
    return StoredLogs(Folder(str(folder / "xgbjob-runs/test/.jobs/logs"))).read(None)


def texts(data, replica, attempt):
    return "\n".join(line.text for line in log_tails.parse(data) if line.attempt == (replica, attempt))


def test_a_lost_worker_s_and_a_lost_tracker_s_lines_and_causes_reach_the_results(tmp_path):
    with LocalJob(spec(tmp_path), tmp_path, brake_at=5) as job:
        job.wait_for_round(5)
        os.kill(job.pid(rank=1), signal.SIGTERM)
        job.wait_for(lambda status: status["restarts"] == 1 and status["phase"] == "Running")
        eventually(lambda: "Generation 2 starts" in texts(stored(tmp_path), "tracker", 0))
        os.kill(job.tracker_pid, signal.SIGKILL)
        job.wait_for(lambda status: status["restarts"] == 2)
        job.succeeded()

    causes = [cause for recovery in job.report["recoveries"] for cause in recovery["causes"]]
    assert [(cause["replica"], cause["attempt"], cause["reason"]) for cause in causes] == [
        ("worker-1", 0, "Terminated"),
        ("tracker", 0, "Crashed"),
    ]
    assert "tracker was killed by SIGKILL" in (job.output / "report.html").read_text()
    kept = (job.output / "logs" / "train.log").read_bytes()
    assert "logs/train.log" in job.report["outputs"]
    assert texts(kept, "worker-1", 0).endswith("--- Terminated: worker-1 was told to stop (SIGTERM)")
    assert texts(kept, "tracker", 0).endswith("--- Crashed: tracker was killed by SIGKILL")
    assert "Generation 1 starts" in texts(kept, "tracker", 1)
    for index, attempt in (0, 0), (1, 0), (1, 1):
        own = texts(kept, f"worker-{index}", attempt)
        assert f"Rank {index} of 2 holds 100 rows" in own
        assert loads(own) == 1


def test_a_failed_script_s_output_is_kept_at_home_and_leaves_earlier_results_alone(tmp_path):
    def script(source):
        command = [sys.executable, "-c", source]
        return {"script": {"command": command}, "output": str(tmp_path / "out"), "overwrite": True}

    def results():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}

    run(script("print('all is well')"), tmp_path).succeeded()
    before = results()
    assert "all is well" in texts(before[tmp_path / "out/logs/script.log"], "worker-0", 0)

    run(script("import os; os.write(2, b'native \\x1b[2J\\n'); os._exit(3)"), tmp_path).failed("ScriptFailed")
    assert results() == before
    assert "native \\x1b[2J" in texts(stored(tmp_path), "worker-0", 0)
    assert b"all is well" not in stored(tmp_path)
