"""`xgbjob promote`, which lists the models that jobs have promoted, and chooses the current one."""

import contextlib
import signal
import sys
from typing import TYPE_CHECKING

import click

from xgbjob.commands.cluster import connection_options, open_client
from xgbjob.commands.printing import echo, echo_json
from xgbjob.errors import XgbjobError

if TYPE_CHECKING:
    from xgbjob_worker.output.promoted import Pointer


@click.command()
@click.argument("to", metavar="TO")
@click.argument("number", metavar="[NUMBER]", type=click.IntRange(min=1), required=False)
@click.option("--from", "output", metavar="OUTPUT", help="Promote this train job's output, uncompared.")
@click.option("--json", "as_json", is_flag=True, help="Print a line for each promotion.")
@click.option("--image", help="For pvc://, the worker image to run. Default: that of the claim's last job.")
@connection_options
def promote(to: str, number: int | None, output: str | None, as_json: bool, image: str | None) -> None:
    """List the promotions in TO, or put the model of promotion NUMBER back.

    TO is a job's promote.to: a folder or a bucket's URL, which this machine reaches itself, or
    pvc://CLAIM/PATH, for which it starts a short-lived pod.
    """
    from xgbjob.cluster import files, outputs
    from xgbjob_api.locations import split_claim

    if number and output:
        raise click.UsageError("give either NUMBER or --from")
    on_claim = bool(split_claim(to))
    if output and bool(split_claim(output)) != on_claim:
        raise click.UsageError(
            "TO and --from must both be on claims, or neither: "
            "fetch an output from a claim with `xgbjob download`, and give its folder"
        )
    if image and not on_claim:
        raise click.UsageError("--image is only for a pvc:// location")
    change = [f"--restore={number}"] if number else [f"--from={output}"] if output else []
    signal.signal(signal.SIGTERM, lambda code, _: sys.exit(128 + code))  # So that the pod is deleted.
    with contextlib.ExitStack() as stack:
        place = files.HERE
        if on_claim:
            stored = outputs.on_claim(open_client().connection, to, image)
            place = stack.enter_context(stored.open(to, output or "", writable=to if change else ""))
        history = place.promotions(to, *change)
    if not history:
        raise XgbjobError(f"no model has been promoted to {to}")
    if as_json:
        for pointer in history:
            echo_json(pointer.document())
    else:
        echo(table(history))


def table(history: list["Pointer"]) -> str:
    """Returns a row for each promotion, the current one last."""
    from xgbjob.display import aligned

    rows = [["NUMBER", "TIME", "JOB", "WHY", "MODEL"]]
    rows += [
        [
            f"{each.number}{' (current)' if each is history[-1] else ''}",
            each.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
            each.job,
            _why(each),
            each.model,
        ]
        for each in history
    ]
    return aligned(list(zip(*rows, strict=True)))


def _why(pointer: "Pointer") -> str:
    if (promotion := pointer.promotion) is None:
        return f"puts {pointer.restores} back" if pointer.restores else "chosen with --from"
    beaten = "" if promotion.champion_score is None else f" against {promotion.champion_score:.5g}"
    return f"{promotion.metric}={promotion.challenger_score:.5g}{beaten}"
