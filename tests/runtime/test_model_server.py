"""The output's MLflow folder, in a real server that has no xgbjob, against a real `predict` job."""

import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import xgbjob
from tests import model_server
from tests.runtime import orders
from tests.runtime.jobs import run


def test_a_server_answers_raw_rows_as_a_predict_job_does(tmp_path):
    pq.write_table(orders.table(), tmp_path / "train.parquet")
    train = {"rounds": 10, "threshold": 0.3, "params": {"objective": "binary:logistic"}}
    spec = {"workers": 1, "data": orders.DATA | {"train": "train.parquet"}, "train": train, "output": "out"}
    run(spec, tmp_path).succeeded()
    table = orders.table(80, seed=1, strange=True)
    pq.write_table(table, tmp_path / "test.parquet")
    run(
        {"data": {"test": "test.parquet"}, "predict": {"model": "out"}, "output": "scores"}, tmp_path
    ).succeeded()
    scores = pd.read_parquet(tmp_path / "scores/predictions")
    folder = shutil.copytree(tmp_path / "out/mlflow", tmp_path / "elsewhere")

    for location in (tmp_path / "out", folder, shutil.copy(tmp_path / "out/model/model.ubj", tmp_path)):
        pd.testing.assert_frame_equal(xgbjob.load(location).predict(table), scores, check_exact=True)
    assert {Path(name).suffix for name in zipfile.ZipFile(folder / "code.zip").namelist()} == {".py"}
    assert not list(model_server.BIN.parent.glob("lib/*/site-packages/*xgbjob*"))

    expected = scores.to_dict("records")
    text = orders.as_text(table).to_pylist()
    rows = json.loads(json.dumps(orders.as_dicts(table), default=str).replace("-999.0", "-999"))
    assert {"Atlantis", -999, None} <= {row[name] for row in rows for name in ("city", "cost[usd]")}
    with model_server.served(folder, tmp_path) as server:
        assert server.predict(rows) == expected
        assert server.predict(text) == expected
        assert server.predict(rows[:40] + text[40:]) == expected
        assert [server.predict([row])[0] for row in rows[:30]] == expected[:30]
        split = {"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}
        for body in ({"dataframe_split": split}, {"inputs": rows}, {"instances": rows}):
            assert server.invoke(json.dumps(body)) == expected
        assert server.invoke(pd.DataFrame(text).to_csv(index=False), "text/csv") == expected

        with pytest.raises(model_server.Refused, match=r"400.*'weeks.?' holds numbers, and .?'many"):
            server.predict([rows[0] | {"weeks": "many"}])
        with pytest.raises(model_server.Refused, match=r"400.*missing inputs.*day"):
            server.predict([{"city": "Quito"}])
