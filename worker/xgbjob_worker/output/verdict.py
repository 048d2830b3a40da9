"""Decides between a job's model and the champion, from their scores on the same rows."""

import math

from xgbjob_api.protocol.report import split_metric
from xgbjob_api.status import Verdict
from xgbjob_worker.metrics import HIGHER_IS_BETTER, metric_family
from xgbjob_worker.protocol import Comparison

TIE = 1e-9
"""Scores that differ by no more than this share differ only by the order of the ranks' sums."""


def judge(comparison: Comparison, min_gain: float) -> tuple[Verdict, str]:
    """The verdict, and a sentence that gives both scores."""
    metric, ours, theirs = comparison.metric, comparison.challenger_score, comparison.champion_score
    if not math.isfinite(ours):
        return Verdict.INCOMPARABLE, f"not promoted: this model has no finite {metric}"
    own = f"{metric} is {ours:.6g}"
    if comparison.obstacle:
        cause = comparison.obstacle.rstrip(".")
        return Verdict.INCOMPARABLE, f"not promoted: {own}, and the champion cannot be compared: {cause}"
    if theirs is None:
        return Verdict.PROMOTED, f"promoted: {own}, and there was no champion"
    if not math.isfinite(theirs):
        return Verdict.PROMOTED, f"promoted: {own}, and the champion has no finite value"
    both = f"{own} against the champion's {theirs:.6g}"
    if math.isclose(ours, theirs, rel_tol=TIE):
        return Verdict.KEPT, f"the champion stays: {both}, a tie"
    gain = ours - theirs if metric_family(split_metric(metric)[1]) in HIGHER_IS_BETTER else theirs - ours
    if gain < 0:
        return Verdict.KEPT, f"the champion stays: {both}"
    if gain < min_gain and not math.isclose(gain, min_gain, rel_tol=TIE):
        return Verdict.KEPT, f"the champion stays: {both}, a gain of {gain:.3g} where minGain is {min_gain:g}"
    return Verdict.PROMOTED, f"promoted: {both}"
