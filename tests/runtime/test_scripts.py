"""`spec.script` under `xgbjob run`: what every convention promises, and the examples."""

import json
import os
import pickle
import signal
import tarfile
from pathlib import Path

import xgboost
import yaml

from tests.runtime.jobs import LocalJob, eventually, is_alive, run

EXAMPLES = Path(__file__).parents[2] / "examples"


def shell(program, *arguments, workers=1, script=None, **spec):
    """A job that runs a shell program, which gets `arguments` as $1 and so on."""
    command = ["sh", "-c", program, "sh", *map(str, arguments)]
    return {"workers": workers, "script": {"command": command} | (script or {})} | spec


def example(name, folder):
    """The example's job, with its ConfigMap as a folder, and its data found from anywhere."""
    code, job = yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text())
    (folder / "code").mkdir(exist_ok=True)
    for file, text in code["data"].items():
        (folder / "code" / file).write_text(text)
    script = job["spec"]["script"]
    script["source"] = script.pop("configMap") and "code"
    for channel in script["channels"].values():
        channel["uri"] = EXAMPLES / channel["uri"]
    return job


def test_the_xgboost_example_trains_one_model_on_all_ranks(tmp_path):
    done = run(example("script", tmp_path), tmp_path).succeeded()
    assert xgboost.Booster(model_file=done.model_path).num_boosted_rounds() == 50
    assert done.status["progress"] == {"round": 50, "rounds": 50}
    assert 0.3 < done.status["metrics"]["train-logloss"] < 0.55
    assert done.status["model"]["uri"] == str(done.model_path)


def test_the_kubeflow_example_runs_the_masters_own_command(tmp_path):
    done = run(example("kubeflow", tmp_path), tmp_path).succeeded()
    assert xgboost.Booster(model_file=done.model_path).num_boosted_rounds() == 20
    assert done.status["progress"]["round"] == 20


def test_a_sagemaker_script_whose_first_host_has_no_data_survives_a_kill(tmp_path):
    document = example("sagemaker", tmp_path)
    (rows := tmp_path / "rows").mkdir()
    (rows / "a-empty").touch()
    for part in (EXAMPLES / "data/libsvm/train").iterdir():
        (rows / part.name).write_text(part.read_text() + "1 9:1\n" * (part.name == "part-1"))  # One is wider.
    document["spec"]["script"]["channels"]["train"]["uri"] = rows
    code, gate = tmp_path / "code/lateness.py", tmp_path / "gate"
    hold = f"""
import time, xgboost
class Hold(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        while model.num_boosted_rounds() == 20 and not os.path.exists({str(gate)!r}):
            time.sleep(0.05)
def fit("""
    code.write_text(
        code.read_text()
        .replace("def fit(", hold)
        .replace('"dtrain": dtrain,\n', '"dtrain": dtrain, "callbacks": [Hold()],\n')
    )
    document["spec"]["script"]["hyperparameters"]["num_round"] = 30
    with LocalJob(document, tmp_path) as job:
        saved = Path(job.wait_for(lambda status: "checkpoint" in status)["checkpoint"]["uri"])
        eventually((saved / "xgboost-checkpoint.19").exists)
        os.kill(job.pid(1), signal.SIGKILL)
        gate.touch()
        job.succeeded()
    booster = pickle.loads((job.output / "model/xgboost-model").read_bytes())
    assert (booster.num_boosted_rounds(), booster.num_features()) == (30, 10)
    assert (job.output / "importance.csv").exists()
    assert "Round 20 of 30" in job.log
    assert "127.0.100.100 has no training data" in job.log
    assert job.status["restarts"] == 1
    assert job.status["metrics"]["validation:logloss"] == job.status["metrics"]["validation-logloss"]
    assert sorted(path.suffix for path in saved.iterdir()) == [f".{last}" for last in range(25, 30)]


def test_a_launcher_finds_its_code_and_arguments_and_its_failure_file_is_the_message(tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "launcher.py").write_text(
        "import json, os, subprocess, sys\n"
        "os.chdir(json.loads(os.environ['SM_TRAINING_ENV'])['module_dir'])\n"
        "sys.exit(subprocess.call(['./_steps/train.sh', *json.loads(os.environ['SM_USER_ARGS'])]))\n"
    )
    (code / "_steps").mkdir()
    (code / "_steps/train.sh").write_text(
        '#!/bin/sh\necho "got $*" >"$SM_OUTPUT_DIR/failure"; echo noise; exit 42'
    )
    with tarfile.open(tmp_path / "sourcedir.tar.gz", "w:gz") as archive:
        archive.add(code, ".")
    script = {
        "convention": "sagemaker",
        "source": "sourcedir.tar.gz",
        "command": ["python", "launcher.py"],
        "hyperparameters": {"task": "$(id) train", "k": 2},
    }
    message = run({"script": script}, tmp_path).failed("ScriptFailed")
    assert message == "The script exited with code 42 on rank 0 (worker-0): got -k 2 --task $(id) train"


def test_the_first_cause_is_named_and_not_a_peer_that_lost_it(tmp_path):
    program = """
    case $DMLC_TASK_ID in
      0) echo "src/collective/allreduce.cc: Connection reset by peer"; touch "$1"; exit 1 ;;
      1) until [ -e "$1" ]; do sleep 0.1; done; sleep 0.3; echo "no such column: y" >&2; exit 3 ;;
      2) sleep 600 ;;
    esac"""
    done = run(shell(program, tmp_path / "lost", workers=3), tmp_path)
    assert (
        done.failed("ScriptFailed") == "The script exited with code 3 on rank 1 (worker-1): no such column: y"
    )
    assert done.status["restarts"] == 0


def test_death_by_a_signal_restarts_the_group_with_its_checkpoints_though_a_peer_fails(tmp_path):
    program = """
    cd "$XGBJOB_CHECKPOINT_DIR"
    if [ -e deep/1 ]; then cat deep/* >"$XGBJOB_OUTPUT_DIR/seen-$DMLC_TASK_ID"; exit; fi
    mkdir -p deep; echo "$DMLC_TASK_ID" >"deep/$DMLC_TASK_ID"; echo stale >"$XGBJOB_OUTPUT_DIR/stale"
    touch "$1-$DMLC_TASK_ID"; until [ -e "$1-0" -a -e "$1-1" ]; do sleep 0.1; done
    if [ "$DMLC_TASK_ID" = 1 ]; then echo $$ >"$1-pid"; kill -9 $$; fi
    until [ -s "$1-pid" ] && ! kill -0 "$(cat "$1-pid")"; do sleep 0.01; done; exit 1"""
    done = run(shell(program, tmp_path / "ready", workers=2), tmp_path).succeeded()
    assert [(done.output / f"seen-{rank}").read_text() for rank in (0, 1)] == ["0\n1\n"] * 2
    assert not (done.output / "stale").exists()
    assert done.status["restarts"] == 1


def test_a_lost_tracker_restarts_the_group_and_a_killed_runner_leaves_nothing(tmp_path):
    program = """
    cd "$XGBJOB_CHECKPOINT_DIR"; [ -e started ] && start=2 || start=1
    sleep 600 & echo $! >"$1-$start"; touch started; wait"""
    with LocalJob(shell(program, tmp_path / "pid"), tmp_path) as job:
        job.wait_for(lambda status: "checkpoint" in status)
        os.kill(job.tracker_pid, signal.SIGKILL)
        eventually(lambda: (tmp_path / "pid-2").exists() and (tmp_path / "pid-2").read_text())
        first, second = (int((tmp_path / f"pid-{start}").read_text()) for start in (1, 2))
        eventually(lambda: not is_alive(first))
        assert is_alive(second)
    eventually(lambda: not is_alive(second))


def test_stopping_reaches_grandchildren_and_keeps_what_they_save(tmp_path):
    program = """
    [ -e "$XGBJOB_CHECKPOINT_DIR/saved" ] && exit
    (trap '' TERM; exec sleep 600) & echo $! >"$1"
    (trap 'sleep 0.2; touch "$XGBJOB_CHECKPOINT_DIR/saved"; exit' TERM; touch "$1-set"; sleep 600 & wait) &
    wait"""
    spec = shell(program, stubborn := tmp_path / "pid", script={"gracePeriodSeconds": 2})
    with LocalJob(spec, tmp_path) as job:
        eventually((tmp_path / "pid-set").exists)
        assert job.interrupt().status["phase"] == "Suspended"
    eventually(lambda: not is_alive(int(stubborn.read_text())))
    run(spec, tmp_path).succeeded()


def test_each_gpu_gets_a_process_and_its_own_files(tmp_path):
    for name in ("a/1.csv", "a/2.csv", "b/3.csv"):
        (path := tmp_path / "rows" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    program = """
    files() { cd "$1" && find . -type f | sort; }
    found="$(files "$XGBJOB_CHANNEL_MY_SHARE") + $(files "$XGBJOB_CHANNEL_ALL")"
    echo $DMLC_NUM_WORKER $CUDA_VISIBLE_DEVICES $found >"$XGBJOB_OUTPUT_DIR/$DMLC_TASK_ID"
    echo "{}" >"$XGBJOB_OUTPUT_DIR/report.json"
    python -c 'import importlib.util as u, sys; sys.exit(bool(u.find_spec("sagemaker_containers")))'"""
    channels = {"my-share": {"uri": "rows", "distribution": "Sharded"}, "all": {"uri": "rows/*/3.csv"}}
    spec = shell(program, workers=2, script={"channels": channels}, resources={"gpu": 2})
    done = run(spec, tmp_path, env={"CUDA_VISIBLE_DEVICES": "4,5,6,7"}).succeeded()
    assert [(done.output / str(rank)).read_text().strip() for rank in range(4)] == [
        "4 4,5 ./a/1.csv + ./b/3.csv",
        "4 5,4 ./a/2.csv + ./b/3.csv",
        "4 6,7 ./b/3.csv + ./b/3.csv",
        "4 7,6 + ./b/3.csv",
    ]
    assert json.loads((done.output / "script/report.json").read_text()) == {}
    assert done.report["task"] == "script"


def test_scores_printed_through_the_communicator_meet_the_gate_past_a_slow_pattern(tmp_path):
    program = """
import os, xgboost, xgbjob_script
print("a" * 60 + "!", "loss is 0.25", sep="\\n")
with xgbjob_script.communicator():
    rows = xgboost.DMatrix([[0], [1]], [0, 1])
    booster = xgboost.train({}, rows, 3, evals=[(rows, "train")])
booster.save_model(os.environ["XGBJOB_MODEL_DIR"] + "/model.json")"""
    metrics = [{"name": "slow", "regex": "^(a+)+$"}, {"name": "loss", "regex": "loss is (.*)"}]
    script = {"command": ["python", "-c", program], "metrics": metrics}
    done = run({"workers": 2, "script": script, "require": [{"metric": "train-rmse", "max": 0.01}]}, tmp_path)
    assert "train-rmse is 0.256," in done.failed("QualityGate")  # 0.5 * 0.8 ** 3, with both ranks' rows.
    assert (done.status["metrics"]["loss"], done.status["progress"]["round"]) == (0.25, 3)
    assert "The pattern of the metric slow is too slow" in done.status["warnings"][0]
    assert not (done.output / "model").exists()


def test_a_quiet_script_has_stalled_only_if_the_manifest_says_so(tmp_path):
    program = '[ -e "$1" ] && exit; touch "$1"; sleep 600'
    done = run(shell(program, tmp_path / "once", runPolicy={"stallTimeoutSeconds": 3}), tmp_path).succeeded()
    assert any("has printed nothing for 3 s" in status.get("message", "") for status in done.statuses)


def test_kubeflows_master_decides(tmp_path):
    script = {"convention": "kubeflow", "master": {"command": ["echo", "$(RANK) of $(WORLD_SIZE) $(HOME)"]}}
    done = run(shell("sleep 600", workers=2, script=script), tmp_path).succeeded()
    assert "[worker-0] 0 of 2 $(HOME)" in done.log


def test_a_restart_finds_its_code_and_channels_anew_and_its_checkpoints_in_order(tmp_path):
    for folder, name in (("code", "setting"), ("rows", "a.csv")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(name)
    program = """
    set -e; mv setting moved; mkdir "$XGBJOB_CHANNEL_ROWS/unpacked"; rm "$XGBJOB_CHANNEL_ROWS/a.csv"
    cd "$XGBJOB_CHECKPOINT_DIR"
    if [ -e a ]; then ls -tr >"$XGBJOB_OUTPUT_DIR/order"; exit; fi
    for name in c b a; do touch $name; until [ -e "$1"/*/*/checkpoints/$name ]; do sleep 0.05; done; done
    touch "$1-saved"; sleep 600"""
    script = {"source": "code", "channels": {"rows": {"uri": "rows"}}}
    spec = shell(program, tmp_path / "home", script=script, checkpoint={"uri": str(tmp_path / "home")})
    with LocalJob(spec, tmp_path) as job:
        eventually((tmp_path / "home-saved").exists)
        os.kill(job.tracker_pid, signal.SIGKILL)
        job.succeeded()
    assert (job.output / "order").read_text().split() == ["c", "b", "a"]


def test_a_crash_that_only_looks_like_a_lost_peer_counts_against_the_limit(tmp_path):
    program = '[ $DMLC_TASK_ID = 0 ] && exit; echo "Connection refused by the database"; kill -SEGV $$'
    done = run(shell(program, workers=2, runPolicy={"backoffLimit": 0}), tmp_path)
    assert "worker-1 was killed by SIGSEGV" in done.failed("BackoffLimitExceeded")
