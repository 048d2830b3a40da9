"""Columns are matched by name between a manifest, its files and a model."""

import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.unit.data.ranks import data_of, load_all, load_one, refusal
from xgbjob_worker.data import PredictionParts
from xgbjob_worker.peers import Alone

FORMATS = pytest.mark.parametrize("suffix", ["csv", "parquet"])


def row(**cells):
    return pd.DataFrame([cells])


def features_of(loaded):
    return [feature.column for feature in loaded.schema.features]


@FORMATS
class TestLetterCase:
    def test_in_the_manifest(self, write, suffix):
        path = write(f"a.{suffix}", row(ID=1, GATE=7, W=2, Größe=3, Y=1))
        rule = {"column": "gro\u0308sse", "op": "==", "value": 3}
        loaded = load_one(path, label="y", weight="w", drop=["id"], categorical=["Gate"], filter=[rule])
        assert [(f.column, f.categories) for f in loaded.schema.features] == [("GATE", [7]), ("Größe", None)]
        assert (loaded.whole().label.tolist(), loaded.whole().weight.tolist()) == ([1], [2])

    def test_between_files(self, write, suffix):
        write(f"d/1.{suffix}", row(km=1, city="a", y=0))
        folder = write(f"d/2.{suffix}", row(Y=1, CITY="b", KM=2)).parent
        loaded = load_one(folder, test=write(f"t.{suffix}", row(Km=3, City="a", Y=0)), label="y")
        assert (loaded.column("km"), loaded.column("city"), loaded.column("km", "test")) == (
            [1, 2],
            ["a", "b"],
            [3],
        )
        assert loaded.warnings == []

    def test_between_a_model_and_a_file(self, write, suffix):
        schema = load_one(write("a.csv", row(a=1, b=2, y=0)), label="y").schema
        rows = load_one(test=write(f"b.{suffix}", row(Y=5, B=4, A=3)), schema=schema).whole("test")
        assert (rows.features.tolist(), rows.label.tolist()) == ([[3, 4]], [5])

    def test_the_exact_name_wins_and_any_other_is_ambiguous(self, write, suffix):
        both = write(f"d/2.{suffix}", row(ab=1, AB=2, y=0))
        assert load_one(both, label="y", features=["AB"]).column("AB") == [2]
        assert "could be any of 'ab', 'AB'" in refusal(both, label="y", features=["Ab"])
        other = write(f"d/1.{suffix}", row(Ab=1, y=0))
        assert "differ only in letter case" in refusal(both.parent, label="y")
        for trained, scored in [(both, other), (other, both)]:
            assert "differ only in letter case" in refusal(
                test=scored, schema=load_one(trained, label="y").schema
            )

    def test_a_model_does_not_take_another_of_its_columns(self, write, suffix):
        schema = load_one(write("a.csv", row(ab=1, AB=2, y=0)), label="y", drop=["AB"]).schema
        assert "no column 'ab'" in refusal(test=write(f"b.{suffix}", row(AB=2, y=0)), schema=schema)

    def test_of_partition_keys(self, write, suffix):
        write(f"d/YEAR=2022/0.{suffix}", row(a=1, y=0))
        write(f"d/YEAR=2023/0.{suffix}", row(a=2, y=0))
        folder = write(f"d/year=2024/0.{suffix}", row(a=3, y=0)).parent.parent
        rule = {"column": "Year", "op": ">", "value": 2022}
        loaded = load_one(folder, label="y", features=["year"], filter=[rule])
        assert (loaded.column("YEAR"), len(loaded.files)) == ([2023, 2024], 2)

    def test_a_partition_key_does_not_stand_in_for_a_column(self, write, suffix):
        folder = write(f"d/year=2022/0.{suffix}", row(Year=1999, y=0)).parent.parent
        rule = {"column": "Year", "op": "<", "value": 2000}
        assert load_one(folder, label="y", filter=[rule]).column("Year") == [1999]


@FORMATS
class TestRepeatedNames:
    @pytest.fixture
    def path(self, tmp_path, suffix):
        path = tmp_path / f"a.{suffix}"
        path.write_text("id,x,id,y\n1,2,3,4\n")
        if suffix == "parquet":
            pq.write_table(pa.table([[1], [2], [3], [4]], names=["id", "x", "id", "y"]), path)
        return path

    @pytest.mark.parametrize(
        ("fields", "values"),
        [
            ({"drop": [0, 2]}, [2]),
            ({"drop": ["id"]}, [2]),
            ({"drop": [0]}, [2, 3]),
            ({"drop": [2]}, [1, 2]),
            ({"features": [2, 0]}, [3, 1]),
        ],
    )
    def test_go_by_position(self, path, fields, values):
        loaded = load_one(path, label="y", **fields)
        assert loaded.whole().features.tolist() == [values]
        assert load_one(test=path, schema=loaded.schema).whole("test").features.tolist() == [values]

    @pytest.mark.parametrize("fields", [{"label": "y"}, {"label": "id"}, {"label": 2}])
    def test_are_not_guessed(self, path, fields):
        assert "2 columns called 'id'" in refusal(path, **fields)

    def test_are_not_guessed_for_a_model_or_in_a_later_file(self, write, path):
        first = write("first.csv", row(id=1, y=0))
        assert "2 columns called 'id'" in refusal(test=path, schema=load_one(first, label="y").schema)
        assert "2 columns called 'id'" in refusal(first, test=path, label="y")


@FORMATS
class TestColumnsThatSomeFilesLack:
    @pytest.fixture
    def folder(self, write, suffix):
        write(f"d/1.{suffix}", row(x=1, y=0))
        return write(f"d/2.{suffix}", row(x=2, added="b", y=1)).parent

    def test_are_missing_there(self, folder, suffix):
        loaded = load_one(folder, label=-1)
        assert (loaded.column("x"), loaded.column("added")) == ([1, 2], [None, "b"])
        assert loaded.warnings == [
            f"data.train: columns that some files lack are missing there: 'added', in '1.{suffix}'"
        ]
        assert load_one(folder, label="y", features=["x", "added"]).fingerprint() == loaded.fingerprint()
        assert load_one(folder, label="y", drop=["added"]).warnings == []
        assert load_one(folder, label="y", filter=[{"column": "added", "op": "!=", "value": "a"}]).column(
            "x"
        ) == [2]

    def test_in_scoring(self, folder, suffix, tmp_path):
        schema = load_one(folder, label="y").schema
        assert load_one(test=folder, schema=schema).column("added", "test") == [None, "b"]
        assert "no column 'added'" in refusal(test=folder / f"1.{suffix}", schema=schema)
        parts = PredictionParts(data_of(test=folder), Alone(), tmp_path, schema=schema, keep=["added"])
        assert [parts.read(part).kept["added"].to_pylist() for part in parts.numbers] == [[None], ["b"]]

    def test_held_out_files_may_lack_only_what_training_files_lack(self, write, folder, suffix):
        old = write(f"old.{suffix}", row(x=3, y=0))
        assert load_one(folder, validation=old, label="y").column("added", "validation") == [None]
        assert f"old.{suffix}: it lacks 'added'" in refusal(folder / f"2.{suffix}", validation=old, label="y")

    def test_what_only_held_out_files_have_is_left_out(self, write, folder, suffix):
        loaded = load_one(write(f"old.{suffix}", row(x=3, y=0)), test=folder, label="y")
        assert (features_of(loaded), loaded.warnings) == (
            ["x"],
            ["columns that data.train lacks are left out: 'added'"],
        )

    @pytest.mark.parametrize(
        ("cells", "fields", "lacking"),
        [
            ({"x": 3}, {}, "'y'"),
            ({"y": 3}, {}, "'x', 'added'"),
            ({"x": 3, "y": 0}, {"weight": "added"}, "'added'"),
            ({"x": 3, "y": 0}, {"split": {"test": 0.5, "by": "added"}}, "'added'"),
        ],
    )
    def test_a_file_needs_the_columns_with_roles_and_a_feature(
        self, write, folder, suffix, cells, fields, lacking
    ):
        write(f"d/0.{suffix}", row(**cells))
        assert f"0.{suffix}: it lacks {lacking}" in refusal(folder, label="y", **fields)


@pytest.mark.parametrize("seed", range(8))
def test_a_folder_is_what_pandas_concatenates(write, as_if_large, seed):
    rng, frames = random.Random(seed), []
    for number in range(4):
        names = ["n", "y", *rng.sample("abcd", rng.randint(0, 4))]
        rng.shuffle(names)
        frame = pd.DataFrame({name: [rng.randint(0, 99) for _ in range(50)] for name in names})
        frames.append(frame.assign(n=range(50 * number, 50 * number + 50)))
        spelled = frames[-1].rename(columns=rng.choice([str.lower, str.upper]))
        folder = write(f"d/{number}.{rng.choice(['csv', 'parquet'])}", spelled).parent
    expected = pd.concat(frames).drop(columns="y")
    shards = load_all(1 + seed % 3, folder, label="y")
    assert [name.lower() for name in features_of(shards[0])] == list(expected)
    rows = np.concatenate([shard.whole().features for shard in shards])
    np.testing.assert_array_equal(
        rows[rows[:, list(expected).index("n")].argsort()], expected.to_numpy(float)
    )


class TestFieldsThatCannotTakeEffect:
    @pytest.mark.parametrize(
        ("name", "content", "fields", "expected"),
        [
            ("a.parquet", row(a=1, y=0), {"label": "y", "skipRows": 1}, "data.skipRows skips lines of text"),
            ("a.pb", b"\x0a\x23\xd7\xce", {"skipRows": 1}, "data.skipRows skips lines of text"),
            ("a.pb", b"\x0a\x23\xd7\xce", {"header": True}, "RecordIO has no header"),
            ("a.libsvm", "2\n0 1:1\n", {"header": True}, "libsvm has no header"),
            ("a.libsvm", "0 1:1\n", {"drop": [1]}, "data.drop is for CSV and Parquet"),
            ("a.csv", row(a=1, y=0), {"label": "y", "numeric": ["a"], "categorical": [0]}, "both list 'a'"),
            ("k=1/a.csv", row(a=1, y=0), {"label": "y", "categorical": ["k"]}, "only if data.features lists"),
        ],
    )
    def test_in_a_format(self, write, name, content, fields, expected):
        assert expected in refusal(write(name, content), **fields)

    def test_fields_of_text_files_leave_parquet_beside_them_alone(self, write):
        fields = {"skipRows": 1, "delimiter": ";", "encoding": "cp1252", "header": True}
        text, typed = write("a.csv", "0;0\na;y\n1;0\n"), write("b.parquet", row(a=2, y=0))
        loaded = load_one(text, test=typed, label="y", **fields)
        assert (loaded.column("a"), loaded.column("a", "test")) == ([1], [2])

    @pytest.mark.parametrize("dataset", ["train", "test"])
    @pytest.mark.parametrize(
        ("fields", "expected"),
        [
            ({"features": ["n"]}, "differs from the model's features in 'c'"),
            ({"features": ["n", "c", "id"]}, "differs from the model's features in 'id'"),
            ({"drop": ["c"]}, "'c', which the model needs"),
            ({"categorical": ["n"]}, "the model takes it as numbers"),
            ({"numeric": ["c"]}, "the model takes it as categories"),
            ({"label": "n"}, "a feature of the model"),
        ],
    )
    def test_with_a_model(self, write, dataset, fields, expected):
        path = write("a.csv", row(id=1, n=2, c=3, y=0))
        trained = {"label": "y", "features": ["c", "n"], "categorical": ["c"], "numeric": ["n"]}
        schema = load_one(path, **trained).schema
        assert expected in refusal(**{dataset: path}, schema=schema, **fields)
        for same in (trained, {"drop": ["id", "gone"]}):
            assert load_one(**{dataset: path}, schema=schema, **same).column("n", dataset) == [2]

    def test_a_continued_model_says_that_it_cannot_learn_a_new_column(self, write):
        schema = load_one(write("a.csv", row(id=1, n=2, y=0)), label="y", drop=["id"]).schema
        loaded = load_one(write("b.csv", row(id=1, n=2, new=3, y=0)), schema=schema)
        assert loaded.warnings == ["columns that the initial model lacks are left out: 'new'"]
