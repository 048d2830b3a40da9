"""The commands for jobs on a cluster, with kubectl's conventions."""

import contextlib
import re
import signal
import sys
from collections.abc import Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar

import click

from xgbjob.commands.printing import echo, echo_json
from xgbjob.errors import JobFailed, XgbjobError, ignoring

if TYPE_CHECKING:
    from xgbjob.cluster.client import Client
    from xgbjob.cluster.job import Job

Command = TypeVar("Command", bound=Callable[..., Any])

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
MANIFEST = click.Path(allow_dash=True, readable=False)
_KIND_PREFIX = re.compile(r"^(xgbjob|xgboostjobs?)(\.xgbjob\.dev)?/", re.IGNORECASE)
_CRON_PREFIX = re.compile(r"^(xgbcron|xgboostcronjobs?)(\.xgbjob\.dev)?/", re.IGNORECASE)


def _remember(context: click.Context, option: click.Parameter, value: str | None) -> None:
    """Keeps a connection option where the group and its commands both see it."""
    if value is not None:
        context.meta.setdefault(__name__, {})[option.name] = value


def connection_options(command: Command) -> Command:
    """Adds --kubeconfig, --context and --namespace.

    As in kubectl, they may stand before or after the command's name.
    """
    shared: dict[str, Any] = {"callback": _remember, "expose_value": False}
    for option in (
        click.option(
            "--kubeconfig", type=click.Path(), help="The kubeconfig. Default: $KUBECONFIG.", **shared
        ),
        click.option("--context", help="The kubeconfig's context to use.", **shared),
        click.option("-n", "--namespace", help="The namespace. Default: the context's.", **shared),
    ):
        command = option(command)
    return command


def connection_arguments(context: click.Context | None = None) -> dict[str, Any]:
    """Returns the connection options that were given, as keyword arguments of `Client`."""
    return dict((context or click.get_current_context()).meta.get(__name__, {}))


def open_client(context: click.Context | None = None) -> "Client":
    from xgbjob.cluster.client import Client

    return Client(**connection_arguments(context))


def find_job(name: str) -> "Job":
    """Returns the job of this name, which may be written `xgbjob/NAME` as in kubectl."""
    return open_client().get(_KIND_PREFIX.sub("", name))


def _complete_job_names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with contextlib.suppress(XgbjobError):
        return [job.name for job in open_client(context).list() if job.name.startswith(start)]
    return []


def complete_output_names(context: click.Context, _: click.Parameter, start: str) -> list[str]:
    with contextlib.suppress(XgbjobError):
        return [each.name for each in open_client(context).outputs() if each.name.startswith(start)]
    return []


def complete_job_and_output_names(
    context: click.Context, parameter: click.Parameter, start: str
) -> list[str]:
    completers = (_complete_job_names, complete_output_names)
    return list(dict.fromkeys(name for each in completers for name in each(context, parameter, start)))


def parse_duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not re.fullmatch(r"(\d+[dhms])+|\d+", text):
        raise click.BadParameter("write a duration such as 90s, 1h30m or 30d")
    return sum(int(count) * _SECONDS[unit or "s"] for count, unit in re.findall(r"(\d+)([dhms]?)", text))


name_argument = click.argument("name", shell_complete=_complete_job_names)
_timeout_option = click.option(
    "--timeout",
    metavar="DURATION",
    callback=parse_duration,
    help="Stop watching after this long, such as 10m.",
)
_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the status on stdout, a line for each change."
)


def _follow(job: "Job", timeout: float | None, as_json: bool) -> None:
    """Shows a job's progress until it ends, and then its summary."""
    from xgbjob.cluster.results import advice
    from xgbjob.display import summary

    where = f"{job.name} -n {job.namespace}"
    try:
        if as_json:
            for status in job.watch(timeout):
                echo_json(status.document())
        job.wait(timeout, progress=not as_json)
    except TimeoutError as error:
        raise XgbjobError(f"{error}; it goes on, and `xgbjob watch {where}` follows it") from None
    except JobFailed as error:
        raise XgbjobError(f"{error}\n`xgbjob logs {where}` may say more") from None
    except KeyboardInterrupt:
        echo(f"{job.name} goes on; `kubectl delete xgbjob {where}` ends it", err=True)
        raise
    echo(f"{summary(job.name, job.status)}\n{advice(job.resource)}", err=True)


def _submit_file(file: str, **options: Any) -> "Job":
    from xgbjob import manifest

    loaded = manifest.load(file)
    if loaded.others and not loaded.schedule:
        echo(f"warning: left out {', '.join(loaded.others)}: `kubectl apply` creates those", err=True)
    try:
        return open_client().submit(loaded, **options)
    except (XgbjobError, TimeoutError, KeyboardInterrupt) as error:
        for note in getattr(error, "__notes__", ()):
            echo(note, err=True)
        if isinstance(error, TimeoutError):
            raise XgbjobError(str(error)) from None
        raise


@click.command()
@click.argument("file", type=MANIFEST, required=False)
@click.option("-f", "--filename", type=MANIFEST, help="The same as FILE.")
@click.option("--from", "schedule", metavar="NAME", help="In place of FILE, the XGBoostCronJob to run now.")
@click.option("-w", "--watch", "watching", is_flag=True, help="Then follow the job, as `watch` does.")
@click.option("--dry-run", is_flag=True, help="Let the API server check the job, and list what to upload.")
@click.option("--no-upload", is_flag=True, help="Upload nothing: every plain path is one in the pods.")
@_timeout_option
@_json_option
@connection_options
def submit(
    file: str | None,
    filename: str | None,
    schedule: str | None,
    watching: bool,
    dry_run: bool,
    no_upload: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Create the job in a manifest on the cluster, and upload the local files that it names.

    FILE may be - for standard input. With metadata.generateName, each call makes a new job.
    """
    if [file, filename, schedule].count(None) != 2:
        raise click.UsageError("name one manifest, or a schedule with --from")
    if schedule is None:
        job = _submit_file(file or filename or "", dry_run=dry_run, upload=not no_upload, timeout=timeout)
    else:
        job = open_client().submit_from(_CRON_PREFIX.sub("", schedule), dry_run=dry_run)
    echo(f"xgboostjob.xgbjob.dev/{job.name} created{' (dry run)' if dry_run else ''}", err=as_json)
    spec = job.resource.spec
    if spec.output and not spec.on_cluster().output:
        download = f"xgbjob download {job.name} -n {job.namespace} DIR"
        echo(
            f"note: {spec.output} is not on a volume, so the job keeps its results for `{download}`", err=True
        )
    if (watching or as_json) and not dry_run:
        _follow(job, timeout, as_json)


@click.command()
@name_argument
@_timeout_option
@_json_option
@connection_options
def watch(name: str, timeout: float | None, as_json: bool) -> None:
    """Show a job's progress until it ends.

    Ctrl-C leaves the job running. Exit 0: succeeded; 1: failed, deleted or timed out.
    """
    _follow(find_job(name), timeout, as_json)


@click.command()
@name_argument
@click.option("--memory", metavar="QUANTITY", help="Each worker's memory, such as 2Gi.")
@click.option("--cpu", metavar="QUANTITY", help="Each worker's CPUs, such as 4 or 500m.")
@click.option("--gpu", type=click.IntRange(0, 16), metavar="N", help="Each worker's GPUs.")
@click.option("--scratch", metavar="QUANTITY", help="Each worker's local disk, such as 50Gi.")
@click.option("--workers", type=click.IntRange(1, 1024), metavar="N", help="The number of workers.")
@click.option("--tracker-memory", metavar="QUANTITY", help="The tracker's memory, such as 1Gi.")
@click.option("-w", "--watch", "watching", is_flag=True, help="Then follow the job, as `watch` does.")
@_timeout_option
@_json_option
@connection_options
def retry(name: str, watching: bool, timeout: float | None, as_json: bool, **resources: Any) -> None:
    """Have a failed job go on from its checkpoint.

    Resources that are not named stay as they are.
    """
    job = find_job(name).retry(**resources)
    echo(f"xgboostjob.xgbjob.dev/{job.name} retried", err=as_json)
    if watching or as_json:
        _follow(job, timeout, as_json)


@click.command()
@click.argument("name", shell_complete=complete_job_and_output_names)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends, through any replacements.")
@click.option(
    "--tail", type=click.IntRange(-1), default=-1, metavar="N", help="The last N lines of each pod."
)
@click.option("--timestamps", is_flag=True, help="Start each line with its time.")
@click.option(
    "--kept/--no-kept", default=True, help="Whether to take in the pods that are gone. Default: yes."
)
@connection_options
def logs(name: str, follow: bool, tail: int, timestamps: bool, kept: bool) -> None:
    """Print the logs of a job's tracker and all of its workers.

    Of pods that are gone it prints the last lines, which are kept, also after the job has been deleted.
    """
    client, name, empty = open_client(), _KIND_PREFIX.sub("", name), True
    for line in client.logs(name, follow=follow, tail=None if tail < 0 else tail, kept=kept):
        echo(f"{line.time} {line}" if timestamps and line.time else str(line), err=not line.time)
        empty = False
    if empty and tail:
        echo(_why_no_logs(client, name), err=True)


def _why_no_logs(client: "Client", name: str) -> str:
    with ignoring(HTTPStatus.NOT_FOUND):
        status = client.get(name).status
        cause = f" ({status.reason}: {status.message})" if status.reason else ""
        advice = "its pods are gone" if status.phase.finished else "--follow waits for them"
        return f"{name} is {status.phase}{cause} and has no logs: {advice}"
    return f"{name} has been deleted, and its claim keeps no logs"


@click.command()
@click.argument("source", metavar="NAME|LOCATION", shell_complete=complete_job_and_output_names)
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace files in DIR that differ.")
@click.option("--image", help="For pvc://, the worker image to read it with. Default: that of its last job.")
@connection_options
def download(source: str, folder: str, overwrite: bool, image: str | None) -> None:
    """Copy a finished job's output into DIR, also after the job is gone.

    A short-lived pod reads it, with the job's own volume or credentials, and every SHA-256 is verified.
    LOCATION is an output folder, or a promote.to for its current model: pvc://CLAIM/PATH, or a bucket's
    URL, which this machine reads itself.
    """
    from pathlib import Path

    from xgbjob.cluster.results import download_location
    from xgbjob_api.locations import is_remote
    from xgbjob_api.text import printable

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the pod is deleted.
    if is_remote(source) and image is None:  # It needs no cluster, and so no kubeconfig.
        files = download_location(None, source, Path(folder), overwrite=overwrite)
    else:
        files = open_client().download(_KIND_PREFIX.sub("", source), folder, overwrite=overwrite, image=image)
    for file in files:
        echo(printable(str(file)))
