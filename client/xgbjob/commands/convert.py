"""`xgbjob convert`, which prints a Kubeflow manifest as ours."""

import re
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
            printed.append(comments + _dump(document))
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


def _dump(document: Any) -> str:
    """Writes a document as YAML that kubectl reads back unchanged."""
    import yaml

    from xgbjob_api.text import printable_lines

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> yaml.Node:
        """Chooses the quoting of a string.

        PyYAML would leave bare some that kubectl reads as numbers or booleans. Control characters are escaped
        as they are printed, which YAML undoes only in double quotes.
        """
        doubtful = re.fullmatch(r"[yYnN]|[-+]?[\d._]+([eE][-+]?\d+)?|0o\d+", value)
        quoted = doubtful or printable_lines(value) != value
        style = '"' if quoted else "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
