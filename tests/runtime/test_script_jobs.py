"""A script job gives what it would on a fresh machine with no fault, whatever ran before it."""

import json
import os
import re
import shutil

import numpy as np
import xgboost
import yaml

from tests.released.record_script import MODIFIED, TARGET
from tests.runtime.jobs import run
from tests.runtime.test_scripts import shell

PROGRAM = """
import os, signal, sys, numpy, xgboost, xgbjob_script
from pathlib import Path

class Crash(xgboost.callback.TrainingCallback):
    def after_iteration(self, model, epoch, evals_log):
        if epoch == 4 and name == "second" and rank == 0 and not Path("crashed").exists():
            Path("crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

def fit(train, depth):
    history, stop = {}, xgboost.callback.EarlyStopping(rounds=4, save_best=True)
    mine = slice(0, 330) if rank == 0 else slice(330 + rank - 1, None, world - 1)
    rows = xgboost.QuantileDMatrix(x[:500][mine], y[:500][mine])
    held = xgboost.QuantileDMatrix(x[500:][rank::world], y[500:][rank::world], ref=rows)
    params = {"max_depth": depth} | ({"subsample": 0.7, "colsample_bynode": 0.7} if same_draws else {})
    booster = train(params, rows, 50, evals=[(held, "held")], evals_result=history, callbacks=[Crash(), stop])
    return booster.save_raw(), history

name, world = sys.argv[1], int(os.environ["DMLC_NUM_WORKER"])
x = numpy.random.default_rng(0).normal(size=(700, 5))
x, y = x[:, :4], x[:, 0] + x[:, 4]
same_draws = "rng_state" in xgboost.train({}, xgboost.DMatrix(x, y), 1).save_config()
for depth in map(int, sys.argv[2:]):
    with xgbjob_script.communicator() as rank:
        ours = fit(xgbjob_script.train, depth)
    with xgbjob_script.communicator():
        same = xgboost.collective.get_world_size() == world and ours == fit(xgboost.train, depth)
    rounds = len(ours[1]["held"]["rmse"])
    Path(os.environ["XGBJOB_OUTPUT_DIR"], f"{name}-{depth}").write_text(f"{same} {rounds}")
"""


def test_two_programs_with_several_communicators_survive_a_crash_and_a_change_of_workers(tmp_path):
    (tmp_path / "fit.py").write_text(PROGRAM)
    spec = shell("python fit.py first 2 3 && python fit.py second 2", workers=2)
    done = run(spec, tmp_path).succeeded()
    results = [(done.output / name).read_text().split() for name in ("first-2", "first-3", "second-2")]
    assert [same for same, _ in results] == ["True"] * 3
    assert (done.status["restarts"], done.status["warnings"]) == (1, [])

    def first_rounds(job):
        return [line.split()[2] for line in job.log.splitlines() if line.startswith("[worker-0] Round")]

    stops = [rounds for _, rounds in results]
    assert first_rounds(done) == ["0", "0", "0", *stops[:2], "5"]
    assert first_rounds(run(spec | {"workers": 3}, tmp_path).succeeded()) == stops


def test_two_communicators_at_once_are_refused(tmp_path):
    program = "import xgbjob_script as s\nwith s.communicator(), s.communicator(): pass"
    done = run({"workers": 2, "script": {"command": ["python", "-c", program]}}, tmp_path)
    assert "opens two communicators at once" in done.failed("ScriptFailed")


REMEMBER = """
cd "$XGBJOB_CHECKPOINT_DIR"; for file in "$XGBJOB_CHANNEL_ROWS"/a; do
  [ -e $file ] || continue
  [ -e model ] || echo "$RATE $(cat $file)" >model
  cp model "$XGBJOB_MODEL_DIR"; echo . >>starts; cp starts "$XGBJOB_OUTPUT_DIR"
done"""


def test_other_env_or_rows_start_afresh_but_not_other_workers_credentials_or_times(tmp_path):
    (rows := tmp_path / "rows").mkdir()

    def again(rate, text, workers=1, key="old", modified=MODIFIED):
        for name in "ab":
            (rows / name).write_text(text)
            os.utime(rows / name, (modified, modified))
        env = [{"name": "RATE", "value": rate}, {"name": "AWS_SECRET_ACCESS_KEY", "value": key}]
        channels = {"rows": {"uri": "rows", "distribution": "Sharded"}}
        done = run(
            shell(REMEMBER, workers=workers, env=env, script={"channels": channels}), tmp_path
        ).succeeded()
        starts = (done.output / "starts").read_text().count(".")
        return (done.output / "model/model").read_text(), starts, " ".join(done.status["warnings"])

    assert again("hunter2", "x") == ("hunter2 x\n", 1, "")
    assert again("hunter2", "x", workers=3, key="new", modified=MODIFIED + 1) == ("hunter2 x\n", 2, "")
    model, starts, _ = again("slow", "x")
    assert (model, starts) == ("slow x\n", 1)
    model, starts, warning = again("slow", "y")
    assert (model, starts) == ("slow y\n", 1)
    assert warning.endswith("differs from the last of its name in its channels.")
    ours = [path for path in (tmp_path / "xgbjob-runs").rglob("*") if path.suffix in (".json", ".html")]
    assert ours
    assert not any("hunter2" in path.read_text() for path in ours)


def test_the_files_of_all_processes_are_kept(tmp_path):
    program = """
    cd "$XGBJOB_OUTPUT_DIR"; echo $DMLC_TASK_ID >scores.csv; echo same >notes
    echo $((DMLC_TASK_ID / 3)) >"$XGBJOB_MODEL_DIR/model.ubj"
    case $DMLC_TASK_ID in 0) echo file >logs ;; 2) mkdir logs; echo inner >logs/a ;; esac"""
    spec = shell(program, workers=2, resources={"gpu": 2})
    done = run(spec, tmp_path, env={"CUDA_VISIBLE_DEVICES": "0,1,2,3"}).succeeded()
    expected = {"scores.csv": "0", "notes": "same", "logs": "file", "model/model.ubj": "0"}
    expected |= {f"rank-{rank}/scores.csv": str(rank) for rank in (1, 2, 3)}
    expected |= {"rank-2/logs/a": "inner", "rank-3/model/model.ubj": "1"}
    assert {name: (done.output / name).read_text().strip() for name in done.report["results"]} == expected
    assert os.listdir(done.output / "model") == ["model.ubj"]  # noqa: PTH208
    assert "All are kept: see rank-1/scores.csv" in done.status["warnings"][0]


def released(tmp_path, **spec):
    """Runs the job of which release 0.1.0 left half, and checks that it stays whole."""
    if not (shop := tmp_path / "shop").exists():
        shutil.copytree(TARGET, shop)
        os.utime(shop / "rows.csv", (MODIFIED, MODIFIED))
    code, job = yaml.safe_load_all((shop / "job.yaml").read_text())
    (tmp_path / "train.py").write_text(code["data"]["train.py"])
    job["spec"] |= spec
    job["spec"]["script"] |= {"configMap": None, "source": "train.py"}
    done = run(job, tmp_path, "--claim", f"shop={shop}", "--checkpoint-dir", shop / "home").succeeded()
    for path in TARGET.rglob("xgboost-checkpoint.*"):
        assert (shop / path.relative_to(TARGET)).read_bytes() == path.read_bytes()
    return done


def test_checkpoints_of_the_first_release_resume_at_their_rounds(tmp_path):
    done = released(tmp_path)
    rounds = set(map(int, re.findall(r"Round (\d+) of", done.log)))
    assert rounds == {3, *range(12, 21)}
    assert done.status["warnings"] == []
    table = np.loadtxt(TARGET / "rows.csv", delimiter=",")
    rows = xgboost.DMatrix(table[:, 1:], table[:, 0])
    resumed = xgboost.Booster(model_file=done.output / "model/depth-2.ubj")
    assert resumed.num_boosted_rounds() == 20
    assert np.allclose(
        resumed.predict(rows), xgboost.train({"max_depth": 2}, rows, 20).predict(rows), atol=1e-4
    )


def test_checkpoints_of_the_first_release_are_left_by_a_job_with_env(tmp_path):
    done = released(tmp_path, env=[{"name": "SEED", "value": "2"}])
    assert "Round 0 of 20" in done.log
    assert "are not used: this job sets env" in done.status["warnings"][0]

    # So is the output that came of them, for which this job's stands in.
    output, shop = shutil.move(done.output, tmp_path / "out"), tmp_path / "shop"
    shutil.rmtree(done.output.parent)
    report = json.loads((output / "report.json").read_text())
    report["job"]["fingerprint"] = json.loads((shop / "home/depths/.fingerprint.json").read_text())["former"]
    (output / "report.json").write_text(json.dumps(report | {"outputs": None}))
    job = yaml.safe_load((tmp_path / "job.yaml").read_text())
    places = ["--claim", f"shop={shop}", "--checkpoint-dir", shop / "home", "--output", output]
    assert "other data or parameters" in run(job, tmp_path, *places).failed("OutputExists")
