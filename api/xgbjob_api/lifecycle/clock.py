"""Rounds times to whole seconds, as Kubernetes stores them, so that a status equals its stored copy."""

from datetime import datetime, timedelta


def stamp(now: datetime) -> datetime:
    """The time without its fraction of a second."""
    return now.replace(microsecond=0)


def after(moment: datetime, seconds: float) -> datetime:
    """The first whole second that is at least `seconds` later."""
    return stamp(moment + timedelta(seconds=seconds, microseconds=999_999))
