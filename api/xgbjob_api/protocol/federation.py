"""What the parts of a federated job share: the files of a key, and an external party's invitation."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from xgbjob_api.base import Record

AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE = "ca.crt", "tls.crt", "tls.key"


def items(party: str | None) -> dict[str, str]:
    """For each file of a party's folder of keys, its name among all of the job's. None is the tracker."""
    holder = f"party-{party}" if party else "tracker"
    return {AUTHORITY_FILE: AUTHORITY_FILE, CERTIFICATE_FILE: f"{holder}.crt", KEY_FILE: f"{holder}.key"}


def keys_of(party: str | None, issued: Mapping[str, str]) -> dict[str, str]:
    """The files of one party's folder of keys, or with None the tracker's, out of all of the job's."""
    return {file: issued[item] for file, item in items(party).items()}


def write_keys(keys: Mapping[str, str], folder: Path) -> Path:
    """Makes a folder that only its owner can read, with these files."""
    folder.mkdir(mode=0o700)
    for file in items(None):
        (folder / file).write_text(keys[file])
    return folder


class Invitation(Record):
    """All that an external party needs to join, its private key included."""

    job: str
    party: str
    host: str
    port: int
    keys: dict[str, str] = Field(repr=False)

    def save(self, path: Path) -> None:
        """Writes the invitation atomically, to a file that only its owner can read."""
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as file:
            file.write(self.model_dump_json(indent=2) + "\n")
        Path(file.name).replace(path)
