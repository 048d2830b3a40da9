"""What `spec.tracking` takes, and what of a job may reach MLflow or a status."""

import base64
import json

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from xgbjob.commands.local import validate
from xgbjob_api.protocol.launch import Assignment
from xgbjob_api.spec import JobSpec
from xgbjob_worker import tracking
from xgbjob_worker.tracking import content

TRAIN = {"data": {"train": "t.csv", "label": "y"}, "train": {"rounds": 3, "params": {"max_depth": 2}}}
SCORE = {"data": {"test": "t.csv"}}


def spec(task, **mlflow):
    return task | {"tracking": {"mlflow": {"uri": "https://mlflow:5000/team"} | mlflow}}


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        (spec(TRAIN, uri="https://me:pw@mlflow"), "no password"),
        (spec(TRAIN, uri="https://mlflow/?token=1"), "no password"),
        (spec(TRAIN, uri="sqlite:///mlflow.db"), "http://"),
        (spec(TRAIN, registerAs="a/b"), "pattern"),
        (spec(SCORE | {"predict": {"model": "m"}}), "tracking is for"),
        (spec(SCORE | {"evaluate": {"model": "m"}}, registerAs="m"), "only a train job"),
    ],
)
def test_refusals(written, complaint):
    with pytest.raises(ValidationError, match=complaint):
        JobSpec.model_validate(written)


def test_parameters_have_no_secret_of_a_location_or_of_env():
    data = {"train": "{https://me:pw@a/1.csv,https://b/2.csv?sig=pw}", "label": "y"}
    written = spec(TRAIN) | {"data": data, "env": [{"name": "MLFLOW_TRACKING_TOKEN", "value": "pw"}]}
    job = Assignment(name="job", uid="1", spec=JobSpec.model_validate(written), home="home")
    assert content.params(job) == {
        "data.train": "https://a/1.csv,https://b/2.csv",
        "data.label": "y",
        "train.rounds": "3",
        "max_depth": "2",
    }


def test_an_error_loses_every_spelling_of_a_credential():
    env = {
        "MLFLOW_TRACKING_USERNAME": "me",
        "MLFLOW_TRACKING_PASSWORD": 'p"w',
        "MLFLOW_TRACKING_TOKEN": "t\nk\n",
    }
    login = base64.b64encode(b'me:p"w').decode()
    error = (
        f"Basic {login}, {json.dumps(env['MLFLOW_TRACKING_PASSWORD'])}, 't\\nk', https://s3/a?Signature=x end"
    )
    assert content.without_secrets(error, env) == "Basic ***, \"***\", '***', https://s3/a end"


def test_validate_says_what_to_install(tmp_path, monkeypatch):
    job = {"apiVersion": "xgbjob.dev/v1alpha1", "kind": "XGBoostJob", "metadata": {"name": "job"}}
    (path := tmp_path / "job.yaml").write_text(json.dumps(job | {"spec": spec(TRAIN)}))
    assert "pip install" not in CliRunner().invoke(validate, [str(path)]).output
    monkeypatch.setattr(tracking, "is_installed", lambda: False)
    done = CliRunner().invoke(validate, [str(path)])
    assert (done.exit_code, "pip install mlflow-skinny" in done.output) == (0, True)
