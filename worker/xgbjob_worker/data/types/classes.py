"""Derives a classifier's classes from all ranks' labels, and decides which of two is the positive one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.types.categories import categories_of, kind_of
from xgbjob_worker.data.types.category_index import CategoryIndex
from xgbjob_worker.data.types.columns import Column
from xgbjob_worker.data.types.labels import LabelProfile, too_many_classes
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array

YES = literals.YES | {"positive", "pos", "+", "ja", "oui", "si", "sí", "sim"}
NO = (literals.NO - {"f"}) | {"negative", "neg", "-", "none", "nein", "non", "não"}
"""Words for no. `f` is none, since beside `m` it is no answer."""
MOST_POSITIVE = 0.75
"""The largest fraction of the rows that a positive class has, unless its name or the manifest says so."""


def classes_of(plan: ColumnPlan, profiles: Sequence[LabelProfile]) -> list[Any] | None:
    """The classes as they are written, or None where the labels are used as the numbers that they are."""
    name, binary = plan.roles.by_role["label"], plan.objective.startswith("binary:")
    kind = kind_of(name, [profile.column for profile in profiles])
    values = sorted({value for profile in profiles for value in profile.values})
    if plan.positive:
        if len(values) < 2 and plan.options.trains:
            raise invalid(
                f"data.positive makes {'every' if values == [1] else 'no'} row positive: mend its values"
            )
        return [0, 1] if plan.classifies else None
    if not plan.classifies:
        return None
    classes: list[Any]
    if kind == "category":
        classes = sorted(categories_of(name, [profile.column for profile in profiles], plan.options.decimal))
    elif kind == "boolean":
        classes = [False, True]
    else:
        classes = [int(value) for value in values] if all(v.is_integer() for v in values) else values
    if plan.schema:
        return _known_classes(plan, name, classes)
    if len(classes if kind == "category" else values) < 2:
        raise invalid(
            f"the label {shown(name)} holds only one class: check data.label and data.filter, "
            "and data.missing, which holds for the label too"
        )
    if binary and kind == "number" and 0 <= values[0] <= values[-1] <= 1:
        return [0, 1] if set(values) <= {0, 1} else None
    classes = _checked(plan, name, classes, binary)
    textual = binary and isinstance(classes[0], str)
    return _positive_last(name, classes, _rows_by_label(profiles)["train"]) if textual else classes


def check_held_out(plan: ColumnPlan, profiles: Sequence[LabelProfile]) -> list[str]:
    """Warns of labels that only held-out files have, and refuses them if most of their rows have one."""
    rows, warnings = _rows_by_label(profiles), []
    trained = rows.pop("train", None)
    if not trained or (plan.schema and not plan.positive) or len(trained) > limits.CLASSES:
        return []
    for dataset, labels in sorted(rows.items(), reverse=True):
        unseen = sorted(labels.keys() - trained.keys(), key=lambda label: (-labels[label], label))
        if not unseen or len(labels) > limits.CLASSES:
            continue
        count = sum(labels[label] for label in unseen)
        found = (
            f"data.{dataset}: {count:,} of {labels.total():,} rows have a label that data.train never has: "
            f"{listed(unseen)}"
        )
        if 2 * count > labels.total():
            raise invalid(f"{found}. Write them as data.train does, which has {listed(sorted(trained))}")
        warnings.append(found)
    return warnings


def encoder(plan: ColumnPlan, mine: Column, classes: list[Any] | None) -> Callable[[Array], Array]:
    """The function that turns labels, as this rank read them, into what the model learns."""
    if classes is None or plan.positive:
        return lambda labels: labels.astype(np.float32)
    if mine.kind == "category":
        category_index = CategoryIndex(classes)
        codes = np.array(
            [category_index.code(string, plan.options.decimal) for string in mine.codes], np.float32
        )
        return lambda labels: codes[labels.astype(np.intp)]
    return lambda labels: np.searchsorted(classes, labels).astype(np.float32)


def _checked(plan: ColumnPlan, name: str, classes: list[Any], binary: bool) -> list[Any]:
    """The classes, once their number is known to suit the objective and `num_class`."""
    if len(classes) > limits.CLASSES and not binary:
        raise too_many_classes(name)
    if binary and len(classes) != 2:
        raise invalid(
            f"{plan.objective} needs two classes, and the label {shown(name)} holds {listed(classes, 5)}: "
            "set data.positive, or another train.params.objective, or write the labels alike in all files"
        )
    if not binary and plan.num_class and plan.num_class != len(classes):
        if not set(classes) <= set(range(plan.num_class)):
            raise invalid(
                f"train.params.num_class is {plan.num_class}, but the label {shown(name)} holds "
                f"{len(classes)} classes, {listed(classes, 5)}: remove num_class"
            )
        return list(range(plan.num_class))
    return classes


def _known_classes(plan: ColumnPlan, name: str, found: list[Any]) -> list[Any] | None:
    """The model's classes, once all labels that were found are known to be among them."""
    assert plan.schema
    known = plan.schema.classes
    if known is None:
        if found and isinstance(found[0], str):
            raise invalid(
                f"the label {shown(name)} is text, and the model names no classes: set data.positive"
            )
        most = (plan.num_class or 2) - 1
        if found and not 0 <= found[0] <= found[-1] <= most:
            raise invalid(
                f"the model's classes are 0 to {most}, but the label {shown(name)} holds {listed(found)}"
            )
        return None
    category_index = CategoryIndex(known)
    new = [
        label
        for label in found
        if label not in known and category_index.code(str(label)) == CategoryIndex.UNSEEN
    ]
    if new:
        raise invalid(
            f"the label {shown(name)} holds {listed(new, 5)}, but the model's classes are {listed(known)}"
        )
    return list(known)


def _rows_by_label(profiles: Sequence[LabelProfile]) -> dict[str, Counter[str]]:
    """The rows of each label, by data set. Empty where there are too many labels to count."""
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    if all(profile.counts is not None for profile in profiles):
        for profile in profiles:
            for dataset, counts in (profile.counts or {}).items():
                rows[dataset].update(counts)
    return rows


def _positive_last(name: str, classes: list[str], rows: Counter[str]) -> list[str]:
    """Orders two classes so that the positive one is last.

    That is the later one when sorted, unless their meanings say otherwise.
    """
    negative, positive = classes
    if _polarity(negative, positive) > _polarity(positive, negative):
        negative, positive = positive, negative
    fraction = rows[literals.canonical(positive) or positive] / max(1, rows.total())
    if fraction > MOST_POSITIVE and _polarity(positive, negative) < 1:
        raise invalid(
            f"the label {shown(name)} is {shown(positive)} in {fraction:.0%} of the rows, and that would be "
            f"the positive class: set data.positive to {{values: [{shown(negative)}]}}, or to "
            f"{{values: [{shown(positive)}]}} if that is meant"
        )
    return [negative, positive]


def _polarity(string: str, other: str) -> int:
    """Whether a class means yes (1), no (-1) or neither (0). `fraud` means yes beside `not fraud`."""
    string, other = string.casefold().rstrip("."), other.casefold().rstrip(".")
    if string in YES or _denies(other, string):
        return 1
    return -1 if string in NO or re.match(r"(no|not|non)[-_ ]", string) or _denies(string, other) else 0


def _denies(string: str, other: str) -> bool:
    """Whether a string is the other one after `no`, `not` or `non`."""
    return string.endswith(other) and bool(re.fullmatch(r"(no|not|non)[-_ ]?", string.removesuffix(other)))
