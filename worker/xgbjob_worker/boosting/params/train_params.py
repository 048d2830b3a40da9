"""Checks `train.params`, and puts them into the form that XGBoost takes.

XGBoost itself only warns of a parameter that it does not know, and then trains without it.
"""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import xgboost
from xgboost.core import XGBoostError

from xgbjob_api.spec import JobSpec, ThresholdGoal
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.params import applicability, metric_names
from xgbjob_worker.boosting.params.errors import invalid, suggest
from xgbjob_worker.boosting.params.metric_names import on_validation, required_metrics
from xgbjob_worker.boosting.params.names import ALIASES, ELSEWHERE, KNOWN, OBSOLETE, UNRESUMABLE
from xgbjob_worker.data import limits
from xgbjob_worker.metrics import AT_THRESHOLD, OWN_METRICS, THRESHOLD, THRESHOLDED, parse_metrics

DEFAULT_OBJECTIVE = "reg:squarederror"
ADDED_PARAMS = {"seed_per_iteration": True}
"""What a job that replays its trees adds. They are no part of a fingerprint, so a release may change them.

Without `seed_per_iteration` the sampler's state runs on from round to round, and is lost with the process.
"""
_STOPPING_METRIC, _TUNE_METRIC = "train.earlyStopping.metric", "tune.metric"


@dataclass(frozen=True)
class TrainingParams:
    """A job's checked parameters, before its rows are known."""

    params: dict[str, Any]
    """What the user chose, under XGBoost's main names. `eval_metric` lists each round's, as printed."""
    threads: int
    """0 unless the user chose a number."""
    watched: str | None
    """The metric that early stopping and the status follow, such as `validation-auc`."""
    warnings: list[str]
    tuned: str | None = None
    """The metric that a search improves. It is `watched`, unless the spec names two."""
    threshold: float | ThresholdGoal | None = None
    deferred: dict[str, bool] = field(default_factory=dict)
    """The metrics that only the final model gets, each with whether it is wanted on training rows too."""
    compared: str | None = None
    """The metric of `spec.promote`, such as `test-auc`."""

    @property
    def objective(self) -> str:
        return str(self.params.get("objective", DEFAULT_OBJECTIVE))

    @property
    def metrics(self) -> list[str]:
        return list(self.params["eval_metric"])

    @property
    def compared_metric(self) -> list[str]:
        """That of `spec.promote` without its data set, if there is one. No round computes it for that."""
        return [self.compared.partition("-")[2]] if self.compared else []

    def final_metrics(self, dataset: str) -> list[str]:
        """The metrics of the finished model on a data set."""
        if dataset == "train":
            return [*self.metrics, *(metric for metric, wanted in self.deferred.items() if wanted)]
        unasked = () if self.threshold is None else AT_THRESHOLD
        return list(dict.fromkeys([*self.metrics, *unasked, *self.deferred, *self.compared_metric]))

    @property
    def metric_settings(self) -> dict[str, float]:
        """The threshold as a parameter, if the metrics of each round read it."""
        if isinstance(self.threshold, float) and THRESHOLDED.intersection(self.metrics):
            return {THRESHOLD: self.threshold}
        return {}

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
    objective = str(params.get("objective", DEFAULT_OBJECTIVE))
    asked = params.get("eval_metric", [])
    steering = _steering_metrics(spec, asked)
    deferred = _deferred_metrics(spec, [*asked, *steering.values()])
    if deferred and asked:
        params["eval_metric"] = [metric for metric in asked if metric not in deferred]
    metrics, unused = _judge(params)
    _check_threshold(spec, objective)
    wanted = dict.fromkeys([*required_metrics(spec), *steering.values()])
    if extra := [metric for metric in wanted if metric not in metrics + deferred]:
        metrics, _ = _judge(params | {"eval_metric": extra + metrics})
    params["eval_metric"] = metrics
    if (spec.train.early_stopping or spec.tune) and not metrics:
        raise invalid(
            f"{'tune' if spec.tune else 'train.earlyStopping'} has no metric to watch: set params.eval_metric"
        )
    for name, metric in steering.items():
        if metric not in metrics:
            raise invalid(f"{name} is {metric}, but XGBoost calls it one of {', '.join(metrics)}")
    notes += [
        f"params.{name} has no effect with this objective and booster." for name in unused if name in own
    ]
    applicability.check_objective(spec, objective, metrics)
    dataset = "validation" if spec.data.has_validation else "train"
    threads = str(params.pop("nthread", 0))
    if not re.fullmatch(r"-?\d+", threads):
        raise invalid(f"params.nthread is {threads}: give a number, or remove it to follow resources.cpu")
    watched = steering.get(_STOPPING_METRIC) or steering.get(_TUNE_METRIC) or next(reversed(metrics), None)
    tuned = steering.get(_TUNE_METRIC, watched)
    on_train = [*asked, *required_metrics(spec, "train")]
    return TrainingParams(
        params,
        max(int(threads), 0),
        watched and f"{dataset}-{watched}",
        notes,
        tuned=tuned and f"{dataset}-{tuned}",
        threshold=spec.train.threshold,
        deferred={metric: metric in on_train for metric in deferred},
        compared=_compared(spec, params, tuned),
    )


def _compared(spec: JobSpec, params: Mapping[str, Any], default: str | None) -> str | None:
    """Checks the metric of `spec.promote`, and returns its key."""
    if not spec.promote:
        return None
    dataset, metric = metric_names.compared_metric(spec, default)
    if metric not in (known := _judge({**params, "eval_metric": [metric]})[0]):
        raise invalid(f"promote.metric names {metric}, but XGBoost calls it {known[-1]}")
    applicability.check_objective(
        spec, str(params.get("objective", DEFAULT_OBJECTIVE)), [*params["eval_metric"], metric]
    )
    return f"{dataset}-{metric}"


def _steering_metrics(spec: JobSpec, asked: list[str]) -> dict[str, str]:
    """By the field that names it, each metric that steers the job, if not by default."""
    assert spec.train
    named = {
        _STOPPING_METRIC: spec.train.early_stopping.metric if spec.train.early_stopping else None,
        _TUNE_METRIC: spec.tune.metric if spec.tune else None,
    }
    steering = {name: on_validation(name, metric) for name, metric in named.items() if metric}
    if isinstance(spec.train.threshold, ThresholdGoal):
        by_default = not steering and (spec.train.early_stopping or spec.tune)
        last = {"The last of params.eval_metric": asked[-1]} if by_default and asked else {}
        for name, metric in (steering | last).items():
            if metric in THRESHOLDED:
                remedy = name if steering else _TUNE_METRIC if spec.tune else _STOPPING_METRIC
                raise invalid(
                    f"{name} is {metric}, which has no value until train.threshold is chosen after the last "
                    f"round. Set {remedy} to a metric that needs no threshold, such as aucpr, or give "
                    "train.threshold a number"
                )
    return steering


def _deferred_metrics(spec: JobSpec, asked: list[str]) -> list[str]:
    """The thresholded metrics that no round computes.

    While the threshold is to be chosen, those are all. With a number they are those that only `require`
    names, so that the checkpoints stay good for another number.
    """
    assert spec.train
    if spec.train.threshold is None:
        return []
    named = [metric for metric in dict.fromkeys([*required_metrics(spec), *asked]) if metric in THRESHOLDED]
    return named if isinstance(spec.train.threshold, ThresholdGoal) else [m for m in named if m not in asked]


def _check_threshold(spec: JobSpec, objective: str) -> None:
    assert spec.train
    metric_names.check_threshold("train.threshold", spec.train.threshold, objective)
    if isinstance(spec.train.threshold, ThresholdGoal) and not spec.data.has_validation:
        raise invalid(
            "train.threshold is chosen on validation rows: set data.validation, data.split.validation or "
            "data.split.folds, or give a number"
        )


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


def _judge(params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """As `_dry_run`, for parameters that may name our metrics among XGBoost's."""
    names, unused = _dry_run(params)
    if set(asked := params.get("eval_metric", [])).intersection(OWN_METRICS):
        names = metric_names.printed_names(asked, lambda some: _dry_run({**params, "eval_metric": some})[0])
        outputs = dry_run.fit(dry_run.lighten(params) | {"verbosity": 0}).predict(dry_run.rows())[0].size
        metric_names.check_suited(names, str(params.get("objective", DEFAULT_OBJECTIVE)), outputs)
    return names, unused


def _dry_run(params: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Has XGBoost judge the parameters. Returns the metrics' names, and known parameters that go unused."""
    tried = dry_run.lighten(params) | {"verbosity": 1}
    with warnings.catch_warnings(record=True) as caught, xgboost.config_context(verbosity=1):
        warnings.simplefilter("always")
        try:
            metrics = parse_metrics(dry_run.fit(tried).eval(dry_run.rows(), "trial"))
        except XGBoostError as error:
            raise metric_names.refusal(error, "train.params") from None
    lists = (re.search(r"Parameters: \{(.*)\} are not used", str(warning.message)) for warning in caught)
    unused = sorted({name for found in lists if found for name in re.findall(r'"(.*?)"', found[1])})
    for name in unused:
        if name not in KNOWN:
            raise invalid(f"params.{name} is not a parameter of XGBoost{suggest(name, sorted(KNOWN))}")
    return [key.removeprefix("trial-") for key in metrics], unused


def _is_set(value: Any) -> bool:
    return str(value).lower() not in ("none", "false", "0", "0.0")
