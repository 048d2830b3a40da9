"""Makes every finding that suits the job, as entries of report.json."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xgbjob_worker.boosting.findings import classes, predictions, ranking, regression, survival
from xgbjob_worker.boosting.findings.baseline import baseline
from xgbjob_worker.boosting.findings.inputs import describe, features
from xgbjob_worker.boosting.findings.ranks import locally
from xgbjob_worker.boosting.findings.segments import segments
from xgbjob_worker.boosting.findings.shap import shap_importance
from xgbjob_worker.boosting.findings.subject import Subject
from xgbjob_worker.boosting.scoring.held_out import HeldOut
from xgbjob_worker.errors import gist
from xgbjob_worker.rank.collective import is_lost_peer
from xgbjob_worker.rank.tracker_client import Interrupted

log = logging.getLogger(__name__)

BY_FAMILY = {
    "binary": classes.binary,
    "multi": classes.multi_class,
    "rank": ranking.positions,
    "survival": survival.survival,
}
"""What is found on held-out rows, by the start of the objective's name. All others are regressions."""


def report_entries(subject: Subject, held_out: Sequence[HeldOut]) -> dict[str, Any]:
    """Makes the findings, and writes the predictions if the job asks for them. Collective.

    A finding that fails is named under `omitted`. The predictions are results, so they fail the job.
    """
    predictions.write(subject, held_out)
    began = time.monotonic()
    omitted: dict[str, str] = {}

    def attempt(name: str, find: Callable[..., Any], *arguments: Any) -> Any:
        subject.group.check()
        try:
            with np.errstate(all="ignore"):  # A share of no rows is NaN, and so null.
                return find(subject, *arguments)
        except Exception as error:
            if isinstance(error, Interrupted) or is_lost_peer(error):
                raise
            omitted[name] = gist(error) or type(error).__name__
            log.warning("The report has no %s: %s", name, omitted[name])
            return None

    shap = attempt("SHAP importance", shap_importance)
    listed = attempt("list of features", features, shap["positions"] if shap else [])
    entries: dict[str, Any] = {"features": listed, "heldOut": {}, "segments": {}}
    if shap:
        entries["shap"] = {key: value for key, value in shap.items() if key != "positions"}
    find = BY_FAMILY.get(subject.objective.partition(":")[0], regression.regression)
    all_light = []
    for rows in held_out:
        if light := attempt(f"findings on the {rows.dataset} rows", _without_features, rows):
            all_light.append(light)
            if found := attempt(f"charts of the {rows.dataset} rows", find, light):
                entries["heldOut"][rows.dataset] = found
            for column in _segment_columns(subject):
                if found := attempt(f"{rows.dataset} segments by {column}", segments, column, rows, light):
                    entries["segments"].setdefault(column, {})[rows.dataset] = found
    entries["baseline"] = all_light and attempt("baseline", baseline, all_light)
    entries = {"data": attempt("description of the data", describe), **_plain(entries), "omitted": omitted}
    log.info("Made the report's findings in %.2f s", time.monotonic() - began)
    return {key: value for key, value in entries.items() if value}


def _segment_columns(subject: Subject) -> list[str]:
    asked = (subject.spec.report and subject.spec.report.segments) or ()
    return list(dict.fromkeys(subject.shard.kept[column] for column in asked))


def _without_features(subject: Subject, rows: HeldOut) -> HeldOut:
    """Holds the rows' labels, weights and numbers, as scoring does, to spare each finding the disk."""
    light = locally(replace(rows, batches=subject.interruptible(rows.batches)).without_features)
    return replace(light, batches=subject.interruptible(light.batches))


def _plain(value: Any) -> Any:
    """Makes JSON's types of NumPy's. Nine digits hold a float32, and drop most of the order of sums."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, float) and not value.is_integer():
        return float(f"{value:.9g}") if math.isfinite(value) else None
    return value
