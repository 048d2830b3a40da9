"""Keeps the time that an unfinished run counts its windows from, since no stored status does that here."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from xgbjob_api.spec import JobSpec
from xgbjob_api.window import parse_time, spelled
from xgbjob_worker.fingerprint import digest_of


@dataclass(frozen=True)
class KeptTime:
    """A file that holds the time from a run's start until it succeeds or fails."""

    path: Path
    work: str
    """Stands for the data and the parameters. A run with others cannot resume, and has a time of its own."""

    @classmethod
    def of(cls, spec: JobSpec, folder: Path) -> Self:
        work = spec.model_dump(mode="json", include={"data": True, "federated": True, "train": {"params"}})
        return cls(folder / ".as-of", digest_of(work))

    def read(self) -> datetime | None:
        with contextlib.suppress(OSError, ValueError):
            work, time = self.path.read_text().split()
            return parse_time(time) if work == self.work else None
        return None

    def write(self, time: datetime) -> None:
        with contextlib.suppress(OSError):  # The tracker says what is wrong with a folder.
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(f"{self.work} {spelled(time)}\n")

    def forget(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()
