"""Prints for every command, escaping control characters so that no name can control the terminal."""

import json
from typing import Any

import click


def echo(text: object, *, err: bool = False, nl: bool = True) -> None:
    from xgbjob_api.text import printable_lines  # It loads pydantic, which `--help` need not wait for.

    click.echo(printable_lines(str(text)), err=err, nl=nl)


def echo_json(document: Any) -> None:
    """Prints one line of ASCII, in which JSON's own escapes keep every text exact."""
    click.echo(json.dumps(document, separators=(",", ":")))
