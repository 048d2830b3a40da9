"""Reads a trained model that a job takes as input, with the schema that says how to feed it."""

import hashlib
import json
import warnings
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import xgboost
from pydantic import ValidationError
from xgboost.core import XGBoostError

from xgbjob_api.reasons import Reason
from xgbjob_api.spec import JobSpec
from xgbjob_worker.boosting.model import json_text, metadata
from xgbjob_worker.boosting.model.forest import Forest, split
from xgbjob_worker.boosting.model.head import forest_section
from xgbjob_worker.boosting.version import XGBOOST_VERSION
from xgbjob_worker.data import Feature, Schema
from xgbjob_worker.data.schema import SCHEMA_VERSION
from xgbjob_worker.errors import JobError, gist
from xgbjob_worker.output.commit import REPORT
from xgbjob_worker.output.model_file import MODEL, output_folders, saved_by
from xgbjob_worker.output.promoted import current_model
from xgbjob_worker.output.published import model_and_schema, summarize
from xgbjob_worker.peers import Peers
from xgbjob_worker.storage import public
from xgbjob_worker.storage.errors import fetching
from xgbjob_worker.storage.folder import Folder, canonical, locate


@dataclass(frozen=True)
class TrainedModel:
    """A model to evaluate, predict with or continue."""

    location: str
    sha256: str
    booster: xgboost.Booster
    schema: Schema
    learner: dict[str, Any]
    """The model's JSON document, as if it had only its first tree, and without that tree."""
    tree_params: dict[str, Any]
    size: int
    """The bytes of its file."""

    @property
    def objective(self) -> str:
        return str(self.learner["objective"]["name"])

    @property
    def num_class(self) -> int:
        """0 unless the objective is multi-class."""
        return int(self.learner["learner_model_param"]["num_class"])

    @property
    def outputs(self) -> int:
        """How many margins it gives for a row."""
        return self.num_class or int(self.learner["learner_model_param"]["num_target"])

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that it was trained with, as far as it tells, that are not XGBoost's defaults."""
        booster = self.learner["gradient_booster"]
        trees = booster.get("gbtree", booster)["model"]["gbtree_model_param"]["num_parallel_tree"]
        forest = {"num_parallel_tree": int(trees)} if int(trees) > 1 else {}
        return self.tree_params | metadata.objective_params(self.learner) | forest

    def at_best_round(self) -> Self:
        """Drops the rounds that followed the best, as XGBoost's scikit-learn wrappers do."""
        best = self.booster.attr("best_iteration")
        if best is None or int(best) + 1 >= self.booster.num_boosted_rounds():
            return self
        return replace(self, booster=self.booster[: int(best) + 1])

    def describe(self) -> dict[str, Any]:
        """Its entry in report.json."""
        return {"location": self.location, "sha256": self.sha256, "rounds": self.booster.num_boosted_rounds()}


def read_model(location: str, field: str, peers: Peers) -> TrainedModel:
    """Reads the model at `location`, a job's output folder, a `promote.to` or a model file.

    Errors name the spec's `field`. A lone file tells what it can of its schema. The model must stay the same
    for the life of the job.
    """
    location = _promoted_folder(location, field, peers) or location
    with fetching(field):
        content, stored, folder = _fetch(location)
    where = f"{field}: {public(location)}"
    hashed = hashlib.sha256(content)
    sha256 = hashed.hexdigest()
    hashed.update(stored or b"")
    digest = hashed.hexdigest().encode()
    if peers.once("model", lambda: digest) != digest:
        raise JobError(Reason.DATA_CHANGED, f"{where} was changed after the job started")
    held = [bytearray(content)]
    del content  # XGBoost takes only a bytearray, and needs the room.
    model = parse_model(held.pop(), stored, public(location), where)
    if model.booster.attr(metadata.ATTRIBUTE) is None:
        with fetching(field):
            return replace(model, tree_params=_reported_params(folder, sha256))
    return model


def _promoted_folder(location: str, field: str, peers: Peers) -> str | None:
    """The model's folder that the pointer at `location` named when the job first looked, if there was one."""
    with fetching(field):
        inner = peers.once("pointer", lambda: current_model(location).encode()).decode()
    return (Folder(location) / inner).uri if inner else None


def is_first_of_its_line(spec: JobSpec, peers: Peers) -> bool:
    """Whether a job continues its own `promote.to`, and that had no model when the job started."""
    initial = spec.train.initial_model if spec.train else None
    if not (initial and spec.promote) or canonical(initial) != canonical(spec.promote.to):
        return False
    return _promoted_folder(initial, "train.initialModel", peers) is None


def parse_model(buffer: bytearray, stored: bytes | None, location: str, where: str) -> TrainedModel:
    """Loads a model file, with its schema.json if it has one. Errors begin with `where`."""
    sha256, size = hashlib.sha256(buffer).hexdigest(), len(buffer)
    booster = _load_booster(buffer, where)
    schema, trained_with = _own_schema(booster, buffer, where), _training_metadata(booster, where)
    del buffer
    head, _ = json_text.first_tree(Forest.of(booster, 0, 1))
    if trained_with:
        schema = trained_with.complete(schema)
    if stored:
        schema = _stored_schema(stored, schema, where, complete=trained_with is not None)
    params = trained_with.params if trained_with else {}
    return TrainedModel(location, sha256, booster, schema, head["learner"], params, size)


def _fetch(location: str) -> tuple[bytes, bytes | None, Folder | None]:
    """The model and, if it is in an output folder, its schema.json and that folder."""
    folders = output_folders(location, is_file=locate(location).stat() is not None)
    if not folders:
        return locate(location).read(), None, None
    for folder in map(Folder, folders):
        if found := model_and_schema(folder):
            return *found, folder
    raise FileNotFoundError(f"{public(location)} is neither a model file nor a folder that holds {MODEL}")


def _reported_params(folder: Folder | None, sha256: str) -> dict[str, Any]:
    """Reads a model's parameters from its report, the only place where release 0.1.0 kept them."""
    summary = summarize(folder.read(REPORT)) if folder and locate((folder / REPORT).uri).stat() else None
    if summary and summary.model and summary.model.sha256 == sha256:
        return metadata.tree_params(summary.params)
    return {}


def _load_booster(content: bytearray, where: str) -> xgboost.Booster:
    """Loads a tree model, or says why `content` is none."""
    cause = "it is empty, a pickle, an archive, or in XGBoost's old binary format"
    if content.startswith(b"{") and len(content) > 2:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # That an older release wrote it.
                booster = xgboost.Booster({"nthread": 1}, model_file=content)
        except (XGBoostError, UnicodeDecodeError) as error:
            _check_release(bytes(content), where)
            cause = gist(error)[:200]
        else:
            if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] != "gblinear":
                return booster
            cause = "it is linear, and only trees are supported"
    raise JobError(
        Reason.INVALID_MODEL, f"{where} is not a tree model saved by save_model as .ubj or .json: {cause}"
    )


def _check_release(content: bytes, where: str) -> None:
    """Refuses a model that a newer XGBoost has saved."""
    if (release := saved_by(content)) and release > XGBOOST_VERSION:
        major, minor = release
        raise JobError(
            Reason.INVALID_MODEL,
            f"{where} was saved by XGBoost {major}.{minor}, and {xgboost.__version__} cannot read it: "
            "set image to one with that release or a later one",
        )


def _training_metadata(booster: xgboost.Booster, where: str) -> metadata.TrainingMetadata | None:
    try:
        return metadata.TrainingMetadata.read(booster)
    except ValidationError:
        raise JobError(
            Reason.INVALID_MODEL, f"{where} has a damaged attribute {metadata.ATTRIBUTE!r}"
        ) from None


def _stored_schema(stored: bytes, own: Schema, where: str, *, complete: bool) -> Schema:
    """Parses schema.json, and checks it against `own`, which is what the model says of itself.

    That is `complete` if it includes types, classes and the offset.
    """
    try:
        schema = Schema.model_validate_json(stored)
    except ValidationError:
        raise JobError(Reason.INVALID_MODEL, f"{where} has a schema.json that is damaged") from None
    if schema.version > SCHEMA_VERSION:
        raise JobError(
            Reason.INVALID_MODEL, f"{where} was written by a newer xgbjob: use that release's image"
        )
    pairs = list(zip(schema.features, own.features, strict=False))
    if (
        schema.num_features != own.num_features
        or (own.named and any(theirs.name != ours.name for theirs, ours in pairs))
        or any(ours.categories and theirs.categories != ours.categories for theirs, ours in pairs)
        or (complete and (schema.classes != own.classes or any(a.type != b.type for a, b in pairs)))
        or (complete and (schema.threshold, schema.offset) != (own.threshold, own.offset))
    ):
        raise JobError(Reason.INVALID_MODEL, f"{where} has a schema.json that belongs to another model")
    return schema


def _own_schema(booster: xgboost.Booster, content: bytearray, where: str) -> Schema:
    """Derives a schema from the feature names and categories that the model holds."""
    count, names = booster.num_features(), booster.feature_names
    if not names and "c" not in (booster.feature_types or ()):
        return Schema.numbered(count)
    vocabularies = _vocabularies(booster, content) or [{}] * count
    features = []
    for position, kind in enumerate(booster.feature_types or ["q"] * count):
        name = names[position] if names else f"f{position}"
        features.append(
            Feature(
                name=name,
                column=name if names else str(position),
                type="category" if kind == "c" else "number",
                categories=_categories(vocabularies[position], f"{where}, feature {name}")
                if kind == "c"
                else None,
            )
        )
    return Schema(features=features, named=bool(names))


def _vocabularies(booster: xgboost.Booster, content: bytearray) -> list[dict[str, Any]]:
    """Reads each feature's stored categories. A slice may lack them, and saving a large model is costly."""
    try:
        head, _ = split(content)
    except ValueError:  # It is JSON.
        head, _ = split(booster.save_raw("ubj"))
    columns = forest_section(head).get("cats", {}).get("enc", ())
    return [{key: np.asarray(value).tolist() for key, value in column.items()} for column in columns]


def _categories(stored: dict[str, Any], where: str) -> list[Any] | None:
    """Decodes one feature's categories. A model from before XGBoost 3.1, or from a bare array, has none."""
    if "offsets" not in stored:
        return stored.get("values") or None
    text, offsets = (
        bytes(byte % 256 for byte in stored.get("utf8_bytes", stored.get("values", ()))),
        stored["offsets"],
    )
    try:
        return [text[start:end].decode() for start, end in pairwise(offsets)] or None
    except UnicodeDecodeError:
        raise JobError(
            Reason.INVALID_MODEL, f"{where}: XGBoost has stored its categories' names damaged"
        ) from None
