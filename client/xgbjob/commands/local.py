"""`xgbjob run` and `xgbjob validate`, which need no cluster."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from xgbjob.commands.cluster import MANIFEST, connection_arguments
from xgbjob.commands.printing import echo, echo_json

if TYPE_CHECKING:
    from xgbjob_api.cronjob import Timing

_SECONDS_BETWEEN_UPDATES = 0.15


def _parse_claims(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Path]:
    claims = {}
    for pair in pairs:
        name, _sign, folder = pair.partition("=")
        if not name or "/" in name or name.startswith(".") or not folder:
            raise click.BadParameter(f"write NAME=DIR, not {pair}")
        claims[name] = Path(folder).expanduser()
        if not claims[name].is_dir():
            raise click.BadParameter(f"{folder} is not a folder")
    return claims


_claim_option = click.option(
    "--claim",
    "claims",
    metavar="NAME=DIR",
    multiple=True,
    callback=_parse_claims,
    help="Serve pvc://NAME from DIR.",
)


@contextlib.contextmanager
def _on_interrupt(suspend: Callable[[], None]) -> Iterator[list[int]]:
    """Handles SIGINT and SIGTERM, and yields the list of those received.

    The first signal asks for a checkpoint. A second one does not wait for it.
    """
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            sys.exit(128 + number)
        suspend()

    earlier = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@click.command()
@click.argument("file", type=MANIFEST)
@click.option(
    "--output", metavar="DIR", type=click.Path(), help="Where the results go. Default: spec.output."
)
@click.option(
    "--checkpoint-dir",
    metavar="DIR",
    type=click.Path(),
    help="Where checkpoints go. Default: spec.checkpoint.uri, else ./xgbjob-runs.",
)
@_claim_option
@click.option("-n", "--namespace", help="The namespace to store under. Default: metadata.namespace.")
@click.option("--json", "as_json", is_flag=True, help="Print the status on stdout, a line for each change.")
@click.option("-v", "--verbose", is_flag=True, help="Show the tracker's and the workers' logs.")
@click.option("--ranks-per-worker", "ranks", type=click.IntRange(1, 16), hidden=True)
def run(
    file: str,
    output: str | None,
    checkpoint_dir: str | None,
    claims: dict[str, Path],
    namespace: str | None,
    as_json: bool,
    verbose: bool,
    ranks: int | None,
) -> None:
    """Run a manifest on this machine, with no cluster.

    Ctrl-C writes a checkpoint and stops, and the same command resumes from it.
    FILE may be - for standard input. Exit 0: succeeded; 1: failed; 2: bad manifest.
    """
    from xgbjob.local.node import LocalNode

    with LocalNode() as node:  # First, so that it loads XGBoost during the imports below.
        from xgbjob_worker.process import preloading

        with preloading():  # The collector then passes over these, also on the way out.
            from xgbjob import manifest
            from xgbjob.display import Display, summary
            from xgbjob.errors import JobFailed
            from xgbjob.local.config import JobConfig, RunOptions
            from xgbjob.local.runner import Runner
            from xgbjob_api.status import Phase

        namespace = namespace or connection_arguments().get("namespace")
        options = RunOptions(output, checkpoint_dir, claims, ranks, namespace)
        config = JobConfig(loaded := manifest.load(file), options, node)
        name = config.job.metadata.name
        display = Display(name)

        def log(replica: str, line: str) -> None:
            if verbose or (config.kind.shows_worker_output and replica != "tracker"):
                display.say(f"[{replica}] {line}")

        runner = Runner(node, config, _SECONDS_BETWEEN_UPDATES if as_json or display.live else 1, log)
        with config.exclusive(), display, _on_interrupt(runner.suspend) as signals:
            if loaded.schedule:
                display.say("note: this runs the schedule's jobTemplate once, under the schedule's name")
            for note in config.notes:
                display.say(f"note: {note}")
            for status in runner.statuses():
                if as_json:
                    echo_json(status.document())
                if status.phase is Phase.SUSPENDED:
                    display.warn(status)
                else:
                    display.show(status)
                if status.phase.finished:
                    config.note_finished()

    if status.phase is Phase.FAILED:
        raise JobFailed(name, status)
    if status.phase is Phase.SUSPENDED:
        saved = f" with a checkpoint at round {status.checkpoint.round}" if status.checkpoint else ""
        echo(f"{name} stopped{saved}: run the same command to go on", err=True)
        sys.exit(128 + signals[0] if signals else 1)
    echo(summary(name, status), err=True)


def _next_times(file: str, spec: "Timing") -> str:
    """Words a schedule's next times. Raises ManifestError if it has none."""
    from xgbjob.errors import ManifestError
    from xgbjob_api.schedule.jobs import rfc3339
    from xgbjob_api.schedule.times import Times, UnknownTimeZoneError

    try:
        times = Times(spec.schedule, spec.time_zone)
    except ValueError as error:
        field = "timeZone" if isinstance(error, UnknownTimeZoneError) else "schedule"
        raise ManifestError(f"{file} is not valid:\n  spec.{field}: {error}") from None
    return f", and its next times are {', '.join(map(rfc3339, islice(times.after(datetime.now(UTC)), 3)))}"


@click.command()
@click.argument("file", type=MANIFEST)
@click.option("--estimate", "estimating", is_flag=True, help="Read a sample, and print the resources needed.")
@_claim_option
@click.option("--json", "as_json", is_flag=True, help="Print the estimate as JSON.")
def validate(file: str, estimating: bool, claims: dict[str, Path], as_json: bool) -> None:
    """Check a job or a schedule, and its XGBoost parameters, offline.

    Only --estimate reads data. FILE may be - for standard input. Exit 0: valid; 1: no estimate; 2: not valid.
    """
    if (claims or as_json) and not estimating:
        raise click.UsageError("--claim and --json need --estimate")
    from xgbjob import manifest
    from xgbjob.errors import ManifestError
    from xgbjob_worker import tracking
    from xgbjob_worker.errors import JobError

    loaded = manifest.load(file)
    job = loaded.job
    times = _next_times(file, loaded.schedule.spec) if loaded.schedule else ""
    from xgbjob_worker.boosting.params.train_params import check_spec
    from xgbjob_worker.tuning.space import check_space

    try:
        warnings = check_spec(job.spec)
        check_space(job.spec)
    except JobError as error:
        raise ManifestError(f"{file} is not valid:\n  {error}") from None
    if job.spec.tracking and not tracking.is_installed():
        warnings = [
            *warnings,
            f"to run this job here, spec.tracking needs MLflow's client: {tracking.INSTALL}",
        ]
    for warning in warnings:
        echo(f"warning: {warning}", err=True)
    echo(f"{job.metadata.name} is valid{times}", err=estimating)
    if estimating:
        from xgbjob.local.estimate import estimate

        for each in estimate(loaded, claims):
            if as_json:
                echo_json(each.document())
            else:
                echo(each.text())
            for note in each.notes:
                echo(f"note: {note}", err=True)
            for warning in each.warnings:
                echo(f"warning: {warning}", err=True)
