"""Joins models end to end, which XGBoost cannot do, by splicing its JSON.

Only the small head of a model is parsed. Its trees, which can run to gigabytes as Python objects, stay text.
"""

import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

_OPENING = b'"trees":['


@dataclass(frozen=True)
class ModelJson:
    """A model in XGBoost's JSON, with its head parsed and its trees still text."""

    head: dict[str, Any]
    """The model's document, with an empty list of trees."""
    trees: bytes

    @classmethod
    def parse(cls, model: bytes | bytearray) -> Self:
        start = model.index(_OPENING) + len(_OPENING)
        # A tree holds numbers only, and ends in its `tree_param` object.
        end = start if model.startswith(b"]", start) else model.index(b"}}]", start) + 2
        return cls(json.loads(model[:start] + model[end:]), bytes(model[start:end]))

    @property
    def learner(self) -> dict[str, Any]:
        learner: dict[str, Any] = self.head["learner"]
        return learner

    @property
    def forest(self) -> dict[str, Any]:
        """The part of the head that describes the trees, which `dart` nests one level deeper."""
        booster = self.learner["gradient_booster"]
        forest: dict[str, Any] = booster.get("gbtree", booster)["model"]
        return forest

    def encode(self) -> bytearray:
        # XGBoost does not decode \u escapes.
        head = json.dumps(self.head, ensure_ascii=False, separators=(",", ":")).encode()
        before, _, after = head.partition(_OPENING)
        return bytearray().join([before, _OPENING, self.trees, after])


def concatenate(models: Sequence[bytes | bytearray]) -> ModelJson:
    """One model of all the rounds, in order, with the first one's intercept and the last one's objective."""
    first, *rest = parts = [ModelJson.parse(model) for model in models]
    forest = first.forest
    for part in rest:
        held = len(forest["tree_info"])
        forest["iteration_indptr"] += [held + bound for bound in part.forest["iteration_indptr"][1:]]
        forest["tree_info"] += part.forest["tree_info"]
    forest["gbtree_model_param"]["num_trees"] = str(len(forest["tree_info"]))
    ids = itertools.count()
    trees = b",".join(part.trees for part in parts if part.trees)
    first.learner["objective"] = parts[-1].learner["objective"]
    return ModelJson(first.head, re.sub(rb'"id":\d+', lambda _: b'"id":%d' % next(ids), trees))
