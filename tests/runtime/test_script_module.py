"""`xgbjob_script` and SageMaker's checkpointing, as a script imports them."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import xgboost

import xgbjob_worker.kinds.script

ROWS = xgboost.DMatrix(np.arange(40).reshape(20, 2), np.arange(20))


@pytest.fixture
def checkpointing(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(xgbjob_worker.kinds.script.__file__).with_name("python-path"))
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    return importlib.import_module("sagemaker_xgboost_container.checkpointing")


def train(checkpointing, rounds, **more):
    arguments = {"params": {"nthread": 1}, "dtrain": ROWS, "num_boost_round": rounds} | more
    return checkpointing.train(arguments, "/opt/ml/checkpoints")


def test_training_resumes_past_a_torn_checkpoint_to_the_unbroken_model(checkpointing, tmp_path, capsys):
    train(checkpointing, 11)
    torn = tmp_path / "checkpoints/xgboost-checkpoint.10"
    torn.write_bytes(torn.read_bytes()[:200])
    resumed = train(checkpointing, 12, evals=[(ROWS, "train")])
    assert resumed.save_raw() == xgboost.train({"nthread": 1}, ROWS, 12).save_raw()
    assert "which is damaged\nRound 10 of 12\n[10]\ttrain-rmse:" in capsys.readouterr().out
    assert sorted(int(path.suffix[1:]) for path in torn.parent.iterdir()) == [7, 8, 9, 10, 11]
    assert train(checkpointing, 12).num_boosted_rounds() == 12


def test_rounds_are_added_to_an_initial_model_once(checkpointing):
    initial = xgboost.train({"nthread": 1}, ROWS, 4)
    assert [train(checkpointing, n, xgb_model=initial).num_boosted_rounds() for n in (2, 3, 3)] == [6, 7, 7]


def test_the_two_halves_work_with_plain_training(checkpointing, tmp_path):
    for rounds in (2, 5):
        booster, done = checkpointing.load_checkpoint(tmp_path)
        callbacks = [checkpointing.save_checkpoint(tmp_path, max_to_keep=1)]
        xgboost.train({"nthread": 1}, ROWS, rounds - done, xgb_model=booster, callbacks=callbacks)
    assert [path.name for path in tmp_path.iterdir()] == ["xgboost-checkpoint.4"]


def test_each_model_of_a_script_resumes_from_its_own_checkpoints(
    checkpointing, monkeypatch, tmp_path, capsys
):
    monkeypatch.setenv("XGBJOB_CHECKPOINT_DIR", str(tmp_path))
    grid = [{"nthread": 1, "max_depth": depth} for depth in (1, 2, 3)]
    for rounds in (2, 4):
        script = importlib.reload(checkpointing.xgbjob_script)
        models = [script.train(params, ROWS, rounds).save_raw() for params in grid]
        assert models == [xgboost.train(params, ROWS, rounds).save_raw() for params in grid]
    assert capsys.readouterr().out.count("Round 2 of 4") == 3
