"""Digests what decides a job's result. A job takes up only checkpoints that have its fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Self

from xgbjob_api.base import Record


class Fingerprint(Record):
    """Identifies a job's work part by part, so that a difference between two jobs can be named."""

    parts: dict[str, str]
    """The digest of each thing that decides the result, under the name by which users know it."""
    former: str | None = None
    """The fingerprint that release 0.1.0 gave the same job. It knew files by size and time, not by rows."""

    @classmethod
    def of(cls, parts: Mapping[str, Any], former: str | None = None) -> Self:
        """Digests each part but those that are None, so that a new part orphans no checkpoint."""
        digests = {name: digest_of(value) for name, value in parts.items() if value is not None}
        return cls(parts=digests, former=former)

    @property
    def value(self) -> str:
        return digest_of(self.parts)

    def differences(self, other: "Fingerprint") -> list[str]:
        """The names of the parts that differ."""
        return [name for name in self.parts | other.parts if self.parts.get(name) != other.parts.get(name)]


def digest_of(value: Any) -> str:
    """The SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
