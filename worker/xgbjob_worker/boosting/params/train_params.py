"""Checks `train.params`, and puts them into the form that XGBoost takes.

XGBoost itself only warns of a parameter that it does not know, and then trains without it.
"""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.params import applicability
from xgbjob_worker.boosting.params.errors import invalid, suggest
from xgbjob_worker.boosting.params.names import ALIASES, ELSEWHERE, KNOWN, OBSOLETE, UNRESUMABLE
from xgbjob_worker.data import limits
from xgbjob_worker.errors import gist
from xgbjob_worker.metrics import parse_metrics

DEFAULT_OBJECTIVE = "reg:squarederror"
ADDED_PARAMS = {"seed_per_iteration": True}
"""What a job that replays its trees adds. They are no part of a fingerprint, so a release may change them.

Without `seed_per_iteration` the sampler's state runs on from round to round, and is lost with the process.
"""


@dataclass(frozen=True)
class TrainingParams:
    """A job's checked parameters, before its rows are known."""

    params: dict[str, Any]
    """What the user chose, under XGBoost's main names. `eval_metric` is a list, as printed."""
    threads: int
    """0 unless the user chose a number."""
    watched: str | None
    """The metric that early stopping and the status follow, such as `validation-auc`."""
    warnings: list[str]

    @property
    def objective(self) -> str:
        return str(self.params.get("objective", DEFAULT_OBJECTIVE))

    @property
    def metrics(self) -> list[str]:
        return list(self.params["eval_metric"])

    @property
    def num_class(self) -> int:
        """0 unless the user chose a number of classes."""
        return int(self.params.get("num_class", 0))

    @property
    def max_bin(self) -> int:
        return int(self.params.get("max_bin", 256))

    @property
    def bins_once(self) -> bool:
        """Whether its tree method trains on a matrix of bins, and not of raw values."""
        return self.params.get("tree_method", "hist") in ("auto", "hist") and "updater" not in self.params

    @property
    def drops_trees(self) -> bool:
        """Whether dropout is on. It reweights earlier trees, so such a model does not grow by appending."""
        return self.params.get("booster") == "dart" or any(
            _is_set(self.params.get(n)) for n in ("rate_drop", "one_drop")
        )


def check_spec(spec: JobSpec) -> list[str]:
    """Judges a spec's fields and parameters as far as can be done without its data. Returns the warnings."""
    applicability.check_task(spec)
    return (
        prepare_params(spec.of_worker(spec.internal_workers[0])).warnings
        if spec.train and spec.internal_workers
        else []
    )


def prepare_params(spec: JobSpec, inherited: Mapping[str, Any] | None = None) -> TrainingParams:
    """Checks and completes a spec's parameters, which override those `inherited` from an initial model."""
    assert spec.train
    applicability.check_task(spec)
    params = _main_names(spec.train.params)
    notes = _remove_device(params, spec.resources.gpu)
    notes += [f"params.{name} is obsolete, and was left out." for name in sorted(OBSOLETE & params.keys())]
    params = {name: _xgboost_value(name, value) for name, value in params.items() if name not in OBSOLETE}
    own = {name for name in params if name not in ADDED_PARAMS}
    params = {**(inherited or {}), **{name: value for name, value in params.items() if name in own}}
    _check_classes(params)
    if spec.train.initial_model and "base_score" in params:
        raise invalid("params.base_score has no effect: train.initialModel has its own intercept. Remove it")
    metrics, unused = _dry_run(params)
    stopping = spec.train.early_stopping
    watched = stopping.metric.removeprefix("validation-") if stopping and stopping.metric else None
    wanted = required_metrics(spec) + ([watched] if watched else [])
    if extra := [metric for metric in dict.fromkeys(wanted) if metric not in metrics]:
        metrics, _ = _dry_run(params | {"eval_metric": extra + metrics})
    params["eval_metric"] = metrics
    if stopping and not metrics:
        raise invalid("train.earlyStopping has no metric to watch: set params.eval_metric")
    if watched and watched not in metrics:
        raise invalid(
            f"train.earlyStopping.metric is {watched}, but XGBoost calls it one of {', '.join(metrics)}"
        )
    notes += [
        f"params.{name} has no effect with this objective and booster." for name in unused if name in own
    ]
    applicability.check_objective(spec, str(params.get("objective", DEFAULT_OBJECTIVE)), metrics)
    dataset = "validation" if spec.data.has_validation else "train"
    threads = str(params.pop("nthread", 0))
    if not re.fullmatch(r"-?\d+", threads):
        raise invalid(f"params.nthread is {threads}: give a number, or remove it to follow resources.cpu")
    key = f"{dataset}-{watched or metrics[-1]}" if metrics else None
    return TrainingParams(params, max(int(threads), 0), key, notes)


def required_metrics(spec: JobSpec) -> list[str]:
    """The metrics that `require` names, without their data sets, each of which the job must have."""
    data = spec.data
    present = {
        "train": spec.train,
        "validation": spec.train and data.has_validation,
        "test": data.test or (data.split and data.split.test),
    }
    datasets = [dataset for dataset, has in present.items() if has]
    keys = [bound.metric.partition("-") for bound in spec.require or []]
    for dataset, dash, metric in keys:
        if dataset not in datasets or not metric:
            raise invalid(
                f"require names {dataset}{dash}{metric}, but this job scores {' and '.join(datasets)} rows: "
                f"write the metric as in {datasets[-1]}-auc"
            )
    return [metric for _, _, metric in keys]


def _main_names(given: Mapping[str, Any]) -> dict[str, Any]:
    """Replaces aliases, and refuses parameters that belong elsewhere or that cannot be resumed."""
    params: dict[str, Any] = {}
    for name, value in sorted(given.items()):
        main = ALIASES.get(name, name)
        if name in ELSEWHERE:
            raise invalid(f"params.{name} does not belong in params: set {ELSEWHERE[name]}")
        if str(value).lower() in UNRESUMABLE.get(name, ()):
            raise invalid(f"params.{name}: {value} is not supported, since XGBoost cannot resume it")
        if value is not None and params.setdefault(main, value) != value:
            alias = next(alias for alias in ALIASES if ALIASES[alias] == main)
            raise invalid(f"params.{main} and params.{alias} are the same parameter: keep one")
    return params


def _remove_device(params: dict[str, Any], gpus: int) -> list[str]:
    """Removes parameters that choose a device, which must agree with `resources.gpu`. Returns warnings."""
    device = str(params.pop("device", ""))
    dated = [f"device: {device}"] if re.fullmatch(r"(cuda|gpu):\d+", device) else []
    if params.get("tree_method") == "gpu_hist":
        params["tree_method"] = "hist"
        dated.append("tree_method: gpu_hist")
    if str(params.get("gpu_id", -1)) != "-1":
        dated.append(f"gpu_id: {params.pop('gpu_id')}")
    if not re.fullmatch(r"|cpu|(cuda|gpu)(:\d+)?", device):
        raise invalid(f"params.device is {device}: remove it, and set resources.gpu to train on GPUs")
    asking = dated or ([f"device: {device}"] if device in ("cuda", "gpu") else [])
    if asking and not gpus:
        raise invalid(f"params has {asking[0]}, which asks for a GPU: set resources.gpu, or remove it")
    if device == "cpu" and gpus:
        raise invalid("params has device: cpu, but the job asks for GPUs: remove it, or resources.gpu")
    return [f"params has {old}, which was read as device: cuda, on each rank's own GPU." for old in dated]


def _check_classes(params: Mapping[str, Any]) -> None:
    if str(params.get("num_class")).isdecimal() and int(params["num_class"]) > limits.CLASSES:
        raise invalid(f"params.num_class is {params['num_class']}, and the limit is {limits.CLASSES:,}")


def _xgboost_value(name: str, value: Any) -> Any:
    """Converts a value from YAML to the form that XGBoost takes."""
    if name == "eval_metric":
        return (
            [str(metric) for metric in value]
            if isinstance(value, list)
            else str(value).replace(",", " ").split()
        )
    if name.endswith("_constraints"):
        return value
    if isinstance(value, dict):
        raise invalid(f"params.{name} is a map: give one value, and check its indentation")
    return f"[{','.join(map(str, value))}]" if isinstance(value, list) else value


def _dry_run(params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Has XGBoost judge the parameters. Returns the metrics' names, and known parameters that go unused."""
    tried = dry_run.lighten(params) | {"verbosity": 1}
    with warnings.catch_warnings(record=True) as caught, xgboost.config_context(verbosity=1):
        warnings.simplefilter("always")
        try:
            metrics = parse_metrics(dry_run.fit(tried).eval(dry_run.rows(), "trial"))
        except XGBoostError as error:
            raise invalid(f"XGBoost refuses train.params: {gist(error)}") from None
    lists = (re.search(r"Parameters: \{(.*)\} are not used", str(warning.message)) for warning in caught)
    unused = sorted({name for found in lists if found for name in re.findall(r'"(.*?)"', found[1])})
    for name in unused:
        if name not in KNOWN:
            raise invalid(f"params.{name} is not a parameter of XGBoost{suggest(name, sorted(KNOWN))}")
    return [key.removeprefix("trial-") for key in metrics], unused


def _is_set(value: Any) -> bool:
    return str(value).lower() not in ("none", "false", "0", "0.0")
