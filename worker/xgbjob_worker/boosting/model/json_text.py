"""Converts between a `Forest` and XGBoost's JSON, in which checkpoints hold their trees.

XGBoost does the converting, a few trees at a time, so the text is never in memory as a whole.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import xgboost

from xgbjob_worker.boosting.model import ubjson
from xgbjob_worker.boosting.model.forest import Forest, batched, load, part_bytes, split
from xgbjob_worker.boosting.model.head import Head, Layout, joined_head

Text = Callable[[], Iterable[bytes]]
"""Gives a model's JSON in blocks, each time that it is called."""

_OPENING = b'"trees":['
_TREE_END = b"}}"
"""A tree holds numbers only, and ends in its `tree_param` object."""
_ID = re.compile(rb'"id":\d+')


def write(forest: Forest) -> Iterator[bytes]:
    """Yields the model's JSON in blocks."""
    ids, closing = itertools.count(), b""
    for part in forest.parts(part_bytes(len(ubjson.dumps(forest.head)))):
        before, trees, after = _partition(part.load().save_raw("json"))
        if closing:
            yield b","
        else:
            opening, closing = _around_trees(json.loads(before + after), forest.layout)
            yield opening
        yield _ID.sub(lambda _: b'"id":%d' % next(ids), trees)
    yield closing


def read(texts: Sequence[Text]) -> tuple[Forest, list[int]]:
    """Joins models end to end, as `Forest.join` does. Also returns the release that wrote the first."""
    first = last = _head(texts[0]())
    layouts = [Layout.of(first)]
    for text in texts[1:]:
        layouts.append(Layout.of(last := _head(text())))
    head, layout = joined_head(first, last), Layout.join(layouts)
    forest, size = Forest({}, layout, []), part_bytes(len(json.dumps(head)))
    for positions, trees in batched((tree for text in texts for tree in _trees(text())), size):
        converted, more = split(_load(head, layout.one_round(positions), trees).save_raw("ubj"))
        forest.trees.extend(more)
    return replace(forest, head=converted), first["version"]


def first_tree(forest: Forest) -> tuple[Head, Callable[[], xgboost.Booster]]:
    """The model's head as plain JSON, and a function that loads it, changed or not, with the first tree."""
    part = next(forest.parts(1))
    before, tree, after = _partition(part.load().save_raw("json"))
    head = json.loads(before + after)
    return head, lambda: _load(head, part.layout, [tree])


def _load(head: Head, layout: Layout, trees: Iterable[bytes]) -> xgboost.Booster:
    """Opens some trees of a model in XGBoost."""
    opening, closing = _around_trees(head, layout)
    numbered = (_ID.sub(b'"id":%d' % position, tree, count=1) for position, tree in enumerate(trees))
    return load(bytearray().join([opening, b",".join(numbered), closing]))


def _around_trees(head: Head, layout: Layout) -> tuple[bytes, bytes]:
    """The JSON that comes before a model's trees, and that which follows them."""
    # XGBoost does not decode \u escapes.
    text = json.dumps(layout.written_into(head, []), ensure_ascii=False, separators=(",", ":"))
    before, _, after = text.encode().partition(_OPENING)
    return before + _OPENING, after


def _partition(model: bytearray) -> tuple[bytes, bytes, bytes]:
    """Cuts a small model's JSON into what precedes its trees, the trees, and what follows them."""
    start = model.index(_OPENING) + len(_OPENING)
    end = start if model.startswith(b"]", start) else model.index(_TREE_END + b"]", start) + len(_TREE_END)
    return bytes(model[:start]), bytes(model[start:end]), bytes(model[end:])


def _head(blocks: Iterable[bytes]) -> Head:
    head: Head = json.loads(b"".join(piece for is_tree, piece in _pieces(blocks) if not is_tree))
    return head


def _trees(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return (piece for is_tree, piece in _pieces(blocks) if is_tree)


def _pieces(blocks: Iterable[bytes]) -> Iterator[tuple[bool, bytes]]:
    """Cuts a model's JSON into its trees and the text around them. Says of each whether it is a tree."""
    blocks, held = iter(blocks), bytearray()

    def through(mark: bytes) -> bytes:
        searched = 0
        while (at := held.find(mark, searched)) < 0:
            searched = max(0, len(held) - len(mark))
            held.extend(next(blocks))
        piece = bytes(held[: at + len(mark)])
        del held[: len(piece)]
        return piece

    def peek() -> bytes:
        while not held:
            held.extend(next(blocks))
        return bytes(held[:1])

    yield False, through(_OPENING)
    while peek() != b"]":
        yield True, through(_TREE_END).removeprefix(b",")
    yield False, b"".join([held, *blocks])
