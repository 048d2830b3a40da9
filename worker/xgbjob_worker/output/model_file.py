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


def output_folders(location: str, *, is_file: bool) -> list[str]:
    """The output folders whose model a location may mean. There are none for a lone model file."""
    inside = re.fullmatch(r"(.*/|)model(/model\.ubj)?/?", location)
    if is_file and not (inside and inside[2]):
        return []
    return [location] * (not is_file) + ([inside[1] or "."] if inside else [])
