"""Finds the quoted values of a CSV file.

Arrow cuts rows into fields, but it cannot say where a block of rows may end, and it takes a quote that is
never closed as a reason to swallow the rows below.
"""

import re

from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.read.formats.text import last_line_end

QUOTED = re.compile(rb'"(?:[^"]++|"")*+"')


class Quotes:
    """Finds the quotes in text whose fields are separated by one delimiter."""

    def __init__(self, delimiter: str) -> None:
        parts = {b"edge": re.escape(delimiter.encode()) + rb"\r\n", b"quoted": QUOTED.pattern}
        self._padded = re.compile(rb"(?<![^%(edge)s]) *(%(quoted)s)" % parts)
        self._closed = re.compile(
            rb'(?:[^"]++|(?<![^%(edge)s ])%(quoted)s(?= *(?:[%(edge)s]|$))|(?<=[^%(edge)s])")*+' % parts
        )

    def unpadded(self, text: bytes) -> bytes:
        """Removes the spaces before opening quotes, after which Arrow would take those for text."""
        return self._padded.sub(rb"\1", text) if b'"' in text and b' "' in text else text

    def unclosed(self, text: bytes) -> int | None:
        """Where the first quoted value starts that does not end, or not at the end of a field."""
        closed = self._closed.match(text) if b'"' in text else None
        return closed.end() if closed and closed.end() < len(text) else None

    def check(self, text: bytes) -> None:
        """Refuses text with a quote that is not closed."""
        if (quote := self.unclosed(text)) is not None:
            start = text[quote : quote + 60].decode(errors="replace")
            raise invalid(
                f"the quote that opens {shown(start)} is not closed at the end of a field: "
                "double each quote within a value, as Spark does with its option escape='\"'"
            )

    def last_row_end(self, text: bytes) -> int:
        """The offset after the last line break that is outside quotes, or 0."""
        end = last_line_end(text)
        while (quote := self.unclosed(text[:end])) is not None:
            if QUOTED.match(text, quote, end):
                return end  # More text would not mend it, and `check` says so.
            end = last_line_end(text, 0, quote)
        return end
