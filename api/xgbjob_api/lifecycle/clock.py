"""Kubernetes stores whole seconds, and a status must equal its stored copy to be left unwritten."""

from datetime import datetime, timedelta


def stamp(now: datetime) -> datetime:
    return now.replace(microsecond=0)


def after(moment: datetime, seconds: float) -> datetime:
    """The first whole second that is at least `seconds` later."""
    return stamp(moment + timedelta(seconds=seconds, microseconds=999_999))
