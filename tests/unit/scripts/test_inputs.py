"""What a script is given, and what is read from its output."""

import io
import zipfile

import pytest

from xgbjob import ManifestError, manifest
from xgbjob.local.kinds.script.config_map import with_local_source
from xgbjob_api.spec import Script
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.script import code
from xgbjob_worker.kinds.script.channels import relative_names
from xgbjob_worker.kinds.script.script_log import ScriptLog
from xgbjob_worker.rank.heartbeat import RankProgress
from xgbjob_worker.storage import File

JOB = """
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata: {name: mine}
spec:
  script: {command: [run], configMap: code}
"""
CONFIG_MAP = """---
apiVersion: v1
kind: ConfigMap
metadata: {name: code}
data: {run: "echo é"}
binaryData: {__init__.py: AAE=}
"""


@pytest.mark.parametrize(
    ("uri", "locations", "names"),
    [
        ("s3://b/rows", ["s3://b/rows/x/1", "s3://b/rows/x/2"], ["x/1", "x/2"]),
        ("s3://b/rows/", ["s3://b/rows/1"], ["1"]),
        ("pvc://c/one.csv", ["pvc://c/one.csv"], ["one.csv"]),
        ("../rows/{a,ab}/*.csv", ["../rows/a/1.csv", "../rows/ab/1.csv"], ["a/1.csv", "ab/1.csv"]),
        ("{/x/1,../y/1}", ["/x/1", "../y/1"], ["x/1", "y/1"]),
        ("https://host/rows.csv?key=a/b", ["https://host/rows.csv"], ["rows.csv"]),
    ],
)
def test_a_channel_keeps_the_folders_below_its_location(uri, locations, names):
    assert relative_names(uri, [File(location=each, size=1, version="") for each in locations]) == names


def load(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
    return with_local_source(manifest.load(tmp_path / "job.yaml"), tmp_path / "code")


def test_a_config_map_in_the_manifests_file_becomes_runnable_code(tmp_path):
    code.unpack(code.pack(load(tmp_path, JOB + CONFIG_MAP)), work := tmp_path / "work")
    assert {path.name: path.read_bytes() for path in work.iterdir()} == {
        "run": "echo é".encode(),
        "__init__.py": b"\0\1",
    }
    assert (work / "run").stat().st_mode & 0o700 == 0o700


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (JOB, "holds no ConfigMap named code"),
        (JOB + CONFIG_MAP.replace("{run:", "{../run:"), "name '../run' with letters"),
        (JOB + CONFIG_MAP.replace('"echo é"', "5"), "each file's text under data"),
        (JOB.replace("code}", "code, source: .}"), "either configMap or source"),
        (JOB.replace("[run]", "python train.py"), "command: must be a list"),
        (JOB.replace("code}", "c, metrics: [{name: a, regex: 'a=.*'}]}"), "the number in parentheses"),
        (JOB.replace("code}", "c, metrics: [{name: a, regex: '(a'}]}"), "must be a regular expression"),
        (JOB.replace("code}", "c, channels: {../up: {uri: a}}}"), "name a channel with"),
        (JOB.replace("code}", "c, channels: {a-b: {uri: a}, A_b: {uri: a}}}"), "share one variable"),
        (JOB.replace("code}", "c, hyperparameters: {--eta: 1}}"), "leave out leading dashes"),
        (JOB + "  data: {train: rows}", "name the files in script.channels"),
    ],
)
def test_an_error_is_named(tmp_path, text, complaint):
    with pytest.raises(ManifestError, match=complaint):
        load(tmp_path, text)


def test_source_that_is_missing_damaged_or_too_large_is_refused(tmp_path):
    (tmp_path / "cut.tar.gz").write_bytes(b"\x1f\x8b")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zeros", bytes(code.MAX_BYTES + 1))
    (tmp_path / "large.zip").write_bytes(buffer.getvalue())
    for name, reason in {
        "absent": "DataNotFound",
        "cut.tar.gz": "InvalidData",
        "large.zip": "DataLimitExceeded",
    }.items():
        with pytest.raises(JobError, match=r"script\.source") as refusal:
            code.pack(Script(command=["run"], source=str(tmp_path / name)))
        assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("line", "rounds_done", "metrics"),
    [
        (
            "[4]\ttrain-rmse:0.5\tvalidation_0-ndcg@3-:1e-3",
            5,
            {"train-rmse": 0.5, "validation_0-ndcg@3-": 0.001},
        ),
        ("[12:00:01] [0]\ttest-auc:0.75000+0.01000", 1, {"test-auc": 0.75}),
        ("INFO:root:[7]\ttrain-error:1e+02", 8, {"train-error": 100}),
        ("Round 3 of 9", 3, {}),
        ("[4]\tsome text", 0, {}),
        ("loaded [4] files: train-x:1", 0, {}),
    ],
)
def test_xgboosts_usual_lines_are_read(line, rounds_done, metrics, capfd):
    ScriptLog(Script(command=["run"]), progress := RankProgress(), labelled=False).add_line(0, line)
    assert (progress.round, progress.metrics, capfd.readouterr().out) == (rounds_done, metrics, line + "\n")


@pytest.mark.parametrize("first", ["Round 40 of 90", "[40]\ttrain-rmse:0.5"])
def test_the_first_round_that_a_script_prints_says_where_it_resumed(first):
    starts = []
    log = ScriptLog(Script(command=["run"]), RankProgress(), labelled=False, on_start=starts.append)
    for line in ("loading", first, "[41]\ttrain-rmse:0.4"):
        log.add_line(0, line)
    assert starts == [40]
