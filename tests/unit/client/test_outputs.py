"""`xgbjob outputs`, and `download` by name, against a namespace in memory."""

import contextlib
import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from tests.unit.client.test_download import Pod
from tests.unit.operator.builders import manifest
from tests.unit.worker.saves import Job, on_disk
from xgbjob.cli import main
from xgbjob.cluster import client, download_pod
from xgbjob.errors import ClusterError, XgbjobError
from xgbjob_api import reader
from xgbjob_api.claims import ClaimRecord, Contents, claim_name, job_label
from xgbjob_api.status import Images
from xgbjob_worker.inspection import inspect

CLAIMS = "persistentvolumeclaims"
TEMPLATE = reader.plain(Images(worker="i", tracker="i"), cluster_assigns_ids=False)


class Cluster(Pod):
    namespace = "ml"

    def __init__(self):
        self.objects = {CLAIMS: {}, "xgboostjobs": {}, "pods": {}}

    def request(self, method, path, body=None, **_):
        plural, *name = (
            path.rpartition("/v1")[2].removeprefix("alpha1").removeprefix("/namespaces/ml").split("/")[1:]
        )
        if not name:
            return {"items": list(self.objects[plural].values())}
        if (found := self.objects[plural].get(name[0])) is None:
            raise ClusterError("not found", 404)
        if method == "DELETE":
            if body["preconditions"]["resourceVersion"] != found["metadata"]["resourceVersion"]:
                raise ClusterError("modified", 409)
            if not body["dryRun"]:
                del self.objects[plural][name[0]]
        return found

    def keep(self, name, days=None, contents=None, **metadata):
        """With neither `days` nor `contents`, a claim as release 0.1.0 left it."""
        if days is not None:
            contents = Contents(
                holds="Checkpoints", size_bytes=1536, time=datetime.now(UTC) - timedelta(days)
            )
        record = contents and ClaimRecord(job=name, contents=contents, complete=True)
        metadata = {
            "name": claim_name(name),
            "namespace": "ml",
            "uid": name,
            "resourceVersion": "1",
            "labels": {"xgbjob.dev/job": job_label(name)},
            "annotations": record.annotation() | reader.annotation(TEMPLATE) if record else {},
        } | metadata
        spec = {"resources": {"requests": {"storage": "1Gi"}}}
        self.objects[CLAIMS][metadata["name"]] = {"metadata": metadata, "spec": spec}

    def submit(self, name, phase, status=None, **spec):
        body = manifest(name, uid=name, status={"phase": phase} | (status or {}), **spec)
        body["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
        self.objects["xgboostjobs"][name] = body

    @property
    def kept(self):
        return sorted(name.removesuffix("-checkpoints") for name in self.objects[CLAIMS])


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    made = Cluster()
    monkeypatch.setattr(client, "Connection", lambda *_: made)
    monkeypatch.setattr(download_pod, "running", lambda *_, **__: contextlib.nullcontext("pod"))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("XGBJOB_CLAIM_MOUNTS", str(tmp_path))
    return made


def xgbjob(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_the_list_has_kept_claims_only_newest_first(cluster):
    cluster.keep("old", days=40)
    cluster.keep("released")
    cluster.keep("recent", days=3)
    cluster.submit("recent", "Failed")
    cluster.keep("owned", days=1, ownerReferences=[{"kind": "XGBoostJob"}])
    cluster.keep("going", days=1, deletionTimestamp="2026-01-01T00:00:00Z")
    cluster.keep("mine", labels={})
    assert xgbjob("outputs").stdout.splitlines() == [
        "NAME       HOLDS         AGE   SIZE    CAPACITY   SCORE   JOB",
        "recent     Checkpoints   3d    1.5Ki   1Gi        -       Failed",
        "old        Checkpoints   40d   1.5Ki   1Gi        -       gone",
        "released   -             -     -       1Gi        -       gone",
    ]
    assert xgbjob("outputs", "-A").stdout.splitlines()[1].startswith("ml          recent")


def test_a_finished_job_of_release_0_1_0_is_listed_by_its_status(cluster):
    cluster.keep("a")
    status = {
        "output": "pvc://a-checkpoints/out",
        "watched": "auc=0.9",
        "completionTime": "2026-01-01T00:00:00Z",
    }
    cluster.submit("a", "Succeeded", status)
    row = json.loads(xgbjob("outputs", "--json").stdout)
    assert (row["holds"], row["score"], row["location"]) == ("Results", "auc=0.9", status["output"])


def test_deleting_by_age_leaves_what_is_newer_unknown_or_in_use(cluster):
    for name, days in (("old", 31), ("new", 29), ("unknown", None), ("paused", 50)):
        cluster.keep(name, days)
    cluster.submit("paused", "Suspended")
    trial = xgbjob("outputs", "delete", "--older-than", "30d", "--dry-run")
    assert (trial.stdout, len(cluster.kept)) == (
        "persistentvolumeclaim/old-checkpoints deleted (dry run)\n",
        4,
    )
    assert xgbjob("outputs", "delete", "--older-than", "30d").exit_code == 0
    assert cluster.kept == ["new", "paused", "unknown"]


@pytest.mark.parametrize(
    "arguments", [[], ["--older-than", "30"], ["a", "typo"], ["a", "mine"], ["a", "--older-than", "soon"]]
)
def test_a_mistaken_command_deletes_nothing(cluster, arguments):
    cluster.keep("a", days=90)
    cluster.keep("mine", labels={})
    assert xgbjob("outputs", "delete", *arguments).exit_code
    assert cluster.kept == ["a", "mine"]


MOUNTING = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "a-checkpoints"}}]}


@pytest.mark.parametrize(
    "spec",
    [
        {"checkpoint": {"claimName": "a-checkpoints"}},
        {"output": "pvc://a-checkpoints/out"},
        {"train": {"rounds": 1, "initialModel": "pvc://a-checkpoints/out"}},
        {"template": {"spec": MOUNTING}},
    ],
)
def test_a_claim_stays_until_the_job_that_names_it_has_ended(cluster, spec):
    cluster.keep("a", days=1)
    cluster.submit("b", "Pending", **spec)
    assert "the job b, which is Pending, uses it" in xgbjob("outputs", "delete", "a").stderr
    cluster.submit("b", "Succeeded", **spec)
    assert (xgbjob("outputs", "delete", "a").exit_code, cluster.kept) == (0, [])


def test_a_job_whose_checkpoint_path_is_passed_over_is_known_to_use_its_claim(cluster):
    cluster.keep("a", days=1)
    cluster.submit("a", "Suspended", checkpoint={"uri": "checkpoints"})
    assert (xgbjob("outputs", "delete", "a").exit_code, cluster.kept) == (1, ["a"])


def test_a_claim_stays_if_a_pod_mounts_it_or_a_job_has_taken_it_since_the_listing(cluster):
    cluster.keep("a", days=1)
    (listed,) = client.Client().outputs()
    cluster.objects["pods"]["notebook"] = {"metadata": {"name": "notebook"}, "spec": MOUNTING}
    refused = xgbjob("outputs", "delete", "a")
    assert (refused.exit_code, "the pod notebook uses it" in refused.stderr) == (1, True)
    cluster.objects["pods"].clear()
    cluster.keep("a", days=0, uid="another")
    with pytest.raises(XgbjobError, match="has had it since it was listed"):
        listed.delete()


def test_neither_the_pods_of_a_job_that_was_just_deleted_nor_an_inspection_holds_a_claim_back(cluster):
    cluster.keep("a", days=1)
    (listed,) = client.Client().outputs()
    for kind in ("XGBoostJob", "PersistentVolumeClaim"):
        metadata = {"name": kind, "ownerReferences": [{"kind": kind, "uid": "a"}]}
        cluster.objects["pods"][kind] = {"metadata": metadata, "spec": MOUNTING}
    cluster.keep("a", days=1, resourceVersion="2")
    listed.delete()
    assert cluster.kept == []


@pytest.mark.parametrize("name", ["a", "long-" * 20 + "name"])
def test_results_are_downloaded_and_verified_after_their_job_is_gone(cluster, tmp_path, name):
    Job("train", f"pvc://{claim_name(name)}/out", name).run()
    cluster.keep(name, contents=inspect(claim_name(name)))
    assert xgbjob("download", name, tmp_path / "here").exit_code == 0
    assert on_disk(tmp_path / "here") == on_disk(tmp_path / claim_name(name) / "out")
    Job("train", f"pvc://{claim_name(name)}/out", "stranger", overwrite=True).run()
    assert "does not have the SHA-256" in xgbjob("download", name, tmp_path / "again").stderr


def test_a_download_that_finds_nothing_says_what_else_to_try(cluster, tmp_path):
    cluster.keep("flights", days=1)
    assert "only checkpoints" in xgbjob("download", "flights", tmp_path).stderr
    missing = xgbjob("download", "flihgts", tmp_path).stderr
    assert "pvc://CLAIM/PATH" in missing
    assert "did you mean flights?" in missing
    assert "there is no claim absent" in xgbjob("download", "pvc://absent/out", tmp_path).stderr


def test_a_claim_that_no_job_has_marked_is_read_with_the_image_given(cluster, tmp_path):
    Job("train", "pvc://mine-checkpoints/out", "a").run()
    cluster.keep("mine", labels={})
    command = ("download", "pvc://mine-checkpoints/out", tmp_path / "here")
    assert "--image" in xgbjob(*command).stderr
    assert xgbjob(*command, "--image", "worker:1").exit_code == 0
    assert on_disk(tmp_path / "here") == on_disk(tmp_path / "mine-checkpoints/out")
