"""`train.initialModel`: whether a model can be continued with this job's parameters."""

from xgbjob_api.reasons import Reason
from xgbjob_worker.boosting.model.reading import TrainedModel, read_model
from xgbjob_worker.boosting.params.train_params import TrainingParams
from xgbjob_worker.errors import JobError
from xgbjob_worker.peers import Peers


def read_initial_model(location: str, training_params: TrainingParams, peers: Peers) -> TrainedModel:
    model = read_model(location, "train.initialModel", peers)
    if cause := _obstacle(model, training_params):
        raise JobError(
            Reason.INVALID_MODEL, f"train.initialModel: {model.location} cannot be continued: {cause}"
        )
    return model


def _obstacle(model: TrainedModel, training_params: TrainingParams) -> str | None:
    booster = model.learner["gradient_booster"]
    if model.objective != training_params.objective:
        return f"its objective is {model.objective}, so set train.params.objective to that"
    if (
        training_params.drops_trees
        or "gbtree" in booster
        or booster.get("weight_drop")
        or booster["model"].get("weight_drop")
    ):
        return "dropout (dart) reweights earlier trees"
    if int(training_params.params.get("num_class", model.num_class)) != model.num_class:
        return f"it has {model.num_class} classes, so remove train.params.num_class"
    trees = int(booster["model"]["gbtree_model_param"]["num_parallel_tree"])
    if int(training_params.params.get("num_parallel_tree", trees)) != trees:
        return f"it has {trees} trees in a round, so remove train.params.num_parallel_tree"
    if any(feature.type == "category" and feature.categories is None for feature in model.schema.features):
        return "it has categorical features, but not the names of their categories"
    return None
