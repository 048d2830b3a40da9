"""Formats runs as the table that `xgbjob runs` prints."""

import json
from collections.abc import Sequence
from typing import Any

from xgbjob.display import aligned
from xgbjob_api.run import XGBoostRun


def table(runs: Sequence[XGBoostRun], statistic: str) -> str:
    """Returns a row for each run, with every metric, and the parameters in which the runs differ."""
    parameters = {
        name: [_text(run.status.parameters.get(name, "-")) for run in runs]
        for name in sorted({name for run in runs for name in run.status.parameters})
    }
    metrics = sorted({name for run in runs for name in run.status.metrics})
    columns = [
        ["EXPERIMENT", *(_text(run.spec.experiment) for run in runs)],
        ["RUN", *(_text(run.spec.name) for run in runs)],
        ["JOBS", *(str(run.status.jobs) for run in runs)],
        *(
            [_text(name), *cells]
            for name, cells in parameters.items()
            if len(set(cells)) > 1 or len(runs) == 1
        ),
        *(
            [_text(name), *(_number(metric_statistic(run, name, statistic)) for run in runs)]
            for name in metrics
        ),
    ]
    return aligned(columns)


def metric_statistic(run: XGBoostRun, metric: str, statistic: str) -> float | None:
    summary = run.status.metrics.get(metric)
    return None if summary is None else float(getattr(summary, statistic))


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.6g}"


def _text(value: Any) -> str:
    """Returns a value as one line, without control characters."""
    if isinstance(value, str) and value.isprintable():
        return value
    return json.dumps(value, separators=(",", ":"))
