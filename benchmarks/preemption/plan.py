"""What all runs of one benchmark have in common, and where each keeps its files."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from benchmarks.preemption.trace import Preemption

CONTENDERS = {"xgbjob": "xgbjob", "restart": "Whole-job restart", "ray": "Ray Train"}
WORKERS = 4
MIN_WORKERS = 1


@dataclass(frozen=True)
class Plan:
    """The job and the trace."""

    rows: int
    rounds: int
    checkpoint_seconds: int
    cpu: float
    """The part of a core that each node has."""
    trace: list[Preemption]

    def save(self, folder: Path) -> None:
        (folder / "plan.json").write_text(json.dumps(asdict(self), indent=1))

    @classmethod
    def load(cls, folder: Path) -> Self:
        fields = json.loads((folder / "plan.json").read_text())
        return cls(**fields | {"trace": [Preemption(**each) for each in fields["trace"]]})


@dataclass(frozen=True)
class Run:
    """One contender's job, with the trace or without, in the benchmark whose folder is `home`."""

    home: Path
    contender: str
    preempted: bool

    @classmethod
    def of(cls, folder: str) -> Self:
        """The run whose `folder` that is."""
        contender, _, kind = Path(folder).name.partition("-")
        return cls(Path(folder).parent, contender, kind == "preempted")

    @property
    def folder(self) -> Path:
        """Holds its checkpoints and its model."""
        return self.home / f"{self.contender}-{'preempted' if self.preempted else 'unbroken'}"

    @property
    def plan(self) -> Plan:
        return Plan.load(self.home)

    @property
    def trace(self) -> list[Preemption]:
        return self.plan.trace if self.preempted else []

    @property
    def data(self) -> Path:
        return self.home / "flights.parquet"

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    @property
    def result(self) -> Path:
        return self.folder.with_suffix(".json")

    @property
    def progress(self) -> Path:
        """Has a line with `time.monotonic()` and the rounds so far, whenever that number changes."""
        return self.folder / "progress"
