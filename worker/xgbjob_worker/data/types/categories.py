"""From what each rank has seen of the features to the one schema that all of them use."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.types.cardinality import Spread
from xgbjob_worker.data.types.columns import Finding, too_many_categories
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.literals import PLURALS, Kind
from xgbjob_worker.data.values.missing import Clue

ENOUGH_VALUES_TO_TELL = 10
MEASURE = re.compile(r"[-+]?[\d.,]+ ?([^\d.,]+)")


def kind_of(name: str, findings: Sequence[Finding]) -> Kind:
    settled = {finding.kind: finding for finding in findings if finding.kind}
    if settled.keys() == {"number", "boolean"}:
        return "number"
    if len(settled) > 1:
        places = " and ".join(f"{PLURALS[kind]} in {finding.location}" for kind, finding in settled.items())
        example = (
            f", such as {shown(settled['category'].words[0])}"
            if "category" in settled and settled["category"].words
            else ""
        )
        raise invalid(
            f"column {shown(name)} holds {places}: if the text{example} means missing, add it to "
            "data.missing; otherwise list the column in data.categorical, data.numeric or data.drop"
        )
    return next(iter(settled), "number")


def spread_of(findings: Sequence[Finding]) -> Spread:
    return Spread.of(finding.sample for finding in findings if finding.sample)


def is_left_out(findings: Sequence[Finding]) -> bool:
    """Whether it is text that is nearly unique, and that the manifest has not asked for."""
    return any(finding.left_out for finding in findings) or spread_of(findings).nearly_unique


def clues_of(findings: Sequence[Finding]) -> set[Clue]:
    return {clue for finding in findings for clue in finding.clues}


def categories_of(
    name: str, findings: Sequence[Finding], decimal: str, gaps: Collection[str] = ()
) -> list[Any]:
    """Those of `data.train` in order, then those seen only elsewhere. `gaps` are words that are none.

    If all are numbers, booleans, dates or times, each has its canonical spelling. Integers stay integers.
    """
    trained: set[Any] = {word for f in findings for word in f.words[: f.trained]}.difference(gaps)
    every: set[Any] = {word for f in findings for word in f.words}.difference(gaps)
    if len(every) > limits.CATEGORIES or any(finding.crowded for finding in findings):
        raise too_many_categories(name)
    if all(literals.canonical(word, decimal) for word in every):
        plain: dict[str, Any] = {word: literals.canonical(word, decimal) for word in every}
        fractions = [word for word in trained if literals.is_fraction(word, decimal)]
        versions = len({plain[word] for word in fractions}) < len(fractions)  # Such as 1.1 and 1.10.
        if not versions or any(finding.typed for finding in findings):
            if all(literals.as_whole(word) is not None for word in plain.values()):
                plain = {word: int(numeral) for word, numeral in plain.items()}
            trained, every = {plain[word] for word in trained}, set(plain.values())
    return sorted(trained) + sorted(every - trained)


def doubts(name: str, categories: list[Any], decimal: str) -> list[str]:
    """Warnings about a column of text that the user has not called categorical, or its refusal."""
    words = [str(category) for category in categories]
    if literals.judge(words, decimal) == "number":
        for stray in (word for word in words if literals.as_number(word, decimal) is None):
            raise invalid(
                f"column {shown(name)} holds numbers, and {shown(stray)} is not one: "
                + literals.advice(stray, name, decimal)
            )
    measures = [found[1] for word in words if (found := MEASURE.fullmatch(word))]
    if len(measures) == len(words) >= ENOUGH_VALUES_TO_TELL and len(set(measures)) == 1:
        return [f"column {shown(name)} holds numbers with the unit {measures[0]}, and is used as categories"]
    return lookalikes(name, words)


def lookalikes(name: str, words: Sequence[object]) -> list[str]:
    """A warning if two values differ only in case, spacing, a final full stop or their Unicode form."""
    seen: dict[str, object] = {}
    for word in words:
        plain = " ".join(unicodedata.normalize("NFKC", str(word)).casefold().split()).rstrip(".")
        if (other := seen.setdefault(plain, word)) != word:
            return [
                f"column {shown(name)} holds both {shown(other)} and {shown(word)}, which count as different"
            ]
    return []
