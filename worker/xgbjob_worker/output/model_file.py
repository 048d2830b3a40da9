"""What can be known of a saved model without loading XGBoost."""

import re

MODEL = "model/model.ubj"
"""Its place in a job's output."""

_VERSION = re.compile(rb'version(?:":\s*\[\s*(\d+),\s*(\d+)|\[#L\0{7}\x03i(.)i(.)i.\}\Z)', re.DOTALL)


def saved_by(model: bytes) -> tuple[int, int] | None:
    """The release of XGBoost that wrote it, which is the last field of its JSON or UBJSON."""
    if (found := _VERSION.search(model[-200:])) is None:
        return None
    return (int(found[1]), int(found[2])) if found[1] else (ord(found[3]), ord(found[4]))
