"""Which of a folder's files are data."""

import json
import os

import pandas as pd
import pytest

from tests.unit.data.ranks import load_one, refusal
from xgbjob_worker.storage import Input

ROW = "a,y\n1,0\n"
FRAME = pd.DataFrame({"a": [1], "y": [0]})


def names_of(loaded, folder, dataset="train"):
    return [os.path.relpath(file.location, folder) for file in loaded.files if file.dataset == dataset]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("0a1b.csv.metadata", b"\n\x1b2024\x00\xff"),
        ("0a1b-manifest.csv", "s3://results/0a1b.csv\ns3://results/0a1c.csv\n"),
        ("unload_manifest", '{\n  "entries": [{"url": "s3://results/0a1b.csv"}]}'),
        ("manifest.json", '{"files": []}'),
        ("0a1b.csv.crc", b"crc\x00"),
        ("0a1b.csv.md5", "d41d8cd98f00b204e9800998ecf8427e"),
        ("export_info_orders.json", "{}"),
        ("schema.json", "[]"),
        ("README.md", "# Trips"),
        ("job.yaml", "kind: XGBoostJob"),
        ("Thumbs.db", b"\xd0\xcf"),
        ("~$0a1b.csv", "me"),
        ("0a1b.csv.bak", ROW),
        ("0a1c.csv._COPYING_", ROW),
    ],
)
def test_a_side_file_is_left_out_and_said_so(write, name, content):
    write(f"d/{name}", content)
    folder = write("d/0a1b.csv", ROW).parent
    for location in (folder, folder / "*"):
        loaded = load_one(location, label="y")
        assert (loaded.rows, loaded.warnings) == (
            {"train": 1},
            [f"data.train: side files are left out: {name!r}"],
        )


def test_data_is_not_taken_for_a_side_file(write):
    for name in ("cargo-manifest.csv", "manifest", "metadata.csv", "readme_scores.csv", "0000_part_00"):
        folder = write(f"d/{name}", ROW).parent
    assert load_one(folder, label="y").rows == {"train": 5}
    write("d/part-0.json", '{"a": 1, "y": 0}\n')
    assert "part-0.json" in refusal(folder, label="y")


def test_a_side_file_is_read_if_it_is_named(write):
    path = write("d/a.csv.bak", ROW)
    assert load_one(path, label="y").rows == load_one(path.parent / "*.bak", label="y").rows == {"train": 1}
    assert "holds no data, only side files" in refusal(path.parent, label="y")


class TestHeldOutFiles:
    @pytest.fixture
    def folder(self, write):
        for name in "abc":
            path = write(f"d/{name}.csv", ROW)
        return path.parent

    def test_are_left_out_of_a_folder_that_has_them(self, folder):
        loaded = load_one(folder, validation=folder / "[bc].csv", test=f"{folder}/../d//c.csv", label="y")
        assert [names_of(loaded, folder, dataset) for dataset in loaded.rows] == [
            ["a.csv"],
            ["b.csv"],
            ["c.csv"],
        ]
        assert loaded.warnings[0] == "data.train: the files of data.validation are left out: 'b.csv', 'c.csv'"

    def test_are_known_behind_a_link(self, folder, tmp_path):
        (tmp_path / "latest.csv").symlink_to(folder / "c.csv")
        assert load_one(folder, test=tmp_path / "latest.csv", label="y").rows == {"train": 2, "test": 1}

    @pytest.mark.parametrize(("train", "test"), [("[ab].csv", "[bc].csv"), ("b.csv", "*")])
    def test_any_other_overlap_is_refused(self, folder, train, test):
        assert f"both take in {folder}/b.csv" in refusal(folder / train, test=folder / test, label="y")

    def test_may_be_the_training_files_on_purpose(self, folder):
        loaded = load_one(folder, test=folder, label="y")
        assert (loaded.rows, loaded.warnings) == ({"train": 3, "test": 3}, [])


class TestOutputs:
    PART = "predictions/part-000000.parquet"

    def predictions(self, write, folder):
        """Parts with no report, as a job of release 0.1.0 leaves them when it is killed."""
        return write(f"{folder}/{self.PART}", FRAME.assign(prediction=0.5))

    def result(self, write, folder, *outputs):
        report = {"formatVersion": 1, "job": {"name": "a", "uid": "1"}, "task": "script"}
        write(f"{folder}/report.json", json.dumps(report | {"outputs": dict.fromkeys(outputs, "0" * 64)}))
        for name in outputs:
            write(f"{folder}/{name}", ROW)

    @pytest.mark.parametrize("output", ["d", "d/out", "d/runs/7"])
    @pytest.mark.parametrize("pattern", ["", "/", "/**/*.*"])
    def test_are_no_data_but_a_users_files_among_them_are(self, write, tmp_path, output, pattern):
        self.result(write, output, "model/model.ubj", "scores.csv")
        self.predictions(write, output)
        write(f"{output}/.jobs/1.json", "{}")
        write(f"{output}/0123456789ab/checkpoints/round-00000001.zip", "PK")
        own = [
            write(name, ROW) for name in ("d/a.csv", f"{output}/mine.csv", f"{output}/predictions/mine.csv")
        ]
        loaded = load_one(f"{tmp_path}/d{pattern}", label="y")
        assert [file.location for file in loaded.files] == sorted(map(str, own))
        assert "what jobs wrote there is left out" in loaded.warnings[0]

    @pytest.mark.parametrize(
        "location", ["out/predictions", "out/predictions/", "*/predictions", f"out/{PART}"]
    )
    def test_predictions_are_read_if_they_are_named(self, write, tmp_path, location):
        self.predictions(write, "out")
        assert load_one(f"{tmp_path}/{location}", label="y").column("prediction") == [0.5]

    def test_a_job_does_not_read_the_parts_that_it_put_beside_its_input(self, write):
        self.predictions(write, "out")
        folder = write("out/predictions/mine.csv", ROW).parent
        write("out/predictions/part-000001.parquet", FRAME)
        assert names_of(load_one(folder, label="y"), folder) == ["mine.csv", "part-000001.parquet"]

    def test_a_scripts_results_are_read_by_name_and_copied_as_a_channel(self, write, tmp_path):
        self.result(write, "out", "rows.csv")
        assert load_one(tmp_path / "out/*.csv", label="y").rows == {"train": 1}
        assert "holds no data" in refusal(tmp_path / "out", label="y")
        assert len(Input(f"{tmp_path}/out").files()) == 2


class TestTablesWithLogs:
    def commit(self, write, version, *actions):
        write(f"t/_delta_log/{version:020d}.json", "\n".join(map(json.dumps, actions)))

    @pytest.mark.parametrize("location", ["t/**/*.parquet", "t/*/*.parquet", "t/k=a b", "t/k=*"])
    @pytest.mark.parametrize(
        "change",
        [
            [{"remove": {"path": "k=a%20b/0.parquet"}}],
            [
                {"remove": {"path": "k=a%20b/0.parquet"}},
                {"add": {"path": "k=a%20b/0.parquet", "deletionVector": {"a": 1}}},
            ],
        ],
    )
    def test_delta_lake(self, write, tmp_path, location, change):
        write("t/k=a b/0.parquet", FRAME)
        self.commit(write, 0, {"commitInfo": {}}, {"add": {"path": "k=a%20b/0.parquet"}})
        assert load_one(tmp_path / location, label="y").rows == {"train": 1}
        self.commit(write, 1, *change)
        assert "t is a Delta Lake table" in refusal(tmp_path / location, label="y").replace("t/ ", "t ")

    def test_a_file_that_was_never_committed(self, write, tmp_path):
        self.commit(write, 0, {"add": {"path": "0.parquet"}})
        path = write("t/1.parquet", FRAME)
        assert "Delta Lake table" in refusal(tmp_path / "t/*.parquet", label="y")
        assert load_one(path, label="y").rows == {"train": 1}

    def snapshot(self, write, version, files, deletes=0):
        summary = {"total-data-files": str(files), "total-delete-files": str(deletes)}
        state = {"current-snapshot-id": 7, "snapshots": [{"snapshot-id": 7, "summary": summary}]}
        write(f"t/metadata/v{version}.metadata.json", json.dumps(state))

    @pytest.mark.parametrize("location", ["t/data", "t/data/k=1/", "t/**/*.parquet"])
    @pytest.mark.parametrize("change", [(1, 0), (2, 1)])
    def test_iceberg(self, write, tmp_path, location, change):
        for number in range(2):
            write(f"t/data/k=1/{number}.parquet", FRAME)
        write("t/metadata/snap-7.avro", "Obj")
        self.snapshot(write, 9, 2)
        assert load_one(f"{tmp_path}/{location}", label="y").rows == {"train": 2}
        assert "an Iceberg table" in refusal(tmp_path / "t", label="y")
        self.snapshot(write, 10, *change)
        assert "an Iceberg table" in refusal(f"{tmp_path}/{location}", label="y")

    @pytest.mark.parametrize("location", ["t", "t/k=1", "t/**/*.parquet"])
    def test_hudi(self, write, tmp_path, location):
        write("t/.hoodie/hoodie.properties", "a=b")
        write("t/k=1/0.parquet", FRAME)
        assert "a Hudi table" in refusal(tmp_path / location, label="y")
