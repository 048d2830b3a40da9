"""Whether a metric means the same for two models."""

import re
from collections.abc import Mapping
from typing import Any

from xgbjob_worker.boosting import dry_run
from xgbjob_worker.data import Label, Schema
from xgbjob_worker.data.errors import listed, shown
from xgbjob_worker.metrics import AUC_METRICS, THRESHOLDED

Learner = Mapping[str, Any]
"""The `learner` of a booster's configuration."""

_ALPHAS = {"reg:quantileerror": "quantile_alpha", "reg:expectileerror": "expectile_alpha"}


def why_incomparable(metric: str, theirs: Learner, schema: Schema, ours: Learner, own: Schema) -> str | None:
    """Why the champion, with `theirs` and `schema`, predicts something else than the job's model does."""
    objective, own_objective = theirs["objective"]["name"], ours["objective"]["name"]
    if _kind(objective, metric) != _kind(own_objective, metric):
        return f"its objective is {objective}, and this job's is {own_objective}"
    if _alphas(theirs) != _alphas(ours):
        return f"its {_ALPHAS[objective]} is {_alphas(theirs)}, and this job's is {_alphas(ours)}"
    if _target(schema.label) != _target(own.label):
        return f"it predicts {_target(schema.label)}, and this job {_target(own.label)}"
    if schema.classes != own.classes:
        classes, own_classes = (listed(each.classes) if each.classes else "none" for each in (schema, own))
        return f"its classes are {classes}, and this job's are {own_classes}"
    if _outputs(theirs) != _outputs(ours):
        return f"it has {_outputs(theirs)} outputs, and this job's model has {_outputs(ours)}"
    return None


def _kind(objective: str, metric: str) -> str:
    """What an objective's predictions are, as far as this metric reads them."""
    family = objective.partition(":")[0]
    if family == "binary":  # Probabilities, margins and classes agree only in their order and their classes.
        return family if metric in AUC_METRICS | THRESHOLDED else objective
    if family == "survival" or objective in _ALPHAS:
        return objective
    return "reg" if family == "count" else family


def _alphas(learner: Learner) -> list[float]:
    written = dry_run.objective_settings(learner).get(_ALPHAS.get(learner["objective"]["name"], ""), "")
    return [float(f"{float(alpha):.6g}") for alpha in re.findall(r"[\d.]+(?:[eE]-?\d+)?", str(written))]


def _outputs(learner: Learner) -> int:
    sizes = learner["learner_model_param"]
    return max(int(sizes["num_class"]), int(sizes["num_target"]), 1)


def _target(label: Label | None) -> str:
    """The label and its rule, in words that are the same wherever they mean the same."""
    if label is None:
        return "an unnamed label"
    words = shown(label.column) + (f" up to {shown(label.upper)}" if label.upper else "")
    if not (rule := label.positive):
        return words
    if rule.values:
        return f"{words} in {', '.join(sorted(set(map(str, rule.values))))}"
    return f"{words} above {rule.above:.15g}"
