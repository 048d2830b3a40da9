"""What a filter with `last` makes of Hive partitions, and how messages name its window."""

import re
from collections.abc import Iterable, Mapping

from xgbjob_api.spec.data import Filter
from xgbjob_worker.data.read.column_names import folded

_COMPACT_DATE = re.compile(r"([12]\d{3})(\d\d)(\d\d)", re.ASCII)


def folder_date(rule: Filter, partition: Mapping[str, str | None]) -> str | None:
    """The date that a window's key gives in numbers: `dt=20261201`, or the day of `year=/month=/day=`.

    The filter must name that key. Nothing says that the folders go by any column of the files.
    """
    if rule.last is None or not (value := partition.get(key := str(rule.column))):
        return None
    if compact := _COMPACT_DATE.fullmatch(value):
        return "-".join(compact.groups())
    keys = {folded(name): each for name, each in partition.items()}
    if folded(key) == "day" and value.isdigit() and keys.get("year") and keys.get("month"):
        return f"{keys['year']}-{keys['month']}-{value}"
    return None


def named_windows(filters: Iterable[Filter]) -> str:
    """The end of a message that says that no row is left. Empty if no filter has a window."""
    windows = [str(rule.window) for rule in filters if rule.last]
    return f": the window is {' and '.join(windows)}" if windows else ""
