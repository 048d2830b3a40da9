"""Where data and results live: `pvc://CLAIM/path`, an object store's URL, or a plain path."""

from typing import Annotated

from pydantic import Field

CLAIM_SCHEME = "pvc://"
CLAIM_MOUNTS = "/mnt/xgbjob"
"""A pod finds each claim that its job names in a folder of the claim's name under this one."""

PLACEHOLDERS = ("name", "namespace", "uid")

Location = Annotated[str, Field(min_length=1, max_length=2048)]


def split_claim(location: str) -> tuple[str, str] | None:
    """The claim and the path inside it, or None for any other kind of location."""
    if not location.startswith(CLAIM_SCHEME):
        return None
    claim, _, path = location.removeprefix(CLAIM_SCHEME).partition("/")
    return claim, path


def is_plain(location: str) -> bool:
    """Whether a location is a path, and so means something else on each machine."""
    return "://" not in location


def is_remote(location: str) -> bool:
    """Whether a location is a URL that is not on a claim."""
    return "://" in location and not location.startswith(CLAIM_SCHEME)


def filled_in(location: str, name: str, namespace: str | None, uid: str) -> str:
    """A location with its placeholders replaced by the job's. Under `xgbjob run` it may have no namespace."""
    for placeholder, value in zip(PLACEHOLDERS, (name, namespace or "default", uid), strict=True):
        location = location.replace(f"{{{placeholder}}}", value)
    return location
