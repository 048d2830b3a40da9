"""Durations, such as `30m` and `7d`."""

import re

ADVICE = "write a duration, such as 90s, 30m, 12h, 7d or 2w"

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds(duration: str) -> int:
    """The length of a duration. Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,9})([smhdw])", duration)
    if not match:
        raise ValueError(ADVICE)
    return int(match[1]) * _SECONDS[match[2]]
