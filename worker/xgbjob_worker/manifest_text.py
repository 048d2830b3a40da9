"""Writes manifests."""

import re
from typing import Any

import yaml

from xgbjob_api.text import printable_lines


def dump(document: Any) -> str:
    """Writes a document as YAML that kubectl reads back unchanged."""
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        """Chooses the quoting of a string.

        PyYAML would leave bare some that kubectl reads as numbers or booleans. Control characters are escaped
        as they are printed, which YAML undoes only in double quotes.
        """
        doubtful = re.fullmatch(r"[yYnN]|[-+]?[\d._]+([eE][-+]?\d+)?|0o\d+", value)
        quoted = doubtful or printable_lines(value) != value
        style = '"' if quoted else "|" if "\n" in value else None
        return self.represent_scalar("tag:yaml.org,2002:str", value, style)


_Dumper.add_representer(str, _Dumper.text)
