"""A model's head: its document without the trees, whether that was read from JSON or from UBJSON."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

Head = dict[str, Any]


def forest_section(head: Head) -> dict[str, Any]:
    """The part of a head that describes the trees, which `dart` nests one level deeper."""
    booster = head["learner"]["gradient_booster"]
    section: dict[str, Any] = booster.get("gbtree", booster)["model"]
    return section


@dataclass(frozen=True)
class Layout:
    """What a head says of each tree. It alone changes when a model is cut or joined."""

    bounds: list[int]
    """The position of each round's first tree, and then the number of trees."""
    outputs: list[int]
    """The output that each tree adds to."""
    weights: list[float]
    """Each tree's weight under dropout, and otherwise empty."""

    @classmethod
    def of(cls, head: Head) -> Self:
        section = forest_section(head)
        weights = head["learner"]["gradient_booster"].get("weight_drop", section.get("weight_drop", ()))
        # With more digits than a float32 needs, a weight in JSON would be too long for XGBoost's own parser.
        shortest = [float(str(np.float32(weight))) for weight in weights]
        return cls(section["iteration_indptr"], section["tree_info"], shortest)

    @classmethod
    def join(cls, layouts: Iterable["Layout"]) -> Self:
        joined = cls([0], [], [])
        for layout in layouts:
            joined.extend(layout)
        return joined

    def extend(self, later: "Layout") -> None:
        """Appends another's rounds in place."""
        self.bounds.extend(len(self.outputs) + bound for bound in later.bounds[1:])
        self.outputs.extend(later.outputs)
        self.weights.extend(later.weights)

    @property
    def rounds(self) -> int:
        return len(self.bounds) - 1

    def of_rounds(self, start: int, end: int) -> "Layout":
        first, last = self.bounds[start], self.bounds[end]
        bounds = [bound - first for bound in self.bounds[start : end + 1]]
        return Layout(bounds, self.outputs[first:last], self.weights[first:last])

    def one_round(self, trees: slice) -> "Layout":
        """The layout of some trees, as if one round had grown them all."""
        outputs = self.outputs[trees]
        return Layout([0, len(outputs)], outputs, self.weights[trees])

    def written_into(self, head: Head, trees: Any) -> Head:
        """A model's whole document: a copy of `head` with this layout and these `trees`."""
        section = forest_section(head)
        section = section | {
            "gbtree_model_param": section["gbtree_model_param"] | {"num_trees": str(len(self.outputs))},
            "iteration_indptr": self.bounds,
            "tree_info": self.outputs,
            "trees": trees,
        }
        booster = dict(head["learner"]["gradient_booster"])
        booster |= (
            {"gbtree": booster["gbtree"] | {"model": section}} if "gbtree" in booster else {"model": section}
        )
        for holder in (booster, section):  # Releases differ in where they keep the weights.
            if "weight_drop" in holder:
                holder["weight_drop"] = self.weights
        return head | {"learner": head["learner"] | {"gradient_booster": booster}}


def joined_head(first: Head, last: Head) -> Head:
    """The head of models that are joined end to end: the first one's, with the last one's objective."""
    return first | {"learner": first["learner"] | {"objective": last["learner"]["objective"]}}
