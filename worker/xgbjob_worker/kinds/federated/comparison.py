"""Lets parties compare what they hold before round 1, and name the one that differs."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.kinds.federated.messages import MISMATCH
from xgbjob_worker.peers import Peers


def mismatch(message: str) -> JobError:
    """Makes the failure of parties that disagree. All read `message`, so it holds no location and no row."""
    return JobError(MISMATCH, message)


class Comparison:
    """Exchanges and compares JSON values among the parties, through the tracker."""

    def __init__(self, peers: Peers, names: Sequence[str], arbiter: int) -> None:
        """Where opinions are evenly divided, the party `arbiter` is right."""
        self.names = names
        self.index = peers.rank
        self.name = names[peers.rank]
        self._peers = peers
        self._arbiter = arbiter

    def gather(self, key: str, mine: Any) -> list[Any]:
        """Returns every party's JSON value. The tracker and all parties see it."""
        text = json.dumps(mine).encode()
        answers = self._peers.gather(key, text)
        if answers[self.index] != text:
            raise JobError(
                Reason.DATA_CHANGED,
                "its data is not what it first joined this job with: restore that, or create the job anew",
            )
        return list(map(json.loads, answers))

    def require_same(self, key: str, mine: Any, difference: Callable[[Any, Any, str], str]) -> None:
        """Fails the job, naming the first party whose value is not the most common one.

        `difference` words the fault, given that party's value, the common one, and a party that has it.
        """
        values = self.gather(key, mine)
        texts = list(map(json.dumps, values))
        counts = Counter(texts)
        usual = max(range(len(texts)), key=lambda index: (counts[texts[index]], index == self._arbiter))
        for name, value, text in zip(self.names, values, texts, strict=True):
            if text != texts[usual]:
                raise mismatch(
                    f"party {name} {difference(value, values[usual], f'party {self.names[usual]}')}"
                )
