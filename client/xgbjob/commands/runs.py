"""`xgbjob runs`, which compares experiment runs."""

import click

from xgbjob.commands.cluster import connection_arguments, connection_options
from xgbjob.commands.printing import echo, echo_json
from xgbjob.errors import XgbjobError


@click.command()
@click.argument("experiment", required=False)
@click.option(
    "--stat",
    "statistic",
    type=click.Choice(["last", "min", "max", "avg", "stddev", "count"]),
    default="last",
    show_default=True,
    help="What to show of each metric.",
)
@click.option("--sort", "metric", metavar="METRIC", help="Order by this metric, lowest first.")
@click.option("-r", "--reverse", is_flag=True, help="Turn the order round.")
@click.option("--json", "as_json", is_flag=True, help="Print a line for each run, with all that it holds.")
@click.option("--local", is_flag=True, help="The runs that were made with local=True.")
@connection_options
def runs(
    experiment: str | None, statistic: str, metric: str | None, reverse: bool, as_json: bool, local: bool
) -> None:
    """Compare the runs of EXPERIMENT, or of all experiments, newest first.

    The table has every metric, and the parameters in which the runs differ.
    """
    from xgbjob.runs.store import open_store
    from xgbjob.runs.table import metric_statistic, table

    every = open_store(**connection_arguments(), local=local).all()
    found = [run for run in every if experiment in (None, run.spec.experiment)]
    if not found and experiment is not None:
        known = ", ".join(sorted({run.spec.experiment for run in every})) or "none"
        raise XgbjobError(f"the experiment {experiment} has no runs; experiments here: {known}")
    found.sort(key=lambda run: (str(run.metadata.creation_timestamp), run.spec.name), reverse=not reverse)
    if metric is not None and found:
        if metric not in (logged := {name for run in found for name in run.status.metrics}):
            raise XgbjobError(
                f"no run has the metric {metric}; they have: {', '.join(sorted(logged)) or 'none'}"
            )
        found.sort(key=lambda run: metric_statistic(run, metric, statistic) or 0, reverse=reverse)
        found.sort(key=lambda run: metric not in run.status.metrics)
    if as_json:
        for run in found:
            echo_json(run.spec.document() | run.status.model_dump(exclude={"counted"}))
    elif found:
        echo(table(found, statistic))
    else:
        echo("there are no runs here: xgbjob.Run(experiment, name) makes one", err=True)
