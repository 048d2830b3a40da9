"""`spec.upload`: the files that `xgbjob submit` sends from the user's machine."""

from pydantic import Field

from xgbjob_api.base import Section
from xgbjob_api.spec.function import SHA256

MOST_BYTES = 4 << 30
MOST_FILES = 10_000


class Upload(Section):
    """The local files that `xgbjob submit` sends. It writes this field, and no worker starts without them."""

    sha256: str = Field(pattern=SHA256)
    """The digest of their index, which has each file's path and the digests of the contents."""
    files: int = Field(ge=1, le=MOST_FILES)
    """How many they are."""
    size_mebibytes: int = Field(ge=0, le=MOST_BYTES >> 20)
    """Their size in MiB, rounded up."""
