"""`xgbjob outputs`, which lists and deletes the claims that outlive their jobs."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import click

from xgbjob.commands.cluster import complete_output_names, connection_options, open_client, parse_duration
from xgbjob.commands.printing import echo, echo_json
from xgbjob.errors import ClusterError, XgbjobError

if TYPE_CHECKING:
    from xgbjob.cluster.outputs import Output


def _parse_age(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    """Parses a duration, which needs a unit: 30 for 30d would delete nearly everything."""
    if text and text.isdigit():
        raise click.BadParameter(f"add a unit, as in {text}d")
    return parse_duration(context, option, text)


@click.group(invoke_without_command=True)
@click.option("-A", "--all-namespaces", is_flag=True, help="List those of every namespace.")
@click.option("--json", "as_json", is_flag=True, help="Print a line for each, with its claim and location.")
@connection_options
@click.pass_context
def outputs(context: click.Context, all_namespaces: bool, as_json: bool) -> None:
    """List the results and checkpoints that are kept on claims, newest first.

    `xgbjob download NAME DIR` fetches one, whether or not its job still exists.
    """
    if context.invoked_subcommand:
        if all_namespaces or as_json:
            raise click.UsageError("--all-namespaces and --json are only for listing")
        return
    client = open_client()
    found = client.outputs(all_namespaces=all_namespaces)
    if as_json:
        for output in found:
            echo_json(output.document())
    elif found:
        echo(table(found, datetime.now(UTC), namespaces=all_namespaces))
    else:
        echo(f"nothing is kept in {'any namespace' if all_namespaces else client.namespace}", err=True)


@outputs.command()
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=complete_output_names)
@click.option(
    "--older-than",
    metavar="DURATION",
    callback=_parse_age,
    help="Delete those that no job has written to for this long, such as 30d.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@connection_options
def delete(names: tuple[str, ...], older_than: float | None, dry_run: bool) -> None:
    """Delete the claims of these names, with their results and checkpoints.

    A claim that is in use is left alone. With both NAME and --older-than, only the old ones among them go.
    """
    if not names and older_than is None:
        raise click.UsageError("name what to delete, or pass --older-than")
    client, refused = open_client(), 0
    chosen = client.outputs(*names)
    if older_than is not None:
        now = datetime.now(UTC)
        for output in (each for each in chosen if each.time is None):
            echo(f"{output.name} is left alone: its age is not known yet", err=True)
        chosen = [each for each in chosen if each.time and (now - each.time).total_seconds() >= older_than]
    for output in chosen:
        try:
            output.delete(dry_run=dry_run)
        except XgbjobError as error:
            echo(error, err=True)
            refused += bool(names) or isinstance(error, ClusterError)  # Age alone passes over what is in use.
        else:
            echo(f"persistentvolumeclaim/{output.claim} deleted{' (dry run)' if dry_run else ''}")
    if refused:
        raise XgbjobError(f"{refused} of {len(chosen)} could not be deleted")


def table(found: list["Output"], now: datetime, *, namespaces: bool) -> str:
    """Returns a row for each output."""
    from xgbjob.display import aligned

    rows = [["NAMESPACE", "NAME", "HOLDS", "AGE", "SIZE", "CAPACITY", "SCORE", "JOB"]]
    rows += [
        [
            each.namespace,
            each.name,
            each.holds or "-",
            _age(now - each.time) if each.time else "-",
            "-" if each.size_bytes is None else _size(each.size_bytes),
            _size(each.capacity_bytes),
            each.score or "-",
            each.phase or "gone",
        ]
        for each in found
    ]
    return aligned(list(zip(*rows, strict=True))[0 if namespaces else 1 :])


def _age(age: timedelta) -> str:
    seconds = max(int(age.total_seconds()), 0)
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // each}{unit}" for unit, each in units if seconds >= 2 * each), f"{seconds}s")


def _size(count: int) -> str:
    """A number of bytes as a Kubernetes quantity, with at most one decimal."""
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f}".removesuffix(".0") + ("", "Ki", "Mi", "Gi", "Ti")[power]
