"""Whole jobs on a folder that also takes their checkpoints and results."""

import numpy as np
import pandas as pd
import xgboost

from tests.runtime.jobs import manifest, run


def test_jobs_train_on_vectors_and_predict_into_their_input(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 2))
    vectors = [{"type": 1, "size": None, "indices": None, "values": row} for row in rows]
    frame = pd.DataFrame({"features": vectors, "y": rows[:, 1]}, pd.RangeIndex(7, 307, name="id"))
    (tmp_path / "d").mkdir()
    frame.to_parquet(tmp_path / "d/rows.parquet")
    inside = ("--checkpoint-dir", "d/runs")

    training = {"data": {"train": "d", "label": "y"}, "train": {"rounds": 3}, "output": "d"}
    trained = run(manifest(training, "train"), tmp_path, *inside).succeeded()
    matrix = xgboost.DMatrix(rows, frame.y, feature_names=["features_0", "features_1"])
    expected = xgboost.train({}, matrix, 3).predict(matrix)

    predicting = {"data": {"test": "d"}, "predict": {"model": "d", "keep": ["id"]}, "output": "d/scored"}
    for _ in range(2):
        run(manifest(predicting, "predict"), tmp_path, *inside).succeeded()
        predictions = pd.read_parquet(tmp_path / "d/scored/predictions")
        assert predictions.id.tolist() == list(frame.index)
        np.testing.assert_allclose(predictions.prediction, expected, atol=1e-6)
    assert run(manifest(training, "train"), tmp_path, *inside).succeeded().sha256 == trained.sha256
