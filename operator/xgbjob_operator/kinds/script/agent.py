"""Builds a script's worker pod: the user's container, and our agent beside it.

The container `worker` keeps its name, its resources and its GPUs, so that a template means what it means
for any job. It gets the user's image, and runs nothing of ours but a shell program that the agent gives it.
The token, the claims and the worker's settings move to the container `agent`.
"""

from xgbjob_api.lifecycle.observation import ReplicaId, Role
from xgbjob_api.overlay import overlay
from xgbjob_api.protocol import script_folders as folders
from xgbjob_api.spec import JobSpec, Script
from xgbjob_operator.kinds.script import script_env
from xgbjob_operator.kube import Body
from xgbjob_operator.observed.pod_status import container_states
from xgbjob_operator.resources import launch

AGENT = "agent"
SYNC_SECONDS = 15
"""What a stopping pod gets beyond the script's grace period, to pass on its checkpoints."""

_AWAIT_LAUNCHER = (
    "trap 'exit 143' TERM; umask 002;"
    f' echo "The script\'s output is in the log of the container {AGENT}";'
    ' until [ -e "$0" ]; do sleep 0.1 2>/dev/null; done; . "$0"'
)
_AGENT_RESOURCES = {"requests": {"cpu": "50m", "memory": "256Mi"}}
_IDENTITY = ("runAsUser", "runAsGroup", "runAsNonRoot")


def add_to(plain: Body, spec: JobSpec, replica_id: ReplicaId, agent_image: str) -> Body:
    """Divides `plain`, the pod of a worker that would train by itself, and lays the user's template on it."""
    assert spec.script
    (worker,) = plain["spec"]["containers"]
    master = spec.script.master if replica_id.index == 0 else None
    template = master.template if master and master.template is not None else spec.template
    containers = [_script(spec, worker), _agent(spec, worker, agent_image)]
    divided = plain | {"spec": plain["spec"] | {"containers": containers}}
    body = overlay(overlay(divided, _additions(spec.script)), template or {})
    return dict(overlay(body, _fixed(spec.script, body)))


def container_state(pod: Body) -> Body | None:
    """The state that speaks for a script's pod, or None for any other pod.

    The script's container exits with 0 once its agent has, so then the agent's exit is the one to tell.
    """
    if not _has_agent(pod):
        return None
    states = container_states(pod)
    script, agent = states.get(Role.WORKER.value, {}), states.get(AGENT, {})
    ended = script.get("terminated")
    if ended and (ended["exitCode"] or ended.get("reason") == "OOMKilled"):
        return script
    return agent if "terminated" in agent or "waiting" not in script else script


def _has_agent(body: Body) -> bool:
    """Whether the pod has our agent. A user's own sidecar may have that name too."""
    ours = (each for each in body["spec"]["containers"] if each["name"] == AGENT)
    return any(v["name"] == folders.HOME_VARIABLE for each in ours for v in each.get("env", ()))


def _shared_mounts(spec: JobSpec) -> list[Body]:
    assert spec.script
    return [
        {"name": "scratch", "mountPath": f"{folders.HOME}/{folder}", "subPath": folder.replace("/", "-")}
        for folder in folders.shared(spec.script)
    ]


def _script(spec: JobSpec, worker: Body) -> Body:
    """The script's container: the worker's, with the user's variables and the shared folders alone."""
    shm = [mount for mount in worker["volumeMounts"] if mount["name"] == "shm"]
    return worker | {"env": spec.env or [], "volumeMounts": [*shm, *_shared_mounts(spec)]}


def _agent(spec: JobSpec, worker: Body, image: str) -> Body:
    """The agent's container: the worker's, in our image and with few resources."""
    env = [launch.cpus_of(worker["name"]), {"name": folders.HOME_VARIABLE, "value": folders.HOME}]
    changes = {"name": AGENT, "image": image, "env": env, "volumeMounts": _shared_mounts(spec)}
    agent = overlay(overlay(worker, changes), script_env.for_agent(spec))
    return dict(agent) | {"resources": _AGENT_RESOURCES}


def _additions(script: Script) -> Body:
    """The template with what the script's settings add to the pod, and the user's template may change."""
    pod_spec: Body = {"terminationGracePeriodSeconds": script.grace_period_seconds + SYNC_SECONDS}
    mounts = {}
    if script.config_map:
        pod_spec["volumes"] = [{"name": "xgbjob-code", "configMap": {"name": script.config_map}}]
        mounts[AGENT] = {"name": "xgbjob-code", "mountPath": folders.CONFIG_MAP}
    if script.convention == "sagemaker":
        mounts[Role.WORKER.value] = {"name": "scratch", "mountPath": "/etc/hosts", "subPath": folders.HOSTS}
    pod_spec["containers"] = [{"name": name, "volumeMounts": [mount]} for name, mount in mounts.items()]
    return {"metadata": {"annotations": {"kubectl.kubernetes.io/default-container": AGENT}}, "spec": pod_spec}


def _fixed(script: Script, body: Body) -> Body:
    """The template with what the user's may not change.

    The agent must read whatever the script writes, so it runs as the same user. The script's container
    must have process ids of its own, or it could reach the token through /proc.
    """
    try:
        containers = {each["name"]: each for each in body["spec"]["containers"]}
        context, agent = containers[Role.WORKER].get("securityContext", {}), containers[AGENT]
        identity = {key: value for key, value in context.items() if key in _IDENTITY}
    except (KeyError, TypeError, AttributeError):
        return {}  # The API server names what is wrong with the template.
    command = ["/bin/sh", "-c", _AWAIT_LAUNCHER, f"{folders.HOME}/{folders.LAUNCHER}"]
    pod_spec: Body = {
        "containers": [
            {"name": Role.WORKER.value, "command": command, "args": None},
            {"name": AGENT, "securityContext": identity},
        ],
        "shareProcessNamespace": None,
        "hostPID": None,
    }
    if script.convention == "sagemaker":
        pod_spec["initContainers"] = [_hosts_init_container(agent)]
    return {"spec": pod_spec}


def _hosts_init_container(agent: Body) -> Body:
    """The init container that makes the script's /etc/hosts, which would otherwise become a folder.

    Hosts are named in a file, since cluster DNS remembers for 30 s that a new pod had no name.
    """
    alike = ("image", "imagePullPolicy", "securityContext", "resources")
    return {key: agent[key] for key in alike if key in agent} | {
        "name": "xgbjob-hosts",
        "command": ["install", "-m", "664", "/etc/hosts", f"/scratch/{folders.HOSTS}"],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
