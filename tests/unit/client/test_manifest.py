import pytest
import yaml

from xgbjob import ManifestError, manifest

CLEAN = """\
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata:
  name: churn
spec:
  workers: 2
  overwrite: true
  data:
    train: data/kunden.csv
    label: gekündigt
    positive: {values: ["yes"]}
    filter:
    - {column: day, op: ">=", value: "2024-01-31"}
    - {column: "no", op: "==", value: "12:30"}
  train:
    rounds: 1000
    params: {eta: 0.001, one_drop: true}
"""
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def load(tmp_path, content):
    (path := tmp_path / "job.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return manifest.load(path)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.encode("utf-8-sig"), id="bom"),
        pytest.param(CLEAN.encode("utf-16"), id="utf-16"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("workers: 2", "workers:\t2\t# two"), id="tabs-within-a-line"),
        pytest.param(f"---\n{SECRET}---\n{CLEAN}---\n# the end\n", id="several-documents"),
        pytest.param(CLEAN.replace("0.001", "1e-3").replace("1000", "1e3"), id="exponents"),
        pytest.param(CLEAN.replace("true", "yes"), id="yes-as-a-switch"),
        pytest.param(CLEAN.replace('"yes"', "yes").replace('"no"', "no"), id="yes-as-a-value"),
        pytest.param(CLEAN.replace('"2024-01-31"', "2024-01-31").replace('"12:30"', "12:30"), id="times"),
        pytest.param(CLEAN + "  runPolicy:\n  output:\n", id="empty-fields"),
        pytest.param(CLEAN + "status: {phase: Failed}\n", id="from-kubectl-get"),
        pytest.param(CLEAN.replace("{eta: 0.001, one", "{<<: {eta: 0.001}, one"), id="merge-key"),
    ],
)
def test_ways_of_writing_the_same_job(tmp_path, content):
    job = load(tmp_path, content).job
    assert job.document() == manifest.load(yaml.safe_load(CLEAN)).job.document()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("workers: 2", "predict: {model: m, contributions: {tpo: 3}}", "unknown field: did you mean top?"),
        (
            "rounds:",
            "threshold: {maximise: f1}\n    rounds:",
            "threshold.maximise: unknown field: did you mean maximize?",
        ),
        ("rounds:", "threshold: f1\n    rounds:", "spec.train.threshold: write a number, or a goal"),
        ("rounds:", "threshold: {}\n    rounds:", "set exactly one of maximize, precision and recall"),
        ("workers", "worker", "spec.worker: unknown field: did you mean workers?"),
        ("workers: 2", "run_policy: {}", "spec.run_policy: unknown field: did you mean runPolicy?"),
        ("workers: 2", "gpu: 1", "spec.gpu: unknown field: did you mean spec.resources.gpu?"),
        ("rounds: 1000", "max_depth: 3", "XGBoost's parameters go under params"),
        ("    rounds: 1000\n", "", "spec.train.rounds: this field is required"),
        ("workers: 2", "workers: 2\n  workers: 3", "spec.workers: set twice, on lines 6 and 7"),
        ("workers: 2", "workers: two", "spec.workers: must be a valid integer"),
        ("workers: 2", "workers: true", "spec.workers: must be a number, not true"),
        ("workers: 2", "workers: 0", "spec.workers: must be greater than or equal to 1, not 0"),
        ("workers: 2", "workers: {{ count }}", "spec.workers: line 6 has a value in braces"),
        ("workers: 2", "resources: {cpu: 0.5}", "spec.resources.cpu: write a whole number or a quantity"),
        ("workers: 2", "resources: {memory: 4GB}", "spec.resources.memory: write a quantity above zero"),
        ("workers: 2", "predict: {model: m}", "spec: set exactly one of train, evaluate, predict"),
        ("  workers", "\tworkers", "line 6 is indented with a tab"),
        ("kind: X", "kind:\xa0X", "line 2 has a no-break space"),
        ("apiVersion", "```yaml\napiVersion", "line 1 is a Markdown fence"),
        ("  workers", "     workers", "line 7"),
        ("\n  name: churn", "\n  name: My_Job", "metadata.name: use lower-case letters"),
        (
            "\n  name: churn",
            "\n  name: churn\n  namspace: ml",
            "metadata.namspace: unknown field: did you mean namespace?",
        ),
        ('op: ">="', "op: != ", 'spec.data.filter[0].op: YAML takes != for a tag: write "!=" in quotes'),
        ('op: "=="', "op: = ", "spec.data.filter[1].op: must be '=='"),
        ("label: gekündigt", "drop: id", "spec.data.drop: must be a list"),
        ("eta: 0.001", "eta: .nan", "spec.train.params.eta: .nan cannot be stored"),
        ("xgbjob.dev/v1alpha1", "kubeflow.org/v1", "Kubeflow's XGBoostJob"),
        ("xgbjob.dev/v1alpha1", "xgbjob.dev/v1", "apiVersion: must be 'xgbjob.dev/v1alpha1'"),
        (
            "kind: XGBoostJob",
            "kind: Job",
            "no document has `kind: XGBoostJob` or `XGBoostCronJob`, only Job/churn",
        ),
    ],
)
def test_an_error_is_named_with_its_place(tmp_path, old, new, message):
    with pytest.raises(ManifestError) as caught:
        load(tmp_path, CLEAN.replace(old, new, 1))
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("", "no document has", id="empty"),
        pytest.param("a,b\n1,2\n", "no document has", id="csv"),
        pytest.param(f"{CLEAN}---\n{CLEAN}", "put each job in a file of its own", id="two-jobs"),
        pytest.param(CLEAN.encode("cp1252"), "save the manifest as UTF-8", id="cp1252"),
        pytest.param("#" * 2**21, "over 1 MiB", id="huge"),
        pytest.param("[" * 500_000, "nest(ed|ing)", id="deep"),
        pytest.param("a: &a [*a]", "nested more than", id="circular"),
        pytest.param(BOMB, "expands to more than", id="aliases"),
    ],
)
def test_a_file_that_is_not_one_job_is_refused(tmp_path, content, message):
    with pytest.raises(ManifestError, match=message):
        load(tmp_path, content)


def test_the_manifest_knows_its_folder_its_neighbours_and_its_prefix(tmp_path):
    loaded = load(tmp_path, f"{SECRET}---\n{CLEAN.replace('name: churn', 'generateName: nightly-')}")
    assert (loaded.folder, loaded.others) == (tmp_path, ["Secret/keys"])
    assert (loaded.metadata, loaded.job.metadata.name) == ({"generateName": "nightly-"}, "nightly")
