"""Stops a local job at an event, so that a test's fault lands there however fast or slow the machine is."""

import json
from pathlib import Path


class Breakpoints:
    """Arms one event at a time in the job that runs with `env`. A process that gets there waits.

    | event | who waits, and where |
    | --- | --- |
    | `start` | a worker, before it first contacts the tracker |
    | `loading`, `read=N` | a rank, before its Nth read of a CSV or Parquet file |
    | `rendezvous` | every rank, before it joins a communicator |
    | `round`, `round=N`, `rank=R` | rank R after N rounds, while the others wait for it inside XGBoost |
    | `checkpoint`, `round=N` | the tracker, with that round's checkpoint written but not yet renamed |
    | `scoring` | a rank, before it scores the finished model |
    | `save`, `file=NAME` | the tracker, before it puts that file of the results in place |
    """

    def __init__(self, folder):
        self._folder = folder
        self._number = 0
        self.env = {"PYTHONPATH": str(Path(__file__).parent), "BREAKPOINTS": str(folder)}
        folder.mkdir()
        self.arm(None)

    def arm(self, event, **details):
        """Arms an event, or with None no event, and in the same step releases those who wait at the last."""
        self._number += 1
        draft = self._folder / "draft"
        draft.write_text(json.dumps({"number": self._number, "event": event, **details}))
        draft.replace(self._folder / "armed.json")

    def scale(self, workers):
        """Changes `spec.workers`, as `kubectl scale` would. Rounds crawl until that many ranks train."""
        (draft := self._folder / "draft").write_text(str(workers))
        draft.replace(self._folder / "workers")

    @property
    def waiting(self):
        """How many processes have reached the armed event."""
        return len(list(self._folder.glob(f"reached-{self._number}-*")))
