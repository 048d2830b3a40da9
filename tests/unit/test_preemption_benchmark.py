"""The trace and the arithmetic of `benchmarks.preemption`."""

from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.preemption import picture, results, trace
from benchmarks.preemption.plan import Plan, Run
from benchmarks.preemption.results import Held, Result


@settings(max_examples=50)
@given(st.integers())
def test_a_trace_takes_only_nodes_that_are_there_and_never_the_last(seed):
    losses = trace.draw(seed, 600, 10, 4)
    assert losses == trace.draw(seed, 600, 10, 4)
    assert sorted(loss.notice for loss in losses) == [0] * 5 + [30] * 5
    assert len({loss.new_node_at for loss in losses if loss.new_node_at > loss.at}) == 2
    for number, loss in enumerate(losses):
        came = {0, 1, 2, 3} | {each.new_node for each in losses if each.new_node_at < loss.at}
        there = came - {each.node for each in losses[:number]}
        assert loss.node in there
        assert len(there) > 1
        assert loss.at + loss.notice < 600


def test_waste_is_the_share_of_the_time_held_that_the_unbroken_run_did_not_hold(tmp_path):
    def record(contender, preempted, trees, *spans):
        held, end = [Held("worker", *span) for span in spans], spans[-1][1]
        Result(end, trees, int(preempted), held, [(1, 0), (end, 50)]).save(
            Run(tmp_path, contender, preempted)
        )

    record("xgbjob", False, "a", (0, 90), (0, 90))
    record("xgbjob", True, "a", (0, 60), (50, 95), (0, 95))
    record("restart", False, "b", (0, 90), (0, 90))
    record("restart", True, "c", (0, 150), (0, 150))
    record("ray", False, "b", (0, 90), (0, 90))
    plan, found = Plan(1000, 50, 30, 0.125, trace.draw(0, 90, 2, 4)), results.outcomes(tmp_path)

    assert {name: (its.waste, its.same_model) for name, its in found.items()} == {
        "xgbjob": (pytest.approx(0.1), True),
        "restart": (pytest.approx(0.4), False),
    }
    assert results.table(plan, found).splitlines()[-2:] == [
        "xgbjob wastes 10.0% of the worker time. The target is at most 10%: met.",
        "That is 25% of the best other share. The target is at most 20%: MISSED.",
    ]
    words = list(ElementTree.fromstring(picture.draw(plan, found)).itertext())
    assert {"10.0%", "40.0%", "1 min 35 s, the same model", "2 min 30 s, another model"} <= set(words)
