"""The parameters that a search varies: `tune.space` once it is checked, or a default for the objective."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from xgbjob_api.spec import Dimension, JobSpec
from xgbjob_worker.boosting.params.errors import invalid, suggest
from xgbjob_worker.boosting.params.names import ALIASES, ELSEWHERE, KNOWN
from xgbjob_worker.boosting.params.objectives import why_single_rank
from xgbjob_worker.boosting.params.train_params import TrainingParams, prepare_params
from xgbjob_worker.errors import JobError

COUNTS = {
    "lambdarank_num_pair_per_sample", "max_bin", "max_cached_hist_node", "max_cat_threshold",
    "max_cat_to_onehot", "max_depth", "max_leaves", "num_parallel_tree", "seed",
}  # fmt: skip
"""The parameters that are whole numbers."""
_FIXED = {
    "it changes what is predicted or measured, so trials could not be compared": {
        "disable_default_eval_metric", "eval_metric", "expectile_alpha", "ndcg_exp_gain", "num_class",
        "objective", "quantile_alpha",
    },
    "it does not change the model": {"device", "nthread", "seed_per_iteration", "verbosity"},
    "most of its values do not work on several workers": {"updater"},
}  # fmt: skip
_OF_AN_INITIAL_MODEL = {"booster", "num_parallel_tree", "one_drop", "rate_drop"}
_NAME_A_METRIC = {"lambdarank_num_pair_per_sample", "lambdarank_pair_method", "tweedie_variance_power"}
"""An objective's default metric follows these, as in `ndcg@32`."""
DEFAULT_ETA = 0.3
MOST_BINNINGS = 4
"""How many values `max_bin` may take. Each has a matrix, which stays in memory."""
MOST_POINTS = 100_000
"""Optuna lists all points of a grid."""


@dataclass(frozen=True)
class Space:
    """The values of each parameter, by XGBoost's main names."""

    dimensions: dict[str, Dimension]
    grid: dict[str, Sequence[Any]] | None = None

    @classmethod
    def of(cls, spec: JobSpec, chosen: TrainingParams) -> Self:
        """Raises JobError for a space that no trial could make use of. It needs no rows."""
        if (tune := spec.tune) is None:
            return cls({})
        if tune.space is None and tune.sampler == "grid":
            raise invalid("tune.sampler is grid, which needs tune.space with the values of each parameter")
        dimensions = _by_main_names(tune.space) if tune.space else _default(spec, chosen)
        for name, dimension in dimensions.items():
            _check_dimension(spec, chosen, name, dimension)
        space = cls(dimensions, _grid(dimensions) if tune.sampler == "grid" else None)
        space._try_out(spec, chosen)
        return space

    @property
    def points(self) -> int | None:
        """How many trials a grid has, with the first."""
        return None if self.grid is None else 1 + math.prod(map(len, self.grid.values()))

    @property
    def corners(self) -> list[dict[str, Any]]:
        """Every parameter at its first value, and every parameter at its last."""
        return [{name: _ends(name, each)[end] for name, each in self.dimensions.items()} for end in (0, -1)]

    @property
    def ends(self) -> list[tuple[str, Any]]:
        """Each parameter with each of its values, or with each end of its range."""
        return [(name, value) for name, each in self.dimensions.items() for value in _ends(name, each)]

    def document(self) -> dict[str, Any]:
        return {name: dimension.document() for name, dimension in self.dimensions.items()}

    def _try_out(self, spec: JobSpec, chosen: TrainingParams) -> None:
        """Refuses a value that XGBoost refuses or ignores, whatever the other parameters are."""

        def fault(name: str, params: Mapping[str, Any]) -> str | None:
            try:
                warnings = prepare_params(with_params(spec, chosen, params)).warnings
            except JobError as error:
                return str(error)
            return next((text for text in warnings if text.startswith(f"params.{name} ")), None)

        for name, value in self.ends:
            cause = fault(name, {name: value})
            if cause and all(fault(name, corner | {name: value}) for corner in self.corners):
                raise invalid(f"tune.space.{name} has {value}, which no trial could use. {cause}")


def check_space(spec: JobSpec) -> None:
    """Raises JobError if the job would refuse its `tune`."""
    if spec.tune:
        Space.of(spec, prepare_params(spec))


def with_params(spec: JobSpec, chosen: TrainingParams, params: Mapping[str, Any]) -> JobSpec:
    """The job with a trial's parameters over its own. They do not change which metrics it has."""
    assert spec.train
    own = {name: value for name, value in spec.train.params.items() if ALIASES.get(name, name) not in params}
    if _NAME_A_METRIC.intersection(params):
        own["eval_metric"] = chosen.metrics
    return spec.replace(train=spec.train.replace(params=own | dict(params)))


def _default(spec: JobSpec, chosen: TrainingParams) -> dict[str, Dimension]:
    """Varies what matters most for this objective, and nothing that would tie the trees to the workers."""
    assert spec.train
    objective, params = chosen.objective, chosen.params
    slowest = min(0.1, max(0.02, round(10 / spec.train.rounds, 2)))  # A lower one would run out of rounds.
    space = {
        "eta": Dimension(min=slowest, max=0.3, log=True),
        "max_depth": Dimension(min=3, max=10),
        "min_child_weight": Dimension(min=0.1 if objective.startswith("rank:") else 1, max=64, log=True),
        "colsample_bytree": Dimension(min=0.5, max=1),
        "lambda": Dimension(min=0.1, max=100, log=True),
    }
    if int(params.get("max_leaves", 0)):
        del space["max_depth"]
        space["max_leaves"] = Dimension(min=8, max=256, log=True)
    samples_by_weight = not (
        objective.startswith(("multi:", "rank:"))
        or why_single_rank(objective)
        or spec.data.group is not None
        or int(params.get("num_parallel_tree", 1)) > 1
    )
    if samples_by_weight:
        space["subsample"] = Dimension(min=0.6, max=1)
    if objective == "survival:aft":
        space["aft_loss_distribution_scale"] = Dimension(min=0.3, max=3, log=True)
    return dict(sorted(space.items()))


def _by_main_names(given: Mapping[str, Dimension]) -> dict[str, Dimension]:
    dimensions: dict[str, Dimension] = {}
    for name, dimension in given.items():
        if name in ELSEWHERE:
            advice = "; early stopping finds each trial's own" * (ELSEWHERE[name] == "train.rounds")
            raise invalid(f"tune.space.{name} cannot vary: set {ELSEWHERE[name]}{advice}")
        if name not in KNOWN:
            raise invalid(f"tune.space.{name} is not a parameter of XGBoost{suggest(name, sorted(KNOWN))}")
        if (main := ALIASES.get(name, name)) in dimensions:
            raise invalid(f"tune.space has {main} under two of its names: keep one")
        dimensions[main] = dimension
    return dict(sorted(dimensions.items()))


def _check_dimension(spec: JobSpec, chosen: TrainingParams, name: str, dimension: Dimension) -> None:
    assert spec.train
    where, values = f"tune.space.{name}", dimension.values or []
    for cause, names in _FIXED.items():
        if name in names:
            raise invalid(f"{where} cannot vary, since {cause}")
    if name == "huber_slope" and chosen.tuned == "validation-mphe":
        raise invalid(f"{where} changes what mphe measures: set tune.metric to another, such as mae")
    if spec.train.initial_model and name in _OF_AN_INITIAL_MODEL:
        raise invalid(f"{where} cannot vary, since train.initialModel has decided it")
    if name == "tree_method" and "exact" in values:
        raise invalid(f"{where} has exact, which does not work on several workers: remove it")
    if name == "max_bin" and not 0 < len(values) <= MOST_BINNINGS:
        raise invalid(f"{where} needs values, at most {MOST_BINNINGS}: the rows are binned and kept for each")
    if None in values:
        raise invalid(f"{where}.values has an empty value: remove it")
    if twice := [value for place, value in enumerate(values) if value in values[:place]]:
        raise invalid(f"{where}.values has {twice[0]} twice: remove one")
    bounds = [bound for bound in (dimension.min, dimension.max) if bound is not None]
    if not all(map(math.isfinite, bounds)) or (name in COUNTS and any(bound % 1 for bound in bounds)):
        raise invalid(f"{where} needs {'whole' if name in COUNTS else 'finite'} numbers for min and max")


def _ends(name: str, dimension: Dimension) -> list[Any]:
    """A dimension's values, or the ends of its range."""
    bounds = [bound for bound in (dimension.min, dimension.max) if bound is not None]
    return dimension.values or [int(bound) if name in COUNTS else bound for bound in bounds]


def _grid(dimensions: Mapping[str, Dimension]) -> dict[str, Sequence[Any]]:
    grid: dict[str, Sequence[Any]] = {}
    for name, dimension in dimensions.items():
        if not (dimension.values or (name in COUNTS and not dimension.log)):
            raise invalid(f"tune.sampler is grid, so give tune.space.{name} as values")
        low, high = _ends(name, dimension)[0], _ends(name, dimension)[-1]
        grid[name] = dimension.values or range(low, min(high, low + MOST_POINTS) + 1)
    if math.prod(map(len, grid.values())) > MOST_POINTS:
        raise invalid(f"tune.space is a grid of over {MOST_POINTS:,} points: use fewer, or another sampler")
    return grid
