"""`data.filter` and `data.positive.values`: a manifest's values, compared as the type of their column.

As in SQL, a missing value meets no condition. What a text file's column holds is known only once all of it
is read. So each rank notes what it meets, and `review` lets the result stand, corrects it or refuses.
"""

import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Filter
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.values import literals, missing
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells
from xgbjob_worker.data.values.literals import PLURALS, Exact, Kind
from xgbjob_worker.data.values.missing import Clue, Missing
from xgbjob_worker.errors import JobError

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
YAML_BOOLEANS = ("y", "yes", "on", "n", "no", "off")
PERIOD = re.compile(r"[12]\d{3}([-/_](0[1-9]|1[0-2])([-/_]\d\d[-/_]\d\d)?|[-_ ]?(Q[1-4]|W\d\d))")
"""A month, an hour, a quarter or a week. It is text, and sorts by time only among its like."""
EXAMPLES = {
    "number": "a number",
    "boolean": "true or false",
    "date": "a date as 2024-12-31",
    "time": "a time as 23:59",
}


class Reading(Record):
    """How a condition reads a column of text."""

    values: list[str] = Field(default_factory=list)
    """Usual spellings of a gap that stand for themselves."""
    numbers: bool = False
    """It holds numbers, so that `"1"` finds its `01`."""
    gaps_known: bool = False
    """`values` are those of a model, so the column's cells have no say."""
    categorical: bool = False
    """`NA` and `None` are values beside any other text."""


_KEYS = Reading(categorical=True)
"""Hive has a name of its own for a missing key."""


class ConditionFinding(Record):
    """What one rank has met in a condition's column."""

    kinds: list[Kind]
    clues: list[Clue]
    spelled: list[str]
    """The manifest's values that some cell spells just so."""
    respelled: list[str]
    """Those that are numbers in quotes, and that some cell of a text file spells otherwise."""


@dataclass(frozen=True)
class Operand:
    text: str
    value: Exact | None
    quoted: bool
    """A number in quotes, which may be a name like `"007"` or `"1.10"`."""

    @classmethod
    def of(cls, given: Any, decimal: str) -> Self:
        text = "" if given is None else str(given).strip()
        value = literals.exact(text) or literals.exact(text, decimal)
        return cls(text, value, isinstance(given, str) and value is not None and value.kind == "number")

    def fits(self, kind: Kind) -> bool:
        own = self.value.kind if self.value else "category"
        return own == kind or {own, kind} == {"number", "boolean"} or (own, kind) == ("number", "time")


class Condition:
    """Several threads may test cells at once."""

    def __init__(
        self,
        column: str,
        rule: Filter,
        gaps: Missing,
        decimal: str,
        reading: Reading,
        field: str = "data.filter",
    ) -> None:
        if isinstance(rule.value, list) != (rule.op in ("in", "not in")):
            raise invalid(f"{field} on {shown(column)}: 'in' and 'not in' take a list, and no other op does")
        given = rule.value if isinstance(rule.value, list) else [rule.value]
        self.column = column
        self._field = field
        self._gaps = gaps
        self._order = ORDERINGS.get(rule.op)
        self._negated = rule.op in ("!=", "not in")
        self._operands = [Operand.of(value, decimal) for value in given]
        self._texts = {operand.text for operand in self._operands}
        self._names = {literals.identifier(operand.text, decimal): operand.text for operand in self._operands}
        self._amounts = {
            _amount(o.value) for o in self._operands if o.value and (reading.numbers or not o.quoted)
        }
        self._quoted = {_amount(o.value): o.text for o in self._operands if o.value and o.quoted}
        self._booleans = any(isinstance(value, bool) for value in given)
        self.reading = reading.replace(
            values=sorted({*reading.values, *self._texts & literals.MISSING} - {""})
        )
        self._kinds: set[Kind] = set()
        self._clues: set[Clue] = set()
        self._spelled: set[str] = set()
        self._respelled: set[str] = set()

    @property
    def needs_text(self) -> bool:
        """Whether a text file's column must keep its spelling."""
        return any(not o.value or (o.quoted and not self._order) for o in self._operands)

    def blanked(self, cells: Cells) -> Cells:
        return self._gaps.blanked(cells, self.reading.values)

    def note(self, cells: Cells, *, clues: bool) -> None:
        """Takes a whole block, with the rows that other conditions leave out."""
        if clues and (isinstance(cells, TextCells) or self.needs_text):
            self._clues.update(self._gaps.gaps_in(cells))
        if isinstance(cells, NumericCells):
            self._kinds.update([cells.kind] if cells.present.any() else [])
            return
        self._spelled.update(self._texts.intersection(cells.words))
        words = self._gaps.blanked(cells).as_words().words
        if "category" not in self._kinds and (kind := literals.judge(words, cells.decimal)):
            self._kinds.add(kind)
        if clues and "category" in self._kinds and "text" not in self._clues:
            self._clues.update(missing.text_in(words, cells.decimal))

    def passing(self, cells: Cells) -> Array:
        cells = self.blanked(cells)
        if isinstance(cells, TextCells):
            if self._order:
                self._check_periods(cells)
            test = self._in_order if self._order else self._equal
            return cells.translate(lambda word: test(word, cells) != self._negated, False, bool)
        bounds = [o.value for o in self._operands if o.value and o.fits(cells.kind)]
        if not self._order:
            return np.asarray((cells.among(bounds) != self._negated) & cells.present)
        if not bounds and cells.present.any():
            raise self._unfit(self._operands[0], cells.kind)
        return cells.compared(self._order, bounds[0]) if bounds else cells.present

    def finding(self) -> ConditionFinding:
        return ConditionFinding(
            kinds=sorted(self._kinds),
            clues=sorted(self._clues),
            spelled=sorted(self._spelled),
            respelled=sorted(self._respelled),
        )

    def review(self, findings: Sequence[ConditionFinding]) -> Reading:
        """How the column should have been read. Refuses a value that is not of its type."""
        kinds = sorted({kind for finding in findings for kind in finding.kinds})
        spelled = {text for finding in findings for text in finding.spelled}
        respelled = {text for finding in findings for text in finding.respelled}
        if kinds and "category" not in kinds:
            for operand in self._operands:
                if not any(map(operand.fits, kinds)) and not self._names_a_stray(operand.text, spelled):
                    raise self._unfit(operand, kinds[0])
        values = self._values({clue for finding in findings for clue in finding.clues})
        numbers = kinds == ["number"] and bool(respelled) and respelled.isdisjoint(spelled)
        return self.reading.replace(
            values=sorted({*self.reading.values, *values}), numbers=self.reading.numbers or numbers
        )

    def _values(self, clues: set[Clue]) -> set[str]:
        """Which of `NA` and `None` are values. Refuses where that is open, and decides rows."""
        if self.reading.gaps_known:
            return set()
        sure = self.reading.categorical or ("stored" in clues and "spelled" not in clues)
        as_values = missing.values_among(clues | {"named"})
        values = as_values if sure else missing.values_among(clues)
        for word in sorted(as_values.difference(values, self.reading.values)):
            if "spelled" not in clues and self._would_pass(word):
                raise invalid(
                    f"{self._field}: {shown(word)} in {shown(self.column)} meets the condition if it is "
                    "a value, and not if it is a gap: list the column in data.categorical, or the word in "
                    "data.missing"
                )
        return values

    def _would_pass(self, word: str) -> bool:
        if self._order:
            return self._operands[0].value is None and bool(self._order(word, self._operands[0].text))
        return self._negated

    def _names_a_stray(self, text: str, spelled: Collection[str]) -> bool:
        """As in `!= "?"` or `!= ""` on a column of numbers."""
        if text in literals.MISSING or text in self._gaps.given:
            return self._negated
        return not self._order and text in spelled

    def _equal(self, word: str, cells: TextCells) -> bool:
        if word in self._texts:
            return True
        if self._booleans and word.lower() in YAML_BOOLEANS:
            raise invalid(
                f"column {shown(self.column)} holds {shown(word)}, which YAML reads as a boolean: "
                "put it in quotes in data.filter and data.positive"
            )
        value = literals.exact(word, cells.decimal)
        if value is None:
            if self._booleans and (answer := literals.as_answer(word)) is not None:
                return (False, int(answer)) in self._amounts
            return len(word) == 36 and literals.identifier(word) in self._names
        if _amount(value) in self._amounts:
            return True
        if (text := self._quoted.get(_amount(value))) is None:
            return False
        if value.kind != "number" or literals.identifier(word, cells.decimal) in self._names:
            self._spelled.add(text)
            return True
        self._respelled.update([text] if cells.written else [])
        return False

    def _check_periods(self, cells: TextCells) -> None:
        """As text, every `2024-01` is later than `-30d` and `11/2026`, and earlier than `2024-2`."""
        words, operand = [word for word in cells.words if word], self._operands[0]
        if operand.value or not words or not all(map(PERIOD.fullmatch, words)):
            return
        if not (PERIOD.fullmatch(operand.text) and _shape(words[0]).startswith(_shape(operand.text))):
            raise invalid(
                f"{self._field} compares the periods of {shown(self.column)} with {shown(operand.text)}: "
                f"write one as {shown(words[0])}"
            )

    def _in_order(self, word: str, cells: TextCells) -> bool:
        assert self._order
        operand = self._operands[0]
        if operand.value is None:
            return bool(self._order(word, operand.text))
        value = literals.exact(word, cells.decimal)
        if value and operand.fits(value.kind):
            return bool(self._order(value.amount, operand.value.amount))
        if value and literals.judge(cells.words, cells.decimal) == value.kind:
            raise self._unfit(operand, value.kind)
        raise invalid(
            f"{self._field} compares {shown(word)} in {shown(self.column)} with {operand.text}: "
            + literals.advice(word, self.column, cells.decimal, trained=True)
        )

    def _unfit(self, operand: Operand, kind: Kind) -> JobError:
        return invalid(
            f"{self._field} compares the {PLURALS[kind]} of {shown(self.column)} with {shown(operand.text)}: "
            f"write {EXAMPLES[kind]}"
        )


def admits(
    filters: Sequence[Filter], missing_values: Collection[Any], partitions: Sequence[Mapping[str, str | None]]
) -> list[bool]:
    """For each file's Hive partition, whether it passes. A key's type follows from all of its values."""
    admitted = np.ones(len(partitions), bool)
    for rule in filters:
        key = str(rule.column)
        if isinstance(rule.column, str) and (
            files := [n for n, keys in enumerate(partitions) if key in keys]
        ):
            words = sorted({word for file in files if (word := partitions[file][key]) is not None})
            codes = {word: code for code, word in enumerate([*words, None])}
            cells = TextCells(
                np.array([codes[partitions[file][key]] for file in files]), list(codes), written=True
            )
            admitted[files] &= _passing_all(key, rule, Missing(missing_values), cells, _KEYS)
    return list(admitted.tolist())


def _passing_all(key: str, rule: Filter, gaps: Missing, cells: TextCells, reading: Reading) -> Array:
    condition = Condition(key, rule, gaps, ".", reading)
    condition.note(cells, clues=True)
    passes = condition.passing(cells)
    better = condition.review([condition.finding()])
    return passes if better == condition.reading else _passing_all(key, rule, gaps, cells, better)


def _amount(value: Exact) -> tuple[bool, Any]:
    """Equal for values that are equal. No date equals a number."""
    return value.kind == "date", value.amount


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)
