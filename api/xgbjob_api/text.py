"""Escapes the control characters in users' text, so that a terminal shows them and does not obey them.

Backslashes stay as they are, so escaping twice changes nothing.
"""

import copy
import logging
import re
from typing import Annotated

from pydantic import AfterValidator

# C0, DEL and C1; line separators and bidirectional controls; and the bytes of a file name that is not UTF-8.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_A_LINE, _IN_LINES = re.compile(rf"[\t\n{_CONTROLS}]"), re.compile(f"[{_CONTROLS}]")


def printable(text: str) -> str:
    """The text on one line, with each control character written as in Python."""
    return _IN_A_LINE.sub(_escape, text)


def printable_lines(text: str) -> str:
    """The same, but with its line breaks and tabs, as for a traceback or a program's output."""
    return _IN_LINES.sub(_escape, text)


def _escape(control: re.Match[str]) -> str:
    return control[0].encode("unicode_escape").decode()


Printable = Annotated[str, AfterValidator(printable)]
PrintableLines = Annotated[str, AfterValidator(printable_lines)]


class PrintableFormatter(logging.Formatter):
    """Escapes what another formatter writes. A message of ours also stays on one line."""

    def __init__(self, plain: logging.Formatter) -> None:
        super().__init__()
        self._plain = plain

    def format(self, record: logging.LogRecord) -> str:
        if record.name.startswith("xgbjob"):
            record = copy.copy(record)
            record.msg, record.args = printable(record.getMessage()), None
        return printable_lines(self._plain.format(record))
