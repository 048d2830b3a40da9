"""The classes that all ranks agree on, and which of two is the positive one."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xgbjob_worker.data import limits
from xgbjob_worker.data.errors import invalid, listed, shown
from xgbjob_worker.data.types.categories import categories_of, kind_of
from xgbjob_worker.data.types.category_index import Codebook
from xgbjob_worker.data.types.columns import Column
from xgbjob_worker.data.types.labels import LabelFinding, too_many_classes
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.values import literals
from xgbjob_worker.data.values.cells import Array

YES = literals.YES | {"positive", "pos", "+", "ja", "oui", "si", "sí", "sim"}
NO = (literals.NO - {"f"}) | {"negative", "neg", "-", "none", "nein", "non", "não"}
"""Without `f`, which beside `m` is no answer."""
MOST_POSITIVE = 0.75
"""A class with more of the rows is seldom the one that is looked for."""


def classes_of(plan: ColumnPlan, findings: Sequence[LabelFinding]) -> list[Any] | None:
    """The labels as written, or None where they are used as the numbers that they are."""
    name, binary = plan.roles.singles["label"], plan.objective.startswith("binary:")
    kind = kind_of(name, [finding.column for finding in findings])
    values = sorted({value for finding in findings for value in finding.values})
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
        classes = sorted(categories_of(name, [finding.column for finding in findings], plan.options.decimal))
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
    return _positive_last(name, classes, _rows_by_label(findings)["train"]) if textual else classes


def check_held_out(plan: ColumnPlan, findings: Sequence[LabelFinding]) -> list[str]:
    """Warnings of labels that only held-out files have, or a refusal if most of their rows have one."""
    rows, warnings = _rows_by_label(findings), []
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
    """From labels as this rank read them to what the model learns."""
    if classes is None or plan.positive:
        return lambda labels: labels.astype(np.float32)
    if mine.kind == "category":
        book = Codebook(classes)
        codes = np.array([book.code(word, plan.options.decimal) for word in mine.codes], np.float32)
        return lambda labels: codes[labels.astype(np.intp)]
    return lambda labels: np.searchsorted(classes, labels).astype(np.float32)


def _checked(plan: ColumnPlan, name: str, classes: list[Any], binary: bool) -> list[Any]:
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
    book = Codebook(known)
    new = [label for label in found if label not in known and book.code(str(label)) == Codebook.UNSEEN]
    if new:
        raise invalid(
            f"the label {shown(name)} holds {listed(new, 5)}, but the model's classes are {listed(known)}"
        )
    return list(known)


def _rows_by_label(findings: Sequence[LabelFinding]) -> dict[str, Counter[str]]:
    """By data set. Empty where there are too many labels to count."""
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    if all(finding.counts is not None for finding in findings):
        for finding in findings:
            for dataset, counts in (finding.counts or {}).items():
                rows[dataset].update(counts)
    return rows


def _positive_last(name: str, classes: list[str], rows: Counter[str]) -> list[str]:
    """The later of two sorted classes is positive, unless their meanings say otherwise."""
    negative, positive = classes
    if _leaning(negative, positive) > _leaning(positive, negative):
        negative, positive = positive, negative
    share = rows[literals.canonical(positive) or positive] / max(1, rows.total())
    if share > MOST_POSITIVE and _leaning(positive, negative) < 1:
        raise invalid(
            f"the label {shown(name)} is {shown(positive)} in {share:.0%} of the rows, and that would be the "
            f"positive class: set data.positive to {{values: [{shown(negative)}]}}, or to "
            f"{{values: [{shown(positive)}]}} if that is meant"
        )
    return [negative, positive]


def _leaning(word: str, other: str) -> int:
    """1 for a word for yes, or for `fraud` beside `not fraud`. -1 for a word for no."""
    word, other = word.casefold().rstrip("."), other.casefold().rstrip(".")
    if word in YES or _denies(other, word):
        return 1
    return -1 if word in NO or re.match(r"(no|not|non)[-_ ]", word) or _denies(word, other) else 0


def _denies(word: str, other: str) -> bool:
    return word.endswith(other) and bool(re.fullmatch(r"(no|not|non)[-_ ]?", word.removesuffix(other)))
