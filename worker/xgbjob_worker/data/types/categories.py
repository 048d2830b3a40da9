"""Merges all ranks' profiles of one column into its type and its categories."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.types.cardinality import Cardinality
from xgbjob_worker.data.types.columns import ColumnProfile, too_many_categories
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.literals import PLURALS, ValueKind
from xgbjob_worker.data.values.missing import Evidence

ENOUGH_VALUES_TO_TELL = 10
MEASURE = re.compile(r"[-+]?[\d.,]+ ?([^\d.,]+)")


def kind_of(name: str, profiles: Sequence[ColumnProfile]) -> ValueKind:
    """The column's type. Refuses a column that has different types in different files."""
    by_kind = {profile.kind: profile for profile in profiles if profile.kind}
    if by_kind.keys() == {"number", "boolean"}:
        return "number"
    if len(by_kind) > 1:
        places = " and ".join(f"{PLURALS[kind]} in {profile.location}" for kind, profile in by_kind.items())
        example = (
            f", such as {shown(by_kind['category'].strings[0])}"
            if "category" in by_kind and by_kind["category"].strings
            else ""
        )
        raise invalid(
            f"column {shown(name)} holds {places}: if the text{example} means missing, add it to "
            "data.missing; otherwise list the column in data.categorical, data.numeric or data.drop"
        )
    return next(iter(by_kind), "number")


def cardinality_of(profiles: Sequence[ColumnProfile]) -> Cardinality:
    """How many distinct values the column has over all these profiles."""
    return Cardinality.of(profile.sample for profile in profiles if profile.sample)


def is_left_out(profiles: Sequence[ColumnProfile]) -> bool:
    """Whether the column is text that is nearly unique, and that the manifest has not asked for."""
    return any(profile.left_out for profile in profiles) or cardinality_of(profiles).nearly_unique


def evidence_of(profiles: Sequence[ColumnProfile]) -> set[Evidence]:
    return {item for profile in profiles for item in profile.evidence}


def categories_of(
    name: str, profiles: Sequence[ColumnProfile], decimal: str, missing: Collection[str] = ()
) -> list[Any]:
    """The column's categories: those of `data.train` in order, then those seen only elsewhere.

    Strings in `missing` are left out. If all are numbers, booleans, dates or times, each has its canonical
    spelling. Integers stay integers.
    """
    trained: set[Any] = {string for f in profiles for string in f.strings[: f.trained]}.difference(missing)
    every: set[Any] = {string for f in profiles for string in f.strings}.difference(missing)
    if len(every) > limits.CATEGORIES or any(profile.over_limit for profile in profiles):
        raise too_many_categories(name)
    if all(literals.canonical(string, decimal) for string in every):
        plain: dict[str, Any] = {string: literals.canonical(string, decimal) for string in every}
        fractions = [string for string in trained if literals.is_fraction(string, decimal)]
        versions = len({plain[string] for string in fractions}) < len(fractions)  # Such as 1.1 and 1.10.
        if not versions or any(profile.typed for profile in profiles):
            if all(literals.as_whole(string) is not None for string in plain.values()):
                plain = {string: int(numeral) for string, numeral in plain.items()}
            trained, every = {plain[string] for string in trained}, set(plain.values())
    return sorted(trained) + sorted(every - trained)


def check_categories(name: str, categories: list[Any], decimal: str) -> list[str]:
    """Warns about, or refuses, a column of text that the user has not called categorical."""
    strings = [str(category) for category in categories]
    if literals.infer_kind(strings, decimal) == "number":
        for stray in (string for string in strings if literals.as_number(string, decimal) is None):
            raise invalid(
                f"column {shown(name)} holds numbers, and {shown(stray)} is not one: "
                + literals.advice(stray, name, decimal)
            )
    measures = [found[1] for string in strings if (found := MEASURE.fullmatch(string))]
    if len(measures) == len(strings) >= ENOUGH_VALUES_TO_TELL and len(set(measures)) == 1:
        return [f"column {shown(name)} holds numbers with the unit {measures[0]}, and is used as categories"]
    return lookalikes(name, strings)


def lookalikes(name: str, strings: Sequence[object]) -> list[str]:
    """A warning if two values differ only in case, spacing, a final full stop or their Unicode form."""
    seen: dict[str, object] = {}
    for string in strings:
        plain = " ".join(unicodedata.normalize("NFKC", str(string)).casefold().split()).rstrip(".")
        if (other := seen.setdefault(plain, string)) != string:
            both = f"{shown(other)} and {shown(string)}"
            return [f"column {shown(name)} holds both {both}, which count as different"]
    return []
