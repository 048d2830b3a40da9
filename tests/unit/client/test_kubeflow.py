"""`xgbjob convert`."""

import pytest
import yaml
from click.testing import CliRunner

from xgbjob import manifest
from xgbjob.cli import main
from xgbjob.manifest import documents

SOURCE = """
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {flag: "y", rate: "1e-3"}
---
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: iris
  uid: "1"
  labels: {kueue.x-k8s.io/queue-name: team}
spec:
  runPolicy:
    backoffLimit: 0
    managedBy: someone
    schedulingPolicy: {queue: gpus, minAvailable: 2}
  xgbReplicaSpecs:
    Master:
      template:
        spec:
          nodeSelector: {pool: steady}
          containers:
            - name: xgboost
              image: iris:2
              command: [python, main.py]
              args: [--save=$(PLACE), --rank=$(RANK), $$(PLACE), $(KEY)]
              env:
                - {name: PLACE, value: /models}
                - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: a}}}
              ports: [{name: xgboostjob-port, containerPort: 9991}]
              resources: {limits: {nvidia.com/gpu: 1}}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - {name: agent, image: logs:1}
            - name: xgboost
              image: iris:1
              command: [python, main.py]
              resources: {limits: {nvidia.com/gpu: 1}}
status: {}
"""
OLDER = """
apiVersion: xgboostjob.kubeflow.org/v1alpha1
kind: XGBoostJob
metadata: {name: old}
spec:
  ttlSecondsAfterFinished: 60
  xgbReplicaSpecs:
    Master:
      template: {kind: Pod, spec: {containers: [{name: xgboostjob, image: old:1, args: [-v]}]}}
"""


def convert(text, *flags):
    return CliRunner().invoke(main, ["convert", "-", *flags], input=text)


def test_master_and_workers_keep_their_differences_and_the_rest_is_listed():
    result = convert(SOURCE)
    settings, job = documents.parse(result.stdout.encode())
    assert settings == next(yaml.safe_load_all(SOURCE))
    assert '"y"' in result.stdout
    assert job["metadata"] == {"name": "iris", "labels": {"kueue.x-k8s.io/queue-name": "team"}}
    spec = manifest.load(job).job.spec
    assert (spec.workers, spec.image, spec.resources.gpu, spec.run_policy.backoff_limit) == (
        3,
        "iris:1",
        1,
        0,
    )
    assert spec.scheduling.document() == {"gang": "volcano", "queue": "gpus"}
    assert [(each.command, each.port) for each in map(spec.script.on_worker, (0, 1))] == [
        (["python", "main.py", "--save=/models", "--rank=$(RANK)", "$(PLACE)", "$(KEY)"], 9991),
        (["python", "main.py"], 9999),
    ]
    master = spec.script.master.template["spec"]
    assert (master["nodeSelector"], master["containers"][0]["image"]) == ({"pool": "steady"}, "iris:2")
    assert [container["name"] for container in spec.template["spec"]["containers"]] == ["agent-2", "worker"]
    for left in (
        "managedBy",
        "minAvailable",
        "OnFailure",
        "$(KEY) in the command",
        "user 65532",
        "agent is renamed",
    ):
        assert left in result.stderr
        assert left in result.stdout


def test_an_older_group_converts_and_the_images_entrypoint_is_asked_for():
    assert "pass --entrypoint" in convert(OLDER).stderr
    result = convert(
        yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(OLDER)] * 2}),
        "--entrypoint",
        "python 'a b.py'",
    )
    assert "--entrypoint" not in result.stderr
    _, second = yaml.safe_load_all(result.stdout)
    assert second["spec"] == {
        "workers": 1,
        "image": "old:1",
        "script": {"convention": "kubeflow", "command": ["python", "a b.py", "-v"], "port": 9999},
        "template": {"spec": {"containers": [{"name": "worker"}]}},
        "runPolicy": {"ttlSecondsAfterFinished": 60},
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("kind: Pod", "no document is an XGBoostJob"),
        (OLDER.replace("Master", "Worker"), "exactly one Master"),
        (OLDER.replace("image: old:1, ", ""), "image: Kubeflow requires this field"),
        (OLDER.replace("60", "soon"), "ttlSecondsAfterFinished: must be a valid integer"),
        (
            OLDER.replace("template: {", "template: [{").replace("]}}", "]}}]"),
            "not where Kubeflow expects one",
        ),
    ],
)
def test_what_kubeflow_would_refuse_is_refused(text, complaint):
    result = convert(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_roles_that_share_an_anchor_keep_their_command_and_a_volume_of_our_name():
    result = convert("""
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata: {name: twins}
spec:
  xgbReplicaSpecs:
    Master:
      template: &pod
        spec:
          volumes: [{name: scratch, persistentVolumeClaim: {claimName: rows}}]
          containers:
            - {name: xgboost, image: a:1, command: [fit], volumeMounts: [{name: scratch, mountPath: /rows}]}
    Worker: {replicas: 2, template: *pod}
""")
    spec = yaml.safe_load(result.stdout)["spec"]
    assert spec["script"] == {"convention": "kubeflow", "command": ["fit"], "port": 9999}
    assert spec["template"]["spec"] == {
        "volumes": [{"name": "scratch-2", "persistentVolumeClaim": {"claimName": "rows"}}],
        "containers": [{"name": "worker", "volumeMounts": [{"name": "scratch-2", "mountPath": "/rows"}]}],
    }
    assert "the volume scratch is renamed" in result.stderr
