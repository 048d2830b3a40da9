"""`xgbjob.load` against the rows and the predictor of a `predict` job."""

import datetime as dt
import gc
import json
import random
import re
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import xgboost
from obstore.store import MemoryStore

import xgbjob
from tests.runtime import orders
from tests.runtime.layouts import ThreadedJob
from xgbjob import XgbjobError
from xgbjob_api.spec import Data, Predict
from xgbjob_worker.boosting.model.export import export_model
from xgbjob_worker.boosting.model.reading import read_model
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.boosting.prediction.signature import signature_of
from xgbjob_worker.data import PredictionParts, Schema
from xgbjob_worker.data.values.cells import cells_of, cells_of_strings
from xgbjob_worker.output.promoted import Pointer, PromotedModels, new_model_folder
from xgbjob_worker.peers import Alone
from xgbjob_worker.storage import Folder, bucket

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/released/fixtures/outputs"


def trained(folder, file, objective, threshold=None, **data):
    """An output folder, and the model's signature."""
    job = ThreadedJob(folder, {"train": str(file), **data}, {"objective": objective}).resize(1).grow(8)
    schema = job.boosters[0]._setup.shard.schema.replace(threshold=threshold)
    model = export_model(job.forest, schema, {})
    (folder / "out/model").mkdir(parents=True)
    (folder / "out/model/model.ubj").write_bytes(model.encode())
    (folder / "out/schema.json").write_text(json.dumps(schema.document()))
    return folder / "out", signature_of(model, schema)


def as_a_job(output, file, **options):
    """What `PredictTask` writes. test_model_server.py compares with a whole job."""
    model, spec = read_model(str(output), "model", Alone()), Predict(model="unused", **options)
    predictor = Predictor(
        model.booster, model.schema, threshold=spec.threshold, contributions=spec.contributions
    )
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(test=str(file))
        parts = PredictionParts(data, Alone(), Path(scratch), schema=model.schema, keep=spec.keep or [])
        tables = [pa.table(b.kept | predictor.predict(b)) for b in map(parts.read, parts.numbers)]
        parts.close()
    return pa.concat_tables(tables).to_pandas()


def assert_same(found, expected):
    pd.testing.assert_frame_equal(
        found.reset_index(drop=True), expected.reset_index(drop=True), check_exact=True
    )


def forms(table):
    frame = table.to_pandas()
    text = frame.select_dtypes(exclude=["number", "datetime"]).columns
    return [
        table,
        pa.concat_tables([table[:1], table[1:]]),
        orders.as_dicts(table),
        frame,
        frame.astype(dict.fromkeys(text, "category")),
        table.to_pandas(types_mapper=pd.ArrowDtype),
    ]


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders")
    pq.write_table(orders.table(), folder / "train.parquet")
    return trained(folder, folder / "train.parquet", "binary:logistic", 0.3, **orders.DATA)[0]


@pytest.mark.parametrize(
    ("objective", "data", "options", "outputs"),
    [
        ("binary:logistic", {}, {"threshold": 0.2}, {"prediction": "string", "probability": "float"}),
        ("binary:logitraw", {"label": "gift"}, {}, {"prediction": "boolean", "margin": "float"}),
        ("multi:softmax", {"label": "store"}, {"contributions": {"top": 3}}, {"prediction": "long"}),
        (
            "count:poisson",
            {"label": "store", "offset": {"column": "weeks", "log": True}},
            {"contributions": {}},
            {"prediction": "float"},
        ),
    ],
)
def test_every_form_of_rows_gets_the_values_of_a_job(tmp_path, objective, data, options, outputs):
    pq.write_table(orders.table(), tmp_path / "train.parquet")
    data = orders.DATA | data | ({"categorical": None} if data.get("label") == "store" else {})
    output, signature = trained(tmp_path, tmp_path / "train.parquet", objective, **data)
    model = xgbjob.load(output, **options)
    assert (signature.inputs, signature.outputs) == (model.columns, outputs)

    for table in (
        orders.table(100, seed=1, strange=True),
        orders.as_text(orders.table(100, 2, strange=True)),
    ):
        pq.write_table(table, tmp_path / "test.parquet")
        expected = as_a_job(output, tmp_path / "test.parquet", **options)
        for rows in (slice(0, 100), slice(0, 40), slice(7, 8)):
            for form in forms(table[rows]):
                assert_same(model.predict(form), expected[rows])
        assert_same(model.predict([]), expected[:0])


def test_a_row_is_read_as_if_it_had_come_alone(output):
    model, rng = xgbjob.load(output, contributions={"top": 9}), random.Random(0)
    day = dt.datetime(2025, 3, 1)
    spellings = {
        "day": [day, day.date(), "2025-03-01", pd.Timestamp(day, tz="UTC"), np.datetime64("2025-03-01")],
        "store": [20, 20.0, "20", "20.0", " 20 ", np.int8(20), Decimal(20)],
        "gift": [True, 1, 1.0, "true", "yes", np.True_],
        "weeks": [1, "1", True, "true", np.float32(1)],
        "cost[usd]": [-999, -999.0, "-999", "-999.00", None, np.nan, pd.NA, "N/A", ""],
        "city": ["Atlantis", None, "-999", 7, 2**70, np.nan],
        "rate": [np.float32(0.1), 0.1, "0.10"],
        "at": [dt.time(9, 30), "09:30", "9:30 am"],
    }
    rows = [{name: rng.choice(values) for name, values in spellings.items()} for _ in range(100)]
    expected = model.predict([{name: values[0] for name, values in spellings.items()}])
    for some in (rows, rows[:30], *([row] for row in rows[:30])):
        for form in (some, pd.DataFrame(some, dtype=object)):
            assert_same(model.predict(form), pd.concat([expected] * len(some)))


def test_python_trims_text_as_arrow_does():
    spaces = [chr(code) for code in range(0x3100) if not chr(code).isalpha()]
    texts = [None, *(f"{space}a{space}" for space in spaces), None]
    ours, theirs = cells_of_strings(texts), cells_of(pa.array(texts), "", from_text=False)
    assert (ours.codes.tolist(), ours.strings, ours.padded) == (
        theirs.codes.tolist(),
        theirs.strings,
        theirs.padded,
    )


def test_options_of_a_call_hold_for_that_call(output, tmp_path):
    pq.write_table(table := orders.table(50, seed=3), tmp_path / "test.parquet")
    model, options = xgbjob.load(output, keep=["id"]), {"threshold": 0.9, "keep": ["CITY", 0]}
    usual = as_a_job(output, tmp_path / "test.parquet", keep=["id"])
    assert (usual.prediction == "yes").tolist() == (usual.probability >= 0.3).tolist()
    for form in (table, table.to_pandas()):
        expected = as_a_job(output, tmp_path / "test.parquet", contributions={}, **options)
        assert_same(model.predict(form, contributions=True, **options), expected)
        assert_same(model.predict(form), usual)

    frame = table.to_pandas().rename(columns=str.upper).iloc[::-1, ::-1].set_index(["CITY", "ID"])
    found = model.predict(frame)
    assert found.index.equals(frame.index)
    assert_same(found[::-1], usual.rename(columns={"id": "ID"}))
    assert model.predict([table.to_pylist()[0] | {"id": id} for id in (2**60 + 1, None)]).id[0] == 2**60 + 1


def test_an_output_of_the_first_release_gives_what_that_release_predicted():
    rows = pd.concat(map(pd.read_csv, sorted(RELEASED.glob("orders/*.csv"))))
    found = xgbjob.load(RELEASED / "trained").predict(rows, keep=["id"])
    assert_same(found, pd.read_parquet(RELEASED / "predicted/predictions"))


def test_a_bucket_gives_an_output_or_the_model_that_its_pointer_names(output, monkeypatch):
    store = MemoryStore()
    monkeypatch.setattr(bucket._Client, "_open", lambda _: store)
    monkeypatch.setattr(bucket, "_connect", bucket._Client)
    to = PromotedModels(Folder("s3://models/current"))
    for number, source in enumerate([RELEASED / "trained", output], 1):
        files = [(name, (source / name).read_bytes()) for name in ("model/model.ubj", "schema.json")]
        folder = new_model_folder(number, "job", "uid")
        assert to.add(Pointer(number=number, model=folder, sha256="", job="job", uid="uid"), files)
        expected = xgbjob.load(source)
        for inner in ("", "/", f"/{folder}", f"/{folder}/model/model.ubj"):
            found = xgbjob.load(to.folder.uri + inner)
            assert (found.sha256, found.schema) == (expected.sha256, expected.schema)
    with pytest.raises(XgbjobError, match="neither a model file nor a folder"):
        xgbjob.load("s3://models")


def test_vectors_stand_for_their_elements(tmp_path):
    values = np.random.default_rng(0).normal(size=(200, 3))
    table = pa.table({"v": [None, *values[1:].tolist()], "y": values[:, 1]})
    pq.write_table(table, tmp_path / "rows.parquet")
    output, _ = trained(tmp_path, tmp_path / "rows.parquet", "reg:squarederror", label="y")
    model, expected = xgbjob.load(output), as_a_job(output, tmp_path / "rows.parquet")
    for rows in (slice(0, 200), slice(0, 1), slice(1, 3)):
        for form in (table[rows], table[rows].to_pandas(), table[rows].to_pylist()):
            assert_same(model.predict(form), expected[rows])
    for short in ([{"v": [1, 2]}], [{"v": [1, 2, 3, 4]}], [{"v": [1, 2, 3]}, {"v": [1, 2]}]):
        with pytest.raises(XgbjobError, match=r"'v_2'|vectors of"):
            model.predict(short)


def test_names_and_types_that_pandas_and_json_blur(tmp_path):
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=200)
    columns = dict(zip(["lag", "lag_1", "2025", "2026"], rng.normal(size=(4, 200)), strict=True))
    columns |= {"id": 2**60 + 1 + kinds * 1000, "floats": 2.0**60 + kinds * 1024}
    table = pa.table(columns | {"y": columns["2025"] + kinds})
    pq.write_table(table, file := tmp_path / "rows.parquet")
    rows = [row | {"lag": None} for row in table[:5].to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows, table.schema), tmp_path / "test.parquet")

    data = {"label": "y", "categorical": ["id", "floats"]}
    output, _ = trained(tmp_path / "all", file, "reg:squarederror", **data)
    model = xgbjob.load(output)
    assert_same(model.predict(rows), as_a_job(output, tmp_path / "test.parquet"))
    beside_a_null = pd.DataFrame([*rows, rows[0] | {"id": None}])
    for form in (beside_a_null, pd.concat([beside_a_null] * 20), beside_a_null.to_dict("records")):
        with pytest.raises(XgbjobError, match="column 'id' has lost digits"):
            model.predict(form)

    pq.write_table(table.select(["2025", "2026", "y"]), file)
    output, _ = trained(tmp_path / "years", file, "reg:squarederror", label="y")
    years = pd.DataFrame({2026: columns["2026"], 2025: columns["2025"]})
    assert_same(xgbjob.load(output).predict(years), as_a_job(output, file))


def test_columns_with_no_names_go_by_position_or_by_the_models_names(tmp_path):
    frame = orders.table().select(["store", "city", "weeks", "day"]).to_pandas().dropna()
    frame.to_csv(tmp_path / "rows.csv", header=False, index=False)
    data = {"label": 0, "header": False, "offset": {"column": 2, "log": True}}
    output, signature = trained(tmp_path, tmp_path / "rows.csv", "count:poisson", **data)
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    model, expected = xgbjob.load(output), as_a_job(output, tmp_path / "rows.parquet")
    assert signature.inputs == ["f0", "f1", "offset"]
    named = frame.set_axis(["label", "f0", "offset", "f1"], axis=1).iloc[:, ::-1]
    for form in (frame, pd.read_csv(tmp_path / "rows.csv", header=None), named, named.to_dict("records")):
        assert_same(model.predict(form), expected)
    with pytest.raises(XgbjobError, match="the model needs 'f0', 'f1', 'offset'"):
        model.predict(frame.to_dict("records"))


@pytest.mark.parametrize("width", [4, 30_000])
def test_sparse_rows_are_maps_or_lists(tmp_path, width):
    rng = random.Random(0)
    rows = [
        {n: rng.choice([0, 1, 2, -999]) for n in (0, 2, width - 1) if rng.random() < 0.7} for _ in range(60)
    ]
    lines = (
        " ".join([str(len(row) + row.get(2, 0) % 5), *(f"{n}:{v}" for n, v in row.items())]) for row in rows
    )
    (tmp_path / "rows.libsvm").write_text("\n".join(lines))
    output, signature = trained(tmp_path, tmp_path / "rows.libsvm", "reg:squarederror", missing=[-999])
    model, expected = xgbjob.load(output), as_a_job(output, tmp_path / "rows.libsvm")
    assert signature.inputs == ["features"]
    assert_same(model.predict([{"features": row} for row in json.loads(json.dumps(rows))]), expected)
    maps = pa.array(rows, pa.map_(pa.int32(), pa.float64()))
    assert_same(model.predict(pa.table({"features": maps})), expected)
    lists = [{"features": list(map(row.get, range(width)))} for row in rows[:5]]
    for form in (lists, pa.Table.from_pylist(lists)):
        assert_same(model.predict(form), expected[:5])
    for bad in ([1, 2], {"a": 1}, {-1: 1}, "text", {0: np.inf}):
        with pytest.raises(XgbjobError, match="feature"):
            model.predict([{"features": bad}])


def test_a_lone_file_of_plain_xgboost_stops_at_its_best_round(tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 3))
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(scipy.sparse.csr_matrix(values), values[:, 0]), 4)
    booster.set_attr(best_iteration="1")
    booster.save_model(tmp_path / "plain.json")
    found = xgbjob.load(tmp_path / "plain.json").predict(pd.DataFrame(values))
    assert found.prediction.tolist() == booster[:2].inplace_predict(values).tolist()


ROW = orders.table(1).to_pylist()[0]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([{"city": "Quito"}], {}, r"the model needs 'day', .*which the rows lack: they have 'city'"),
        ([ROW, {"city": "Quito"}], {}, "row 1 lacks 'day': give None"),
        ([ROW, ROW | {"weeks": "many"}], {}, "column 'weeks' holds numbers, and 'many' is not one"),
        ([ROW | {"weeks": 1e39}], {}, "column 'weeks' holds 1e.39, which is too large"),
        ([ROW | {"day": 20250301}], {}, "column 'day' holds numbers, but the model was trained on dates"),
        ([ROW | {"day": "03/01/2025"}], {}, "column 'day' holds dates, and '03/01/2025' is not one"),
        ([ROW | {"city": {"a": 1}}], {}, "column 'city' holds {'a': 1}, which is no number"),
        ([ROW | {"city": ["a"]}], {}, "column 'city' holds .'a'., which is no number"),
        ([ROW | {"weeks": object}], {}, "column 'weeks' holds <class 'object'>"),
        (pd.DataFrame([ROW]).rename(columns={"id": "city"}), {}, "2 columns called 'city'"),
        (ROW, {}, "give a pandas frame, an Arrow table or a list of dicts, and not dict"),
        ([[1, 2]], {}, "row 0 is .1, 2., and not a dict"),
        ([ROW], {"keep": ["absent"]}, "keep lists 'absent', which the rows lack"),
        ([ROW | {"probability": 1}], {"keep": ["probability"]}, "which the predictions use"),
        ([ROW], {"threshold": 2}, "threshold is 2, but a probability"),
        ([ROW], {"contributions": {"top": 0}}, "contributions.top: Input should be greater"),
    ],
)
def test_an_error_says_what_is_wrong(output, rows, options, message):
    with pytest.raises(XgbjobError, match=message):
        xgbjob.load(output).predict(rows, **options)


def test_a_place_with_no_model_is_an_error(tmp_path):
    with pytest.raises(XgbjobError, match="neither a model file nor a folder"):
        xgbjob.load(tmp_path)
    with pytest.raises(XgbjobError, match="xgbjob download"):
        xgbjob.load("pvc://models/delays")


def test_threads_share_a_model(output):
    rows = orders.table(60, seed=4, strange=True).to_pylist()
    options = [{"threshold": n / 60, "contributions": [False, True, {"top": 2}][n % 3]} for n in range(60)]

    def predictions(model, map):
        return list(map(lambda row, options: model.predict([row], **options), rows, options))

    with ThreadPoolExecutor(8) as threads:
        together = predictions(xgbjob.load(output), threads.map)
    for found, expected in zip(together, predictions(xgbjob.load(output), map), strict=True):
        assert found.equals(expected)


def test_new_values_and_columns_leave_nothing_behind(output):
    model = xgbjob.load(output)

    def held_after(numbers):
        for n in numbers:
            model.predict([ROW | {"city": f"{n:01000}", f"extra {n:01000}": n}], threshold=n / 1000)
        gc.collect()
        return tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes()

    tracemalloc.start()
    try:
        before = held_after(range(40))
        assert held_after(range(40, 140)) - before < 50_000
    finally:
        tracemalloc.stop()


def test_it_imports_nothing_of_kubernetes():
    program = (
        "import sys, xgbjob; xgbjob.load(sys.argv[1]).predict([{'city': 'Quito', 'day': None, 'price': 1}]); "
        "print(*{'kopf', 'kubernetes', 'aiohttp', 'mlflow', 'optuna', 'xgbjob_operator'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, RELEASED / "trained"]).split() == []


def test_the_docs_give_every_field_of_the_schema_and_an_example_that_a_job_writes(tmp_path):
    page = (ROOT / "docs/schema.md").read_text()
    described = Schema.model_json_schema()
    nested = {"Feature": "features[].", "Label": "label.", "Offset": "offset.", "Positive": "label.positive."}
    fields = [
        prefix + name for key, prefix in nested.items() for name in described["$defs"][key]["properties"]
    ]
    assert described["$defs"].keys() == nested.keys()
    assert sorted(re.findall(r"^\| `([\w.\[\]]+)` \| \w[^|]* \| ", page, re.M)) == sorted(
        [*described["properties"], *fields]
    )

    rows, example = re.findall(r"```(?:csv|json)\n(.*?)```", page, re.S)
    (tmp_path / "rows.csv").write_text(rows)
    output, _ = trained(tmp_path, tmp_path / "rows.csv", "binary:logistic", label="late", missing=[-999])
    assert json.loads((output / "schema.json").read_text()) == json.loads(example)
