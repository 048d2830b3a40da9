"""Matching column names, which exports write in whatever letter case their database prefers."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable

from xgbjob_worker.data.mistakes import invalid, listed


def folded(name: str) -> str:
    """The name without its letter case, its padding and the way its accents are encoded."""
    return unicodedata.normalize("NFC", name).strip().casefold()


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._spellings[folded(name)].append(name)

    def like(self, name: str) -> list[str]:
        """The names that `name` may stand for: itself, or else all that differ from it only in case."""
        spellings = self._spellings.get(folded(name), [])
        return [name] if name in spellings else spellings


def respelled(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """For each of `names` that is one of `known` in another letter case, the known spelling.

    A name that both sides have is taken, and matches no other.
    """
    ours, theirs = set(names), set(known)
    lacking = Names(name for name in known if name not in ours)
    spare = Names(name for name in names if name not in theirs)
    found = {}
    for name in names:
        if name not in theirs and (candidates := lacking.like(name)):
            if len(candidates) > 1 or len(spare.like(candidates[0])) > 1:
                raise invalid(
                    f"{listed(spare.like(candidates[0]))} cannot be matched with {listed(candidates)}, "
                    "since they differ only in letter case: spell the names alike"
                )
            found[name] = candidates[0]
    return found
