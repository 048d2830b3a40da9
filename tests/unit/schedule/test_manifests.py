"""A schedule's manifest: what is refused, and what the commands do with one."""

import asyncio
import json

import pytest
import yaml
from click.testing import CliRunner

from tests.unit.operator.api_server import run_async, serving
from tests.unit.schedule.manifests import REFUSED, schedule
from xgbjob import Client, ClusterError, ManifestError, manifest
from xgbjob.commands import cluster, local


@pytest.mark.parametrize(("document", "advice"), REFUSED, ids=[advice for _, advice in REFUSED])
def test_what_cannot_work_is_refused(document, advice):
    with pytest.raises(ManifestError) as refusal:
        manifest.load(document)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "job",
    [
        {"output": "s3://models/{name}", "checkpoint": {"reclaimPolicy": "Delete"}},
        {"output": "s3://models/{uid}"},
        {"output": "s3://models/latest", "overwrite": True},
    ],
)
def test_an_output_that_serves_every_job_is_taken(job):
    assert manifest.load(schedule(job)).job.spec.output == job["output"]


@pytest.mark.parametrize(
    ("document", "advice"),
    [
        (schedule(timezone="UTC"), "spec.timezone: unknown field: did you mean timeZone?"),
        (schedule(workers=2), "did you mean spec.jobTemplate.spec.workers?"),
        (schedule({"worker": 2}), "spec.jobTemplate.spec.worker: unknown field: did you mean workers?"),
        (schedule({"workers": True}), "spec.jobTemplate.spec.workers: must be a number"),
    ],
)
def test_a_mistake_is_named(document, advice):
    with pytest.raises(ManifestError) as refusal:
        manifest.load(document)
    assert advice in str(refusal.value)


def invoke(command, document):
    return CliRunner().invoke(command, ["-"], input=yaml.safe_dump(document).replace("'no'", "no"))


def test_validate_checks_the_times_and_the_template():
    good = schedule({"data": {"train": "rows.csv", "label": "no"}}, timeZone="Asia/Tokyo")
    assert invoke(local.validate, good).output.count("T17:00:00Z") == 3
    for document, words in (
        (schedule(schedule="0 25 * * *"), "spec.schedule: '0 25 * * *' is not a schedule: bad hour"),
        (schedule(timeZone="Tokyo"), "spec.timeZone: 'Tokyo' is not a time zone"),
        (schedule({"train": {"rounds": 1, "params": {"max_dept": 3}}}), "max_depth"),
    ):
        assert words in str(invoke(local.validate, document).exception)


@run_async
async def test_submit_from_makes_a_job_that_the_schedule_owns_and_a_manifest_says_to(tmp_path):
    async with serving() as (server, api):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "ml"}}],
            "clusters": [{"name": "test", "cluster": {"server": api.configuration.host}}],
        }
        (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
        client = Client(kubeconfig=str(path))
        marks = {
            "labels": {"team": "ads"},
            "annotations": {"xgbjob.dev/scheduled-at": "2020-01-01T00:00:00Z"},
        }
        stored = server.add(schedule(metadata=marks, suspend=True))

        with pytest.raises(ManifestError, match="`kubectl apply`, and then `xgbjob submit --from nightly`"):
            client.submit(schedule())
        with pytest.raises(
            ClusterError, match="no schedule nighty in the namespace ml: did you mean nightly"
        ):
            await asyncio.to_thread(client.submit_from, "nighty")
        arguments = ["--kubeconfig", str(path), "--from", "xgbcron/nightly"]
        result = await asyncio.to_thread(CliRunner().invoke, cluster.submit, arguments)

        (job,) = server.all("xgboostjobs")
        assert result.output == f"xgboostjob.xgbjob.dev/{job['metadata']['name']} created\n"
        assert job["metadata"]["name"].startswith("nightly-manual-")
        assert job["metadata"]["ownerReferences"][0]["uid"] == stored["metadata"]["uid"]
        assert job["metadata"]["labels"] == {"team": "ads", "xgbjob.dev/cron-job": "nightly"}
        assert (job["metadata"]["annotations"], job["spec"]) == ({}, stored["spec"]["jobTemplate"]["spec"])
