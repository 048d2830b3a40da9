"""`xgbjob-operator`: reads the options, and wires the parts together."""

import asyncio
import contextlib
import json
import resource
import secrets
import signal
import socket
from pathlib import Path
from typing import Any, BinaryIO

import click
from aiohttp import web
from prometheus_client import REGISTRY, disable_created_metrics

from xgbjob_api.defaults import InvalidDefaultsError, check_defaults
from xgbjob_operator import admission, endpoints, handlers, kinds
from xgbjob_operator.kube.client import Api, ApiError
from xgbjob_operator.kube.controller import Manager
from xgbjob_operator.kube.leader import Election
from xgbjob_operator.observed.cache import Cache
from xgbjob_operator.reclaim import claim_controller
from xgbjob_operator.reconcile import job_controller
from xgbjob_operator.schedules import schedule_controller
from xgbjob_operator.scheduling.karpenter import drain_controller
from xgbjob_operator.settings import Settings
from xgbjob_operator.status.schedule_series import ScheduleSeries
from xgbjob_operator.status.series import JobSeries

SHORTEST_KEY = 16


def _pair(text: str, separator: str, form: str) -> tuple[str, str]:
    """Splits an option's value in two, or refuses it by naming its `form`."""
    first, _, second = text.partition(separator)
    if not first or not second:
        raise click.BadParameter(f"write {form}, not {text!r}")
    return first, second


@click.command(context_settings={"auto_envvar_prefix": "XGBJOB_OPERATOR", "show_default": True})
@click.option("--namespace", "-n", multiple=True, help="Serve only this namespace. Repeat it for several.")
@click.option("--cpu-image", default="xgbjob-worker:cpu", help="The image of trackers and CPU workers.")
@click.option("--gpu-image", default="xgbjob-worker:gpu", help="The image of GPU workers.")
@click.option("--federated-image", default=Settings.federated_image, help="The image of federated jobs.")
@click.option("--image-pull-policy", type=click.Choice(["Always", "IfNotPresent", "Never"]), help="For jobs.")
@click.option("--image-pull-secret", multiple=True, help="A pull secret in each job's namespace.")
@click.option("--gpu-runtime-class", help="The RuntimeClass of GPU workers.")
@click.option("--coscheduler", default=Settings.coscheduler, help="The scheduler that runs coscheduling.")
@click.option("--job-defaults-file", type=click.File("rb"), help="A partial spec in JSON, under every job's.")
@click.option(
    "--cluster-assigns-ids", is_flag=True, help="Leave job pods' user and group ids to the cluster."
)
@click.option(
    "--key-file",
    type=click.File("rb"),
    help="The key that jobs' tokens are derived from. Default: one that is made in your home folder.",
)
@click.option("--lease", metavar="NAMESPACE/NAME", help="Elect a leader by this Lease. Default: run alone.")
@click.option("--identity", help="This replica's name in the Lease. No two may share one.")
@click.option("--network-policy/--no-network-policy", default=True, help="Give each job a NetworkPolicy.")
@click.option("--own-namespace", help="The operator's namespace, which those policies admit.")
@click.option("--own-label", metavar="KEY=VALUE", multiple=True, help="A label of the operator's pods there.")
@click.option(
    "--tracker-access",
    type=click.Choice(["direct", "proxy"]),
    help="How to reach trackers. Default: directly from a pod, otherwise through the API server.",
)
@click.option("--address", help="The address to serve /metrics and the probes on. Default: all.")
@click.option("--port", default=8080, help="The port to serve them on.")
@click.option(
    "--metrics-token-file", type=click.Path(path_type=Path), help="The bearer token that opens /metrics."
)
@click.option(
    "--metrics-trust-localhost/--no-metrics-trust-localhost",
    default=True,
    help="Ask no token of callers on localhost, as through kubectl port-forward.",
)
@click.option(
    "--metrics-job-label", metavar="KEY", multiple=True, help="A label of jobs that series get too."
)
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
def main(**options: Any) -> None:
    """Runs XGBoostJobs, from a pod or against the current kubeconfig.

    Every option is also an environment variable: --cpu-image is XGBJOB_OPERATOR_CPU_IMAGE.
    """
    handlers.configure_logging(options["log_format"], options["log_level"])
    settings = Settings(
        key=_read_key(options["key_file"]),
        cpu_image=options["cpu_image"],
        gpu_image=options["gpu_image"],
        federated_image=options["federated_image"],
        image_pull_policy=options["image_pull_policy"],
        image_pull_secrets=options["image_pull_secret"],
        gpu_runtime_class=options["gpu_runtime_class"] or None,
        coscheduler=options["coscheduler"],
        job_defaults=_read_defaults(options["job_defaults_file"]),
        cluster_assigns_ids=options["cluster_assigns_ids"],
        namespaces=tuple(dict.fromkeys(options["namespace"])),
        network_policy=options["network_policy"],
        own_namespace=options["own_namespace"],
        own_labels=dict(_pair(label, "=", "--own-label KEY=VALUE") for label in options["own_label"]),
        tracker_access=options["tracker_access"],
    )
    lease = options["lease"] and _pair(options["lease"], "/", "--lease NAMESPACE/NAME")
    identity = options["identity"] or f"{socket.gethostname()}-{secrets.token_hex(4)}"
    access = endpoints.MetricsAccess(options["metrics_token_file"], options["metrics_trust_localhost"])
    try:
        series = JobSeries(options["metrics_job_label"])
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--metrics-job-label") from None
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each live job takes a connection.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    try:
        with contextlib.suppress(asyncio.CancelledError):
            asyncio.run(_run(settings, lease, identity, options["address"], options["port"], access, series))
    except (ApiError, InvalidDefaultsError, OSError) as error:
        raise click.ClickException(str(error)) from error


async def _run(
    settings: Settings,
    lease: tuple[str, str] | None,
    identity: str,
    address: str | None,
    port: int,
    access: endpoints.MetricsAccess,
    series: JobSeries,
) -> None:
    """Runs the probes, the watches and, while this replica leads, the controllers, until a signal."""
    running = asyncio.current_task()
    assert running is not None

    def claim_signals() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)

    claim_signals()
    api, cache = await Api.connect(), Cache(kinds.container_state)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    REGISTRY.register(series)
    REGISTRY.register(schedule_series := ScheduleSeries())
    controllers = [
        job_controller(api, cache, settings, kinds.KINDS, series),
        claim_controller(api, cache, settings),
        schedule_controller(api, cache, schedule_series),
    ]
    controllers += [each for kind in kinds.KINDS for each in kind.controllers(api, cache)]
    if not settings.namespaces:  # No Role gives rights on nodes.
        controllers.append(drain_controller(api, cache))
    manager = Manager(api, controllers, settings.namespaces)
    server = web.AppRunner(
        endpoints.application(manager, series, access), access_log=None, shutdown_timeout=1
    )
    await server.setup()
    try:
        await admission.try_defaults(api, settings)
        await web.TCPSite(server, address, port).start()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(handlers.watch(api, manager.informer, claim_signals))
            tasks.create_task(manager.informer.run())
            if lease:
                election = Election(api, *lease, identity)
                api.may_write = election.leads
                tasks.create_task(election.run(manager.lead))
            else:
                tasks.create_task(manager.lead())
    finally:
        await server.cleanup()
        await api.close()


def _read_defaults(file: BinaryIO | None) -> dict[str, Any]:
    try:
        return check_defaults(json.load(file)) if file else {}
    except (InvalidDefaultsError, ValueError) as error:
        raise click.BadParameter(str(error), param_hint="--job-defaults-file") from None


def _read_key(file: BinaryIO | None) -> bytes:
    """The key in `file`, or else one that is kept in the user's home folder."""
    if file is None:
        path = Path(click.get_app_dir("xgbjob")) / "operator.key"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(32))
        return path.read_bytes()
    key = file.read().strip()
    if len(key) < SHORTEST_KEY:
        raise click.BadParameter(f"the key must have at least {SHORTEST_KEY} bytes", param_hint="--key-file")
    return key


if __name__ == "__main__":
    main()
