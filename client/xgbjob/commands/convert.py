"""`xgbjob convert`, which prints a Kubeflow manifest as ours."""

import shlex
from collections.abc import Iterator
from typing import IO, Any

import click

from xgbjob.commands.printing import echo
from xgbjob.errors import ManifestError


def _split_command(_: click.Context, __: click.Parameter, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--entrypoint",
    metavar="COMMAND",
    default="",
    callback=_split_command,
    help="The image's ENTRYPOINT, for containers that give no command.",
)
def convert(file: IO[bytes], entrypoint: list[str]) -> None:
    """Print a Kubeflow XGBoostJob as ours.

    The file's other documents are printed as they are. What cannot be carried over is listed on
    standard error, and in comments. FILE may be - for standard input.
    """
    from xgbjob.manifest import documents, kubeflow
    from xgbjob_worker.manifest_text import dump

    printed, notes = [], []
    try:
        found = list(_resources(documents.parse(file.read(documents.MOST_BYTES + 1))))
        if not any(map(kubeflow.is_kubeflows, found)):
            raise ManifestError("no document is an XGBoostJob of a kubeflow.org API group")
        for document in found:
            comments = ""
            if kubeflow.is_kubeflows(document):
                conversion = kubeflow.Conversion(document, entrypoint)
                document, own = conversion.job, [" ".join(note.split()) for note in conversion.notes]
                notes += [f"{document['metadata'].get('name', 'the job')}: {note}" for note in own]
                comments = "".join(f"# {note}\n" for note in own)
            printed.append(comments + dump(document))
    except ManifestError as error:
        lines = str(error).replace("\n", "\n  ")
        raise ManifestError(f"the manifest cannot be converted:\n  {lines}") from None
    for note in notes:
        echo(f"warning: {note}", err=True)
    echo("---\n".join(printed), nl=False)


def _resources(found: list[Any]) -> Iterator[Any]:
    """Yields each resource, unwrapping the List in which `kubectl get -o yaml` puts several."""
    for document in found:
        listed = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        yield from (document.get("items") or ()) if listed else [document]
