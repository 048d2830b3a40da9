"""Compares cells with the values of `data.filter` and `data.positive.values`, as the type of their column.

As in SQL, a missing value meets no condition. What a text file's column holds is known only once all of it is
read. So each rank notes what it meets, and `review` lets the result stand, corrects it or refuses.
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
from xgbjob_worker.data.read.windows import folder_date
from xgbjob_worker.data.values import dates, literals, missing
from xgbjob_worker.data.values.cells import Array, Cells, NumericCells, TextCells
from xgbjob_worker.data.values.literals import PLURALS, ExactValue, ValueKind
from xgbjob_worker.data.values.missing import Evidence, MissingValues
from xgbjob_worker.errors import JobError

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
YAML_BOOLEANS = ("y", "yes", "on", "n", "no", "off")
PERIOD = re.compile(r"[12]\d{3}([-/_](0[1-9]|1[0-2])([-/_]\d\d[-/_]\d\d)?|[-_ ]?(Q[1-4]|W\d\d))")
"""Matches a month, an hour, a quarter or a week. That is text, and sorts by time only among its like."""
EXAMPLES = {
    "number": "a number",
    "boolean": "true or false",
    "date": "a date as 2024-12-31",
    "time": "a time as 23:59",
}


class TextRules(Record):
    """How the strings of one column are interpreted, by a condition or as a label."""

    values: list[str] = Field(default_factory=list)
    """The usual spellings of a missing value that count as values here."""
    numbers: bool = False
    """Whether the column holds numbers, so that `"1"` finds its `01`."""
    from_model: bool = False
    """Whether `values` are those of a model, so that the column's cells have no say."""
    categorical: bool = False
    """Whether `NA` and `None` are values beside any other text."""


_KEYS = TextRules(categorical=True)
"""The rules for a partition key. Hive has a name of its own for a missing one."""


class ConditionProfile(Record):
    """What one rank has met in a condition's column."""

    kinds: list[ValueKind]
    evidence: list[Evidence]
    spelled: list[str]
    """The manifest's values that some cell spells just so."""
    respelled: list[str]
    """Those that are numbers in quotes, and that some cell of a text file spells otherwise."""


@dataclass(frozen=True)
class Operand:
    """One value of the manifest that cells are compared with."""

    text: str
    value: ExactValue | None
    quoted: bool
    """Whether it is a number in quotes, which may be a name like `"007"` or `"1.10"`."""

    @classmethod
    def of(cls, given: Any, decimal: str) -> Self:
        text = "" if given is None else str(given).strip()
        value = literals.exact(text) or literals.exact(text, decimal)
        return cls(text, value, isinstance(given, str) and value is not None and value.kind == "number")

    def fits(self, kind: ValueKind) -> bool:
        """Whether it can be compared with a column of this kind."""
        own = self.value.kind if self.value else "category"
        return own == kind or {own, kind} == {"number", "boolean"} or (own, kind) == ("number", "time")


class FilterCondition:
    """One comparison of a column with values of the manifest. Several threads may test cells at once."""

    def __init__(
        self,
        column: str,
        rule: Filter,
        missing_values: MissingValues,
        decimal: str,
        rules: TextRules,
        field: str = "data.filter",
    ) -> None:
        if isinstance(rule.value, list) != (rule.op in ("in", "not in")):
            raise invalid(f"{field} on {shown(column)}: 'in' and 'not in' take a list, and no other op does")
        given = rule.value if isinstance(rule.value, list) else [rule.value]
        self.column = column
        self._field = field
        self._missing_values = missing_values
        self._order = ORDERINGS.get(rule.op or "")
        self._negated = rule.op in ("!=", "not in")
        self._operands = [Operand.of(value, decimal) for value in given]
        self._texts = {operand.text for operand in self._operands}
        self._names = {literals.identifier(operand.text, decimal): operand.text for operand in self._operands}
        self._amounts = {
            _amount(o.value) for o in self._operands if o.value and (rules.numbers or not o.quoted)
        }
        self._quoted = {_amount(o.value): o.text for o in self._operands if o.value and o.quoted}
        self._booleans = any(isinstance(value, bool) for value in given)
        self.rules = rules.replace(values=sorted({*rules.values, *self._texts & literals.MISSING} - {""}))
        self._kinds: set[ValueKind] = set()
        self._evidence: set[Evidence] = set()
        self._spelled: set[str] = set()
        self._respelled: set[str] = set()

    @property
    def needs_text(self) -> bool:
        """Whether a text file's column must keep its spelling."""
        return any(not o.value or (o.quoted and not self._order) for o in self._operands)

    def masked(self, cells: Cells) -> Cells:
        """The cells, with those that this condition takes for missing as null."""
        return self._missing_values.masked(cells, self.rules.values)

    def note(self, cells: Cells, *, evidence: bool) -> None:
        """Records what a whole block holds, with the rows that other conditions leave out, for `review`."""
        if evidence and (isinstance(cells, TextCells) or self.needs_text):
            self._evidence.update(self._missing_values.evidence_in(cells))
        if isinstance(cells, NumericCells):
            self._kinds.update([cells.kind] if cells.present.any() else [])
            return
        self._spelled.update(self._texts.intersection(cells.strings))
        strings = self._missing_values.masked(cells).as_strings().strings
        if "category" not in self._kinds and (kind := literals.infer_kind(strings, cells.decimal)):
            self._kinds.add(kind)
        if evidence and "category" in self._kinds and "text" not in self._evidence:
            self._evidence.update(missing.text_in(strings, cells.decimal))

    def passing(self, cells: Cells) -> Array:
        """Which rows meet the condition."""
        cells = self.masked(cells)
        if isinstance(cells, TextCells):
            if self._order:
                self._check_periods(cells)
            test = self._in_order if self._order else self._equal
            return cells.translate(lambda string: test(string, cells) != self._negated, False, bool)
        bounds = [o.value for o in self._operands if o.value and o.fits(cells.kind)]
        if not self._order:
            return np.asarray((cells.among(bounds) != self._negated) & cells.present)
        if not bounds and cells.present.any():
            raise self._unfit(self._operands[0], cells.kind)
        return cells.compared(self._order, bounds[0]) if bounds else cells.present

    def profile(self) -> ConditionProfile:
        return ConditionProfile(
            kinds=sorted(self._kinds),
            evidence=sorted(self._evidence),
            spelled=sorted(self._spelled),
            respelled=sorted(self._respelled),
        )

    def review(self, profiles: Sequence[ConditionProfile]) -> TextRules:
        """How the column should have been read, given all ranks' profiles.

        Refuses a value that is not of its type.
        """
        kinds = sorted({kind for profile in profiles for kind in profile.kinds})
        spelled = {text for profile in profiles for text in profile.spelled}
        respelled = {text for profile in profiles for text in profile.respelled}
        if kinds and "category" not in kinds:
            for operand in self._operands:
                if not any(map(operand.fits, kinds)) and not self._names_a_stray(operand.text, spelled):
                    raise self._unfit(operand, kinds[0])
        values = self._values({item for profile in profiles for item in profile.evidence})
        numbers = kinds == ["number"] and bool(respelled) and respelled.isdisjoint(spelled)
        return self.rules.replace(
            values=sorted({*self.rules.values, *values}), numbers=self.rules.numbers or numbers
        )

    def _values(self, evidence: set[Evidence]) -> set[str]:
        """Which of `NA` and `None` are values. Refuses where that is open, and decides rows."""
        if self.rules.from_model:
            return set()
        sure = self.rules.categorical or ("stored" in evidence and "spelled" not in evidence)
        as_values = missing.values_among(evidence | {"named"})
        values = as_values if sure else missing.values_among(evidence)
        for string in sorted(as_values.difference(values, self.rules.values)):
            if "spelled" not in evidence and self._would_pass(string):
                raise invalid(
                    f"{self._field}: {shown(string)} in {shown(self.column)} meets the condition if it is "
                    "a value, and not if it is a gap: list the column in data.categorical, or the word in "
                    "data.missing"
                )
        return values

    def _would_pass(self, string: str) -> bool:
        """Whether `NA` or `None` would meet the condition if it were a value."""
        if self._order:
            return self._operands[0].value is None and bool(self._order(string, self._operands[0].text))
        return self._negated

    def _names_a_stray(self, text: str, spelled: Collection[str]) -> bool:
        """Whether a value names text among a column's numbers, as in `!= "?"` or `!= ""`."""
        if text in literals.MISSING or text in self._missing_values.given:
            return self._negated
        return not self._order and text in spelled

    def _equal(self, string: str, cells: TextCells) -> bool:
        """Whether a string equals one of the operands. Also notes how the cells spell the quoted ones."""
        if string in self._texts:
            return True
        if self._booleans and string.lower() in YAML_BOOLEANS:
            raise invalid(
                f"column {shown(self.column)} holds {shown(string)}, which YAML reads as a boolean: "
                "put it in quotes in data.filter and data.positive"
            )
        value = literals.exact(string, cells.decimal)
        if value is None:
            if self._booleans and (answer := literals.as_answer(string)) is not None:
                return (False, int(answer)) in self._amounts
            return len(string) == 36 and literals.identifier(string) in self._names
        if _amount(value) in self._amounts:
            return True
        if (text := self._quoted.get(_amount(value))) is None:
            return False
        if value.kind != "number" or literals.identifier(string, cells.decimal) in self._names:
            self._spelled.add(text)
            return True
        self._respelled.update([text] if cells.from_text else [])
        return False

    def _check_periods(self, cells: TextCells) -> None:
        """Refuses to order periods against text of another form.

        As text, every `2024-01` is later than `-30d` and `11/2026`, and earlier than `2024-2`.
        """
        strings, operand = [string for string in cells.strings if string], self._operands[0]
        if operand.value or not strings or not all(map(PERIOD.fullmatch, strings)):
            return
        if not (PERIOD.fullmatch(operand.text) and _shape(strings[0]).startswith(_shape(operand.text))):
            raise invalid(
                f"{self._field} compares the periods of {shown(self.column)} with {shown(operand.text)}: "
                f"write one as {shown(strings[0])}"
            )

    def _in_order(self, string: str, cells: TextCells) -> bool:
        """Whether a string meets a condition with `<`, `<=`, `>` or `>=`."""
        assert self._order
        operand = self._operands[0]
        if operand.value is None:
            return bool(self._order(string, operand.text))
        value = literals.exact(string, cells.decimal)
        if value and operand.fits(value.kind):
            return bool(self._order(value.amount, operand.value.amount))
        if value and literals.infer_kind(cells.strings, cells.decimal) == value.kind:
            raise self._unfit(operand, value.kind)
        raise invalid(
            f"{self._field} compares {shown(string)} in {shown(self.column)} with {operand.text}: "
            + literals.advice(string, self.column, cells.decimal, trained=True)
        )

    def _unfit(self, operand: Operand, kind: ValueKind) -> JobError:
        return invalid(
            f"{self._field} compares the {PLURALS[kind]} of {shown(self.column)} with {shown(operand.text)}: "
            f"write {EXAMPLES[kind]}"
        )


class WindowCondition(FilterCondition):
    """A filter with `last`: `>=` the start of its window, and `<` the end."""

    def __init__(
        self, column: str, rule: Filter, missing_values: MissingValues, decimal: str, rules: TextRules
    ) -> None:
        start, end = (time.isoformat() for time in (rule.window.start, rule.window.end))
        super().__init__(column, Filter(column=column, op=">=", value=start), missing_values, decimal, rules)
        self._start, self._end = (value for time in (start, end) if (value := literals.exact(time)))

    def passing(self, cells: Cells) -> Array:
        cells = self.masked(cells)
        if isinstance(cells, TextCells):
            return cells.translate(lambda string: self._within(string, cells), False, bool)
        if not cells.present.any():
            return cells.present
        if cells.kind != "date":
            raise self._unfit(self._operands[0], cells.kind)
        return np.asarray(cells.compared(operator.ge, self._start) & cells.compared(operator.lt, self._end))

    def _within(self, string: str, cells: TextCells) -> bool:
        if (instant := dates.instant(string)) is not None:
            return self._start.amount <= instant < self._end.amount
        kind = literals.infer_kind(cells.strings, cells.decimal) or "date"
        if kind != "date":
            raise self._unfit(self._operands[0], kind)
        raise invalid(
            f"data.filter: last needs dates, and {shown(self.column)} holds {shown(string)}: "
            + literals.advice(string, self.column, cells.decimal, trained=True)
        )

    def _unfit(self, operand: Operand, kind: ValueKind) -> JobError:
        return invalid(
            f"data.filter: last needs dates, and {shown(self.column)} holds {PLURALS[kind]}: "
            "name a column with dates as 2024-12-31 or timestamps, or use op and value"
        )


def condition_of(
    column: str, rule: Filter, missing_values: MissingValues, decimal: str, rules: TextRules
) -> FilterCondition:
    """The condition for one entry of `data.filter`."""
    return (WindowCondition if rule.last else FilterCondition)(column, rule, missing_values, decimal, rules)


def matching_partitions(
    filters: Sequence[Filter], missing_values: Collection[Any], partitions: Sequence[Mapping[str, str | None]]
) -> list[bool]:
    """Whether each file's Hive partition passes the filters. A key's type follows from all of its values."""
    admitted = np.ones(len(partitions), bool)
    for rule in filters:
        key = str(rule.column)
        if isinstance(rule.column, str) and (
            files := [n for n, keys in enumerate(partitions) if key in keys]
        ):
            values = [folder_date(rule, partitions[file]) or partitions[file][key] for file in files]
            strings = sorted({value for value in values if value is not None})
            codes = {string: code for code, string in enumerate([*strings, None])}
            cells = TextCells(np.array([codes[value] for value in values]), list(codes), from_text=True)
            admitted[files] &= _passing_all(key, rule, MissingValues(missing_values), cells, _KEYS)
    return list(admitted.tolist())


def _passing_all(
    key: str, rule: Filter, missing_values: MissingValues, cells: TextCells, rules: TextRules
) -> Array:
    """Tests all values of a partition key, and again if they show that they were misread."""
    condition = condition_of(key, rule, missing_values, ".", rules)
    condition.note(cells, evidence=True)
    passes = condition.passing(cells)
    better = condition.review([condition.profile()])
    return passes if better == condition.rules else _passing_all(key, rule, missing_values, cells, better)


def _amount(value: ExactValue) -> tuple[bool, Any]:
    """A key that is equal for values that are equal. No date equals a number."""
    return value.kind == "date", value.amount


def _shape(text: str) -> str:
    return re.sub(r"\d", "0", text)
