import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
import xgboost
import yaml
from click.testing import CliRunner

from xgbjob.cli import main
from xgbjob_api.quantity import amount
from xgbjob_api.sizing import RECORDER, TRACKER_MODEL_COPIES
from xgbjob_api.spec import Resources
from xgbjob_worker.boosting import trial
from xgbjob_worker.data import sampling

TRAIN = {"data": {"train": "rows.csv", "label": "y"}, "train": {"rounds": 10}}


@pytest.fixture
def validate(tmp_path):
    rows = np.random.default_rng(0).integers(0, 9, (500, 3))
    np.savetxt(tmp_path / "rows.csv", rows, "%d", ",", header="a,b,y", comments="")
    matrix = xgboost.DMatrix(rows[:, :2], rows[:, 2], feature_names=["a", "b"], nthread=1)
    xgboost.train({"nthread": 1}, matrix, 1).save_model(tmp_path / "model.ubj")

    def invoke(spec, *flags):
        job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "job"}}
        (tmp_path / "job.yaml").write_text(json.dumps(job | {"spec": spec}))
        return CliRunner().invoke(main, ["validate", str(tmp_path / "job.yaml"), "--estimate", *flags])

    return invoke


def test_a_window_counts_back_from_now(validate, tmp_path):
    today = datetime.now(UTC).date()
    rows = [f"{today - timedelta(days)},{days},{days % 2}" for days in range(-5, 100)]
    (tmp_path / "days.csv").write_text("\n".join(["date,a,y", *rows]))
    data = {"train": "days.csv", "label": "y", "filter": [{"column": "date", "last": "30d"}]}
    answer = json.loads(validate(TRAIN | {"data": data}, "--json").stdout)
    assert answer["rows"] == {"train": 30}
    assert any(note.startswith("the window is ") for note in answer["notes"])


def test_the_answer_can_be_pasted_and_then_draws_no_warning(validate):
    short = validate(TRAIN | {"resources": {"memory": "50Mi"}})
    assert short.exit_code == 0
    assert "memory is 50Mi, less than the estimated peak" in short.stderr
    pasted = yaml.safe_load(short.stdout)
    assert 100e6 < amount(Resources(**pasted["resources"]).memory) < 300e6
    assert "warning" not in validate(TRAIN | pasted).stderr


def test_a_note_says_when_the_claim_has_no_room_for_the_margins(validate):
    def notes(**checkpoint):
        return json.loads(validate(TRAIN | {"checkpoint": checkpoint}, "--json").stdout)["notes"]

    (note,) = notes(size="8Ki")
    assert note.startswith("a claim of 8Ki may have no room for the margins")
    assert notes(size=note.split()[-1]) == notes() == []


def test_a_champion_and_mlflows_client_count(validate):
    def peaks(held_out, **more):
        spec = TRAIN | {"data": TRAIN["data"] | held_out} | more
        return json.loads(validate(spec, "--json").stdout)["peakBytes"]

    split, apart, promote = {"split": {"test": 0.2}}, {"test": "rows.csv"}, {"to": "current"}
    plain, promoting = peaks(split), peaks(split, promote=promote)
    assert promoting["scratch"] == 2 * plain["scratch"]
    assert all(promoting[name] > plain[name] for name in ("memory", "trackerMemory"))
    assert peaks(apart, promote=promote)["scratch"] == 1.5 * peaks(apart)["scratch"]
    tracked = peaks(split, tracking={"mlflow": {"uri": "http://127.0.0.1:1", "experiment": "none"}})
    assert tracked == plain | {"trackerMemory": plain["trackerMemory"] + RECORDER}


def test_a_note_says_where_no_champion_was_found_to_continue(validate):
    to, data = "{namespace}/current", TRAIN["data"] | {"split": {"test": 0.2}}
    spec = {"data": data, "train": {"rounds": 1, "initialModel": to}, "promote": {"to": to}}
    (note,) = json.loads(validate(spec, "--json").stdout)["notes"]
    assert note.startswith("default/current has no model yet")


def model_bytes(validate, data, rounds, params):
    """The size that the estimate takes the model to have, by what it adds to the tracker."""
    specs = [{"data": data, "train": {"rounds": count, "params": params}} for count in (1, rounds)]
    idle, full = (json.loads(validate(spec, "--json").stdout)["peakBytes"]["trackerMemory"] for spec in specs)
    return (full - idle) / TRACKER_MODEL_COPIES


def test_a_large_model_is_measured_on_the_sample(validate, tmp_path):
    rows, params = np.loadtxt(tmp_path / "rows.csv", delimiter=",", skiprows=1), {"max_depth": 12, "gamma": 5}
    matrix = xgboost.DMatrix(rows[:, :2], rows[:, 2], nthread=1)
    real = len(xgboost.train(params | {"nthread": 1}, matrix, 300).save_raw("ubj"))
    assert model_bytes(validate, TRAIN["data"], 300, params) == pytest.approx(real, rel=0.3)


@pytest.mark.parametrize(
    ("data", "objective"),
    [({}, "multi:softprob"), ({"group": "a"}, "rank:ndcg"), ({"categorical": ["a"]}, "reg:squarederror")],
)
def test_a_trial_of_one_round_on_some_rows_is_scaled_up(validate, monkeypatch, data, objective):
    monkeypatch.setattr(trial, "SECONDS", 0)
    monkeypatch.setattr(sampling, "KEPT_VALUES", 300)
    job = TRAIN["data"] | data, 1000, {"objective": objective, "max_depth": 12}
    measured = model_bytes(validate, *job)
    monkeypatch.setattr(trial, "SMALL_MODEL_BYTES", 1 << 40)
    assert 500_000 < measured < 0.9 * model_bytes(validate, *job)


def test_a_claim_is_read_from_its_folder(validate, tmp_path):
    spec = TRAIN | {"data": {"train": "pvc://rows/rows.csv", "label": "y"}, "resources": {"gpu": 1}}
    assert "pass --claim rows=DIR" in validate(spec).stderr
    answer = json.loads(validate(spec, "--json", "--claim", f"rows={tmp_path}").stdout)
    assert (answer["rows"], answer["features"]) == ({"train": 500}, 2)
    assert amount(answer["gpuMemory"]) > answer["peakBytes"]["gpuMemory"] > 0


@pytest.mark.parametrize("task", ["evaluate", "predict"])
def test_a_job_that_applies_a_model_is_estimated(validate, task):
    label = {"label": "y"} if task == "evaluate" else {}
    result = validate({"data": {"test": "rows.csv", **label}, task: {"model": "model.ubj"}}, "--json")
    assert json.loads(result.stdout)["rows"] == {"test": 500}


def test_each_party_gets_its_own_estimate(validate):
    parties = [{"name": name, "data": {"train": "rows.csv"}} for name in ("north", "south")]
    spec = {
        "data": {"label": "y"},
        "train": {"rounds": 1},
        "federated": {"split": "horizontal", "parties": parties},
    }
    answers = map(json.loads, validate(spec, "--json").stdout.splitlines())
    assert [(each["party"], each["rows"]["train"]) for each in answers] == [("north", 500), ("south", 500)]


@pytest.mark.parametrize(
    ("spec", "code", "words"),
    [
        (TRAIN | {"data": {"train": "absent.csv", "label": "y"}}, 1, "DataNotFound"),
        ({"script": {"command": ["true"]}}, 2, "reads its own data"),
    ],
)
def test_what_cannot_be_estimated_says_why(validate, spec, code, words):
    result = validate(spec)
    assert (result.exit_code, result.stdout) == (code, "")
    assert words in result.stderr
