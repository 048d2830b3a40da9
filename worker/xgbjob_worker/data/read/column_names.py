"""Matches column names, which exports write in whatever letter case their database prefers."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from xgbjob_worker.data.errors import invalid, listed


def folded(name: str) -> str:
    """The name without its letter case, its padding and the way its accents are encoded."""
    return unicodedata.normalize("NFC", name).strip().casefold()


class ColumnNames:
    """A set of names that is searched without regard to letter case."""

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
    lacking = ColumnNames(name for name in known if name not in ours)
    spare = ColumnNames(name for name in names if name not in theirs)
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


def in_given_spelling(names: Sequence[str], given: Sequence[str]) -> list[str] | None:
    """`names` as `given` spells them, if the two differ only in order and letter case."""
    if sorted(names) == sorted(given):
        return list(names)
    if sorted(map(folded, names)) != sorted(map(folded, given)):
        return None
    spellings = respelled(names, given)
    return [spellings.get(name, name) for name in names]


def distinct(names: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Numbers the repeats of a name as pandas does: `id`, `id.1`. Also gives each repeated name's columns."""
    taken = set(names)
    columns: dict[str, list[str]] = defaultdict(list)
    numbered = []
    for name in names:
        if repeats := len(columns[name]):
            candidates = (f"{name}.{number}" for number in count(repeats))
            numbered.append(next(candidate for candidate in candidates if candidate not in taken))
            taken.add(numbered[-1])
        else:
            numbered.append(name)
        columns[name].append(numbered[-1])
    return numbered, {name: all_of for name, all_of in columns.items() if len(all_of) > 1}


def elements(vector: str, length: int) -> list[str]:
    """The names of a vector's elements, as Spark gives them."""
    return [f"{vector}_{position}" for position in range(length)]
