"""Text that is nearly unique is left out, unless the manifest asks for it."""

import numpy as np
import pandas as pd
import pytest

from tests.unit.data.ranks import load_all, load_one, refusal
from xgbjob_worker.data import limits
from xgbjob_worker.data.types import cardinality

ROWS = 1200


def table(people):
    mails = [person if person in (None, "unknown") else f"user{person}@example.com" for person in people]
    return pd.DataFrame({"mail": mails, "n": range(len(mails)), "city": "Oslo", "y": 0})


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    "people",
    [
        range(ROWS),
        range(40),
        [n % 1080 for n in range(ROWS)],
        [n % 900 for n in range(ROWS)],
        [None if n % 10 else n for n in range(ROWS)],
        ["unknown" if n % 2 else n for n in range(ROWS)],
    ],
    ids=["unique", "few rows", "some twice", "a third twice", "mostly empty", "a placeholder"],
)
def test_it_is_left_out_and_none_of_it_is_told(write, name, people):
    path = write(name, table(people))
    loaded = load_one(path, test=path, label="y")
    assert loaded.fingerprint() == load_one(path, test=path, label="y", drop=["mail"]).fingerprint()
    assert "nearly unique, like an id, is left out: 'mail'" in loaded.warnings[0]
    assert "@" not in repr([loaded.schema, loaded.warnings])


@pytest.mark.parametrize("fields", [{"features": ["mail"]}, {"categorical": ["mail"]}], ids=str)
def test_it_is_used_if_it_is_named(write, fields):
    frame = table(range(ROWS))
    loaded = load_one(write("a.csv", frame), label="y", **fields)
    assert (loaded.column("mail"), loaded.warnings) == (list(frame.mail), [])


def test_values_that_repeat_are_categories(write):
    frame = table([n % 600 for n in range(ROWS)])
    assert load_one(write("a.csv", frame), label="y").column("mail") == list(frame.mail)


def test_it_is_refused_if_nothing_else_is_left(write):
    message = refusal(write("a.csv", table(range(ROWS))[["mail", "y"]]), label="y")
    assert "no column is left" in message
    assert "@" not in message


@pytest.mark.parametrize("world", [1, 3])
def test_past_the_limit_it_is_left_out_and_other_text_is_refused(write, as_if_large, monkeypatch, world):
    monkeypatch.setattr(limits, "CATEGORIES", 100)
    monkeypatch.setattr(cardinality, "SAMPLED", 64)
    shards = load_all(world, write("a.csv", table(range(ROWS))), label="y")
    assert [feature.name for feature in shards[0].schema.features] == ["n", "city"]
    assert sorted(n for shard in shards for n in shard.column("n")) == list(range(ROWS))
    assert "DataLimitExceeded" in refusal(
        write("b.csv", table([n % 300 for n in range(ROWS)])), world, label="y"
    )


def test_any_number_of_ranks_decides_alike_near_the_edge(write, as_if_large, monkeypatch):
    monkeypatch.setattr(cardinality, "SAMPLED", 64)
    outcomes = set()
    for seed in range(6):
        path = write("a.csv", table(np.random.default_rng(seed).integers(0, 1580, ROWS).tolist()))
        alone, shared = (load_all(world, path, label="y")[0].schema for world in (1, 3))
        assert alone == shared
        outcomes.add(len(alone.features))
    assert outcomes == {2, 3}
