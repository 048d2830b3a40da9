"""Reads `train.initialModel`, and checks that this job's parameters can continue it."""

from dataclasses import replace

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.model.reading import TrainedModel, read_model
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers


def read_initial_model(location: str, chosen: TrainingParams, peers: Peers) -> TrainedModel:
    """Reads the model, and fails the job if the `chosen` parameters cannot continue it."""
    model = read_model(location, "train.initialModel", peers)
    if cause := _why_not_continuable(model, chosen):
        raise JobError(
            Reason.INVALID_MODEL, f"train.initialModel: {model.location} cannot be continued: {cause}"
        )
    # More trees move the scores, so its threshold would no longer give what it was chosen for.
    return replace(model, schema=model.schema.replace(threshold=None))


def _why_not_continuable(model: TrainedModel, chosen: TrainingParams) -> str | None:
    booster = model.learner["gradient_booster"]
    if model.objective != chosen.objective:
        return f"its objective is {model.objective}, so set train.params.objective to that"
    if (
        chosen.drops_trees
        or "gbtree" in booster
        or booster.get("weight_drop")
        or booster["model"].get("weight_drop")
    ):
        return "dropout (dart) reweights earlier trees"
    if int(chosen.params.get("num_class", model.num_class)) != model.num_class:
        return f"it has {model.num_class} classes, so remove train.params.num_class"
    trees = int(booster["model"]["gbtree_model_param"]["num_parallel_tree"])
    if int(chosen.params.get("num_parallel_tree", trees)) != trees:
        return f"it has {trees} trees in a round, so remove train.params.num_parallel_tree"
    if any(feature.type == "category" and feature.categories is None for feature in model.schema.features):
        return "it has categorical features, but not the names of their categories"
    return None
