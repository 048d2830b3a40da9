"""Holds a model in the space that its file takes, where it can be cut, joined and rewritten.

XGBoost cannot join models, and it needs 3.6 times a model's size to load it or to save it. So a `Forest`
keeps each tree as its UBJSON, and passes trees to and from XGBoost a few at a time.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import xgboost

from xgbjob_worker.boosting.model import ubjson
from xgbjob_worker.boosting.model.head import Head, Layout, joined_head

PART_BYTES = 1 << 19
"""How much of a model XGBoost converts at a time. As JSON, it takes about twelve times that to parse."""
LOADED_PARTS = 8
"""In how many parts a large model is loaded to be applied. Each one costs a pass over the rows."""

Tree = bytes | memoryview
T = TypeVar("T", bound=Tree)

# XGBoost writes keys in order, each after a length of eight bytes, and a tree holds no text but `tree_param`.
_TREES = re.compile(rb"L\0{7}\x05trees\[#L(.{8})", re.DOTALL)
_TREE_END = re.compile(rb"size_leaf_vectorSL\0{7}.\d+\}\}", re.DOTALL)
_ID = re.compile(rb"L\0{7}\x02id(i.|I..|l....)L\0{7}", re.DOTALL)


@dataclass(frozen=True)
class Forest:
    """A model whose head is parsed, and whose trees are not."""

    head: Head
    layout: Layout
    """It stands for what `head` says of the trees."""
    trees: list[Tree]
    """Each tree's UBJSON. Their ids count for nothing, since they are numbered on writing."""

    @classmethod
    def parse(cls, model: bytes | bytearray) -> Self:
        """Reads UBJSON that XGBoost wrote. The trees are views of `model`."""
        head, trees = split(model)
        return cls(head, Layout.of(head), trees)

    @classmethod
    def of(cls, booster: xgboost.Booster, start: int = 0, end: int | None = None) -> Self:
        """Copies some of a booster's rounds, by default all. XGBoost 3.2 leaves out the categories' names."""
        held = booster.num_boosted_rounds()
        if held <= 1:  # A slice would be one more copy of a random forest.
            return cls.parse(booster.save_raw("ubj"))
        end = held if end is None else end
        parts: list[Forest] = []
        rounds = 1
        while start < end:
            stop = min(start + rounds, end)
            saved = booster[start:stop].save_raw("ubj")
            part = cls.parse(saved)
            parts.append(replace(part, head=_outline(part.head)) if parts else part)
            size = sum(map(len, part.trees))
            fitting = rounds * part_bytes(len(saved) - size) // size
            start, rounds = stop, max(1, min(32 * rounds, fitting))
        return cls.join(parts)

    @classmethod
    def join(cls, forests: Sequence["Forest"]) -> Self:
        """One model of all the rounds, with the first one's intercept and the last one's objective."""
        return cls(
            joined_head(forests[0].head, forests[-1].head),
            Layout.join(forest.layout for forest in forests),
            [tree for forest in forests for tree in forest.trees],
        )

    def extend(self, later: "Forest") -> Self:
        """As `join`, but it takes over this one's lists, and so costs nothing for the trees so far."""
        self.layout.extend(later.layout)
        self.trees.extend(later.trees)
        return replace(self, head=joined_head(self.head, later.head))

    def rounds(self, start: int, end: int) -> Self:
        """The model of some of its rounds. No tree is copied."""
        trees = self.trees[self.layout.bounds[start] : self.layout.bounds[end]]
        return replace(self, layout=self.layout.of_rounds(start, end), trees=trees)

    def parts(self, size: int | None = None) -> Iterator[Self]:
        """Yields the trees as models of about `size` bytes, by default of a size to apply one after another.

        Each has the intercept, so give all but the first the margins so far as their base margins.
        """
        size = size or max(4 * PART_BYTES, sum(map(len, self.trees)) // LOADED_PARTS)
        for positions, trees in batched(self.trees, size):
            yield replace(self, layout=self.layout.one_round(positions), trees=trees)

    def edit(self, positions: Iterable[int], change: Callable[[int, dict[str, Any]], None]) -> None:
        """Replaces some trees, each with a copy whose arrays `change` has written to."""
        for position in positions:
            copy = bytearray(self.trees[position])
            change(position, ubjson.loads(copy))
            self.trees[position] = bytes(copy)

    def load(self, params: Mapping[str, Any] | None = None) -> xgboost.Booster:
        """Opens the model in XGBoost."""
        booster = load(self.buffer())
        booster.set_param(dict(params or {}))
        return booster

    def buffer(self) -> bytearray:
        """The model's UBJSON, as XGBoost takes it."""
        return bytearray().join(self._pieces())

    def encode(self) -> bytes:
        """The model's UBJSON, as a file's content."""
        return b"".join(self._pieces())

    def _pieces(self) -> Iterator[Any]:
        trees = ubjson.EncodedArray(len(self.trees), self._numbered())
        return ubjson.pieces(self.layout.written_into(self.head, trees))

    def _numbered(self) -> Iterator[Tree]:
        for position, tree in enumerate(self.trees):
            view, found = memoryview(tree), _ID.search(tree)
            assert found
            yield from (view[: found.start(1)], ubjson.dumps(position), view[found.end(1) :])


def load(model: bytearray) -> xgboost.Booster:
    """Opens a model on one thread. `Booster(model_file=...)` would use all the node's cores."""
    booster = xgboost.Booster({"nthread": 1})
    booster.load_model(model)
    return booster


def split(model: bytes | bytearray) -> tuple[Head, list[Tree]]:
    """Parts a model into its head and views of its trees. Raises ValueError unless it is XGBoost's UBJSON."""
    if (opening := _TREES.search(model)) is None:
        raise ValueError("it holds no trees as XGBoost writes them")
    view, at = memoryview(model), opening.end()
    trees: list[Tree] = []
    for _ in range(int.from_bytes(opening[1])):
        if (closing := _TREE_END.search(model, at)) is None:
            raise ValueError("it holds a tree that is not as XGBoost writes one")
        trees.append(view[at : closing.end()])
        at = closing.end()
    return ubjson.loads(b"".join([view[: opening.start(1)], bytes(8), view[at:]])), trees


def part_bytes(head_bytes: int) -> int:
    """How much to convert at a time. Each part repeats the head, which wide data makes large."""
    return max(PART_BYTES, 4 * head_bytes)


def batched(trees: Iterable[T], size: int) -> Iterator[tuple[slice, list[T]]]:
    """Groups consecutive trees until they reach `size` bytes. Yields each group after its positions."""
    start, held = 0, 0
    batch: list[T] = []
    for tree in trees:
        if held >= size:
            yield slice(start, start + len(batch)), batch
            start, held, batch = start + len(batch), 0, []
        batch.append(tree)
        held += len(tree)
    yield slice(start, start + len(batch)), batch


def _outline(head: Head) -> Head:
    """Keeps what joining takes from a later part's head, since each repeats all names and categories."""
    return {"learner": {"objective": head["learner"]["objective"]}}
