"""Which exit of a script's processes decides, and when."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xgbjob_worker.kinds.script.exits import LINGER_SECONDS, LOST_PEER_SECONDS, SETTLE_SECONDS, Exits
from xgbjob_worker.kinds.script.messages import Exit, ResultFile
from xgbjob_worker.kinds.script.results import _EMPTY, arrange


def exits(*ends, master_decides=False):
    """Of three processes. Each end is a rank and its code, with True after them for a lost connection."""
    made = Exits(3, master_decides)
    fatal = [
        made.add(Exit(rank=rank, worker=rank, code=code, lost_peer=bool(lost)), 0)
        for rank, code, *lost in ends
    ]
    return made, any(fatal)


@pytest.mark.parametrize(
    ("ends", "heard", "first_failed"),
    [
        ([(1, 2)], SETTLE_SECONDS, None),
        ([(1, 2)], SETTLE_SECONDS + 1, 1),
        ([(2, 1), (1, 2), (0, 0)], 0, 2),
        ([(0, 1, True)], SETTLE_SECONDS + 1, None),
        ([(0, 1, True)], LOST_PEER_SECONDS + 1, 0),
        ([(0, 134, True), (2, 5)], SETTLE_SECONDS + 1, 2),
        ([(0, 0), (1, 0)], 1000, None),
    ],
)
def test_a_failure_stands_once_the_others_have_been_heard_from(ends, heard, first_failed):
    made, fatal = exits(*ends)
    cause = made.cause(heard)
    assert (cause and cause.rank, fatal, made.succeeded(1000)) == (first_failed, False, False)


def test_kubeflows_workers_count_only_until_the_master_has_succeeded():
    made, fatal = exits((0, 0), (1, 137), master_decides=True)
    assert (fatal, made.cause(1000), made.succeeded(0), made.succeeded(LINGER_SECONDS + 1)) == (
        False,
        None,
        False,
        True,
    )
    assert exits((1, 3), master_decides=True)[0].cause(1000).rank == 1


@settings(derandomize=True, deadline=None, database=None)
@given(st.permutations(range(3)), st.lists(st.sampled_from([0, 1, 127, 137]), min_size=3, max_size=3))
def test_once_all_have_exited_there_is_exactly_one_ending(order, codes):
    made, fatal = exits(*zip(order, codes, strict=True))
    assert fatal == (137 in codes)
    assert made.succeeded(0) == (not any(codes)) == (made.cause(0) is None)


def test_files_that_differ_are_all_kept_and_an_empty_one_yields_to_content():
    ranks = [{"model": _EMPTY, "log": "a"}, {"model": "m", "log": "b"}, {"model": "m", "own": _EMPTY}]
    ranks[2]["rank-1/log"] = "c"
    names = arrange(
        [
            ResultFile(rank=rank, name=name, sha256=digest)
            for rank, files in enumerate(ranks)
            for name, digest in files.items()
        ]
    )
    kept = {name: file.rank for file, name in names.items()}
    assert kept == {"log": 0, "model": 1, "own": 2, "rank-1/log": 2, "rank-1-2/log": 1}
