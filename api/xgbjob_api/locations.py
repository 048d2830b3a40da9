"""Where data and results live: `pvc://CLAIM/path`, an object store's URL, or a plain path."""

from typing import Annotated

from pydantic import Field

CLAIM_SCHEME = "pvc://"
CLAIM_MOUNTS = "/mnt/xgbjob"
"""A pod finds each claim that its job names in a folder of the claim's name under this one."""

Location = Annotated[str, Field(min_length=1, max_length=2048)]


def split_claim(location: str) -> tuple[str, str] | None:
    """The claim and the path inside it, or None for any other kind of location."""
    if not location.startswith(CLAIM_SCHEME):
        return None
    claim, _, path = location.removeprefix(CLAIM_SCHEME).partition("/")
    return claim, path


def is_remote(location: str) -> bool:
    """Whether a location is a URL that is not on a claim."""
    return "://" in location and not location.startswith(CLAIM_SCHEME)


def filled_in(output: str, name: str, uid: str) -> str:
    """An `output` with `{name}` and `{uid}` replaced by the job's."""
    return output.replace("{name}", name).replace("{uid}", uid)
