"""Keeps what a model was trained with, which XGBoost does not save, in one of the model's attributes.

So a model file that is copied out of its folder still reads rows as it was trained to, and is continued with
its own parameters. Only what differs from the defaults is kept, so two spellings of a job give one file.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xgboost
from pydantic import Field

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Offset
from xgbjob_worker.boosting import dry_run
from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.params.names import ALIASES, KNOWN
from xgbjob_worker.data import Label, Schema

ATTRIBUTE = "xgbjob"
CONSTRAINTS = ("monotone_constraints", "interaction_constraints")


class TrainingMetadata(Record):
    """How a model's rows were read, and the parameters that shaped its trees."""

    features: dict[int, dict[str, Any]] = Field(default_factory=dict)
    """By position, what the schema says of a feature beyond its name and categories, which the model has."""
    label: Label | None = None
    offset: Offset | None = None
    classes: list[Any] | None = None
    missing: list[Any] = Field(default_factory=list)
    params: dict[str, Any] = Field(default_factory=dict)
    threshold: float | None = None

    @classmethod
    def of(cls, schema: Schema, params: Mapping[str, Any]) -> Self:
        """Describes a job's model. `params` has its constraints by position."""
        features = {}
        for position, feature in enumerate(schema.features):
            known = {"name": feature.name, "column": feature.name if schema.named else str(position)}
            known["type"] = "number" if feature.categories is None else "category"
            fields = feature.model_dump(exclude={"categories"}, exclude_defaults=True, by_alias=False)
            if rest := {name: value for name, value in fields.items() if known.get(name) != value}:
                features[position] = rest
        return cls(
            features=features,
            label=schema.label,
            offset=schema.offset,
            classes=schema.classes,
            missing=schema.missing,
            params=tree_params(params),
        )

    @classmethod
    def read(cls, booster: xgboost.Booster) -> Self | None:
        """Reads a model's attribute. A model that another program or release 0.1.0 saved has none."""
        stored = booster.attr(ATTRIBUTE)
        return None if stored is None else cls.model_validate_json(stored)

    def encode(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def complete(self, schema: Schema) -> Schema:
        """Adds to the schema that the model's own names and categories give."""
        features = [
            f.replace(**self.features.get(position, {})) for position, f in enumerate(schema.features)
        ]
        return schema.replace(
            features=features,
            label=self.label,
            classes=self.classes,
            missing=self.missing,
            threshold=self.threshold,
        ).with_offset(self.offset)


def with_threshold(model: Forest, threshold: float) -> Forest:
    """Stores a threshold in an exported model. The bytes do not tell whether it was given or chosen."""
    learner = model.head["learner"]
    stored = TrainingMetadata.model_validate_json(learner["attributes"][ATTRIBUTE])
    attributes = learner["attributes"] | {ATTRIBUTE: stored.replace(threshold=threshold).encode()}
    return replace(model, head=model.head | {"learner": learner | {"attributes": attributes}})


def tree_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `params` that shape trees and are not at their defaults, under their main names."""
    chosen, usual = (_tree_settings(each) for each in (params, _bare(params)))
    changed = _changed(chosen, usual)
    changed |= {name: params[name] for name in (*CONSTRAINTS, "sampling_method") if name in params}
    return dict(sorted(changed.items()))


def objective_params(learner: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a saved model's objective that are not at their defaults."""
    stored = dry_run.objective_settings(learner)
    bare = _bare(stored | {"objective": learner["objective"]["name"]})
    usual = dry_run.objective_settings(json.loads(dry_run.fit(bare).save_config())["learner"])
    return _changed(stored, usual) | {
        name: value for name, value in stored.items() if name.endswith("_alpha")
    }


def _bare(params: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps only the objective, and those of its settings that have no default."""
    needed = ("objective", "num_class", "quantile_alpha", "expectile_alpha")
    return {name: params[name] for name in needed if name in params} | {"nthread": 1, "verbosity": 0}


def _tree_settings(params: Mapping[str, Any]) -> dict[str, str]:
    """Asks XGBoost for all the settings that shape trees, given `params`."""
    learner = json.loads(dry_run.fit(dry_run.lighten(params) | {"verbosity": 0}).save_config())["learner"]
    booster = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
    method = booster["gbtree_train_param"]["tree_method"]
    settings = booster["tree_train_param"] | {
        "tree_method": "hist" if method == "auto" else method,
        "multi_strategy": learner["learner_train_param"]["multi_strategy"],
    }
    return {name: value for name, value in settings.items() if name not in ALIASES}


def _changed(settings: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, Any]:
    """The settings that differ from their defaults, with 0.1 for XGBoost's "0.100000001"."""
    changed: dict[str, Any] = {n: v for n, v in settings.items() if n in KNOWN and defaults.get(n) != v}
    for name, text in changed.items():
        with suppress(ValueError):
            changed[name] = int(text) if text.isdecimal() else float(str(np.float32(text)))
    return changed
