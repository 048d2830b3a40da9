"""Which local files `xgbjob submit` sends, and that workers then find what a local run would."""

import os
import random

import pytest

from xgbjob import manifest, uploads
from xgbjob.errors import ManifestError
from xgbjob_api.spec.upload import MOST_BYTES
from xgbjob_worker.data.read import data_files
from xgbjob_worker.storage import Input, uploaded
from xgbjob_worker.storage.folder import canonical, locate

TRAIN = {"train": {"rounds": 1}}
MOUNT = {"spec": {"containers": [{"name": "worker", "volumeMounts": [{"mountPath": "/opt/xgbjob/vol"}]}]}}


@pytest.fixture
def folder(tmp_path):
    """The manifest's folder, whose name would match nothing as a glob."""
    (folder := tmp_path / "my [1] {a,b}").mkdir()
    return folder


def write(folder, *names, content=b"a,b\n1,2\n"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def select(folder, spec):
    job = manifest.load({"metadata": {"name": "job"}, "spec": spec}).job
    return uploads.select(manifest.Manifest(job, folder))


def training(location, **spec):
    return {"data": {"train": location, "label": "a"}, **TRAIN, **spec}


def mount(monkeypatch, bundle):
    index = uploaded.UploadIndex.model_validate_json(bundle.index)
    tree = uploaded.UploadedTree(index, lambda name, start, end: bundle.part(name)[start:end])
    monkeypatch.setattr(uploaded, "mounted", [tree])


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("rows/a.csv", ["rows/a.csv", "rows/a.csv.group"]),
        ("./rows/", ["rows/a.csv", "rows/a.csv.group", "rows/day=1/b.csv"]),
        (".", ["rows/a.csv", "rows/a.csv.group", "rows/day=1/b.csv"]),
        ("**/b.*", ["rows/day=1/b.csv"]),
        ("{rows/day=1,../up.csv}", ["../up.csv", "rows/day=1/b.csv"]),
    ],
)
def test_workers_list_the_rows_that_a_local_run_does(folder, monkeypatch, location, expected):
    write(folder, "rows/a.csv", "rows/a.csv.group", "rows/day=1/b.csv", "rows/README.md", ".env", "../up.csv")
    selection = select(folder, training(location))
    assert sorted(selection.files) == expected
    monkeypatch.chdir(folder)
    local = [file.location for file in data_files(location)[0]]
    monkeypatch.chdir("/")
    mount(monkeypatch, uploads.Bundle(selection))
    assert [file.location for file in data_files(location)[0]] == local


def test_any_range_of_any_file_reads_back(folder, monkeypatch):
    monkeypatch.setattr(uploaded, "PART_BYTES", 64)
    monkeypatch.setattr(uploaded, "RANGE_BYTES", 24)
    monkeypatch.setattr(uploads.bundle, "PART_BYTES", 64)
    chance = random.Random(0)
    contents = {f"in/{n}": chance.randbytes(chance.choice([0, 1, 63, 64, 65, 300])) for n in range(40)}
    for name, content in contents.items():
        write(folder, name, content=content)
    script = {"command": ["true"], "channels": {"train": {"uri": "in"}}}
    mount(monkeypatch, uploads.Bundle(select(folder, {"script": script})))
    assert {file.location: locate(file.location).read() for file in Input("in").files()} == contents
    for file in Input("in").files():
        start, end = sorted(chance.randrange(310) for _ in range(2))
        assert Input("in").open(file).between(start, end) == contents[file.location][start:end]


def test_two_paths_to_one_file_are_sent_once_and_known_to_be_the_same(folder, monkeypatch):
    write(folder, "rows/a.csv", "rows/b.csv")
    (folder / "held.csv").symlink_to("rows/b.csv")
    spec = {"data": {"train": "rows", "validation": "held.csv", "label": "a"}, **TRAIN}
    bundle = uploads.Bundle(select(folder, spec))
    mount(monkeypatch, bundle)
    assert (bundle.upload.files, bundle.size) == (3, 16)
    assert canonical("held.csv") == canonical("rows/b.csv") != canonical("rows/a.csv")


@pytest.mark.parametrize("model", ["out", "out/model", "out/model/model.ubj"])
def test_a_model_comes_with_its_schema_and_report(folder, model):
    needed = ["out/_SUCCESS", "out/model/model.ubj", "out/report.json", "out/schema.json"]
    write(folder, *needed, "out/report.html", "out/predictions/part-000000.parquet")
    spec = {"data": {"test": "s3://rows/"}, "predict": {"model": model}}
    assert sorted(select(folder, spec).files) == needed


def test_a_script_gets_its_source_or_else_the_programs_that_it_names(folder):
    write(folder, "lib/__init__.py", "requirements.txt", ".git/HEAD")
    write(folder, "train.py", content=b"import lib")
    script = {"command": ["python", "train.py"]}
    whole = select(folder, {"script": script | {"source": "."}})
    assert sorted(whole.files) == ["lib/__init__.py", "requirements.txt", "train.py"]
    named = select(folder, {"script": script})
    source = named.spec.script.source
    assert sorted(named.files) == [f"{source}/lib/__init__.py", f"{source}/train.py"]
    assert not select(folder, {"script": script, "image": "has-its-own"}).files


def test_a_source_folder_goes_without_its_hidden_files_and_they_are_named(folder):
    write(
        folder, "train.py", ".env", ".aws/credentials", "lib/.netrc", ".tox/large", ".git/HEAD", ".ci/run.py"
    )
    os.truncate(folder / ".tox/large", MOST_BYTES)
    selection = select(folder, {"script": {"command": ["true"], "source": "."}})
    assert list(selection.files) == ["train.py"]
    assert "not uploaded: .aws, .ci, .env, .tox, lib/.netrc" in "".join(selection.describe(in_full=True))
    assert list(select(folder, {"script": {"command": ["true"], "source": ".ci"}}).files) == [".ci/run.py"]


@pytest.mark.parametrize("location", ["*.csv", "./*.csv", "~/*.csv"])
def test_the_lock_file_of_an_open_spreadsheet_is_no_home_folder(folder, monkeypatch, location):
    monkeypatch.setenv("HOME", str(folder))
    write(folder, "mes données.csv", "~$book.xlsx")
    mount(monkeypatch, uploads.Bundle(select(folder, training(location))))
    assert [locate(file.location).read() for file in Input(location).files()] == [b"a,b\n1,2\n"]


def test_two_files_that_workers_would_find_at_one_path_are_refused(folder):
    write(folder, "rows.csv", "../other/rows.csv", "../other/inner/a")
    (folder / "link").symlink_to("../other/inner")
    spec = {"data": {"train": "rows.csv", "validation": "link/../rows.csv", "label": "a"}, **TRAIN}
    with pytest.raises(ManifestError, match=r"spec\.data\.validation: .* another file"):
        select(folder, spec)


@pytest.mark.parametrize(
    "spec",
    [
        training("pvc://claim/rows.csv"),
        training("vol/rows.csv", template=MOUNT),
        training("absent.csv", image="mine"),
        training("data/flights.csv.gz"),
        training("/opt/xgbjob/data/libsvm/train"),
        training("/only/in/the/pod/*.csv"),
    ],
)
def test_what_the_pod_may_have_is_left_to_it(folder, spec):
    write(folder, "vol/rows.csv")
    assert not select(folder, spec).files


def test_what_cannot_work_is_refused_with_its_field(folder):
    write(folder, "rows.csv", "table/a.parquet", "table/_delta_log/0.json", "large.csv")
    os.truncate(folder / "large.csv", MOST_BYTES + 1)
    parties = [{"name": name, "data": {"train": "rows.csv"}} for name in "ab"]
    for spec, message in [
        (training("rwos.csv"), "spec.data.train: there is nothing to upload at .*/rwos.csv"),
        (training("{rows.csv,*.parquet}"), "nothing to upload"),
        (training(f"{folder.parent}/absent.csv"), "nothing to upload"),
        (training("table"), "Delta Lake"),
        (training("large.csv"), "up to 10,000 files and 4 GiB"),
        ({"script": {"command": ["true"], "source": "large.csv"}}, "spec.script.source: .* 64 MiB"),
        ({"federated": {"split": "horizontal", "parties": parties}, **TRAIN}, r"parties\[0\].*not uploaded"),
    ]:
        with pytest.raises(ManifestError, match=message):
            select(folder, spec)


def test_a_file_that_changes_is_noticed_even_if_its_size_and_time_stay(folder):
    write(folder, "rows.csv")
    bundle, before = uploads.Bundle(select(folder, training("rows.csv"))), (folder / "rows.csv").stat()
    write(folder, "rows.csv", content=b"a,b\n3,4\n")
    os.utime(folder / "rows.csv", ns=(0, before.st_mtime_ns))
    with pytest.raises(uploads.FileChanged, match=r"rows\.csv changed"):
        bundle.part("part-00000")
    bundle.require_unchanged()
    os.utime(folder / "rows.csv", ns=(0, 0))
    with pytest.raises(uploads.FileChanged):
        bundle.require_unchanged()


def test_only_the_same_manifest_and_files_make_the_same_upload(folder):
    def upload(**spec):
        return uploads.Bundle(select(folder, training("rows.csv", **spec))).upload

    write(folder, "rows.csv")
    first = upload()
    os.utime(folder / "rows.csv", ns=(0, 0))
    assert first == upload() != upload(workers=2)
    write(folder, "rows.csv", content=b"a,b\n3,4\n")
    assert upload() != first
