"""Resolves the features that constraints name to positions, which are all that training knows."""

import json
import re
from ast import literal_eval
from collections.abc import Mapping
from typing import Any

from xgbjob_worker.boosting.params.errors import invalid, suggest
from xgbjob_worker.data import Schema
from xgbjob_worker.data.read import ColumnNames

MONOTONE, INTERACTION = "monotone_constraints", "interaction_constraints"


def by_position(params: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Gives the constraints as XGBoost takes them. There an empty list of groups allows no interaction."""
    resolved = {name: value for name, value in params.items() if name not in (MONOTONE, INTERACTION)}
    if (signs := _parsed(MONOTONE, params.get(MONOTONE))) not in (None, (), []):
        resolved[MONOTONE] = _monotone(signs, _FeatureLookup(MONOTONE, schema))
    if (groups := _parsed(INTERACTION, params.get(INTERACTION))) not in (None, ()):
        resolved[INTERACTION] = _interactions(groups, _FeatureLookup(INTERACTION, schema))
    return resolved


class _FeatureLookup:
    """Finds a feature by its name in the model or in the files, or by its position in the model."""

    def __init__(self, parameter: str, schema: Schema) -> None:
        self.count = schema.num_features
        self._parameter = parameter
        self._named = schema.named
        self._positions = {
            name: position
            for position, feature in enumerate(schema.features if schema.named else [])
            for name in (feature.column, feature.name)
        }
        self._names = ColumnNames(self._positions)

    def position(self, feature: Any) -> int:
        found = self._names.like(feature) if isinstance(feature, str) else []
        if len(found) == 1:
            return self._positions[found[0]]
        if found:
            raise invalid(f"params.{self._parameter} names {feature}, which could be {' or '.join(found)}")
        number = re.fullmatch(r"(\d{1,9})" if self._named else r"f?(\d{1,9})", str(feature))
        if number and int(number[1]) < self.count:
            return int(number[1])
        nearest = suggest(str(feature), list(self._positions))
        raise invalid(f"params.{self._parameter} names {feature}, which is not a feature{nearest}")


def _parsed(parameter: str, value: Any) -> Any:
    """Reads a constraint that is written as Python prints it, such as `(1,0,-1)`."""
    try:
        return literal_eval(value.strip() or "None") if isinstance(value, str) else value
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        raise invalid(f"params.{parameter} cannot be read: write it as a YAML list or map") from None


def _monotone(value: Any, features: _FeatureLookup) -> str:
    """Writes a list of signs, or a map of them by feature, as XGBoost's tuple."""
    if isinstance(value, dict):
        given = {features.position(name): sign for name, sign in value.items()}
        if len(given) < len(value):
            raise invalid("params.monotone_constraints names a feature twice")
        value = [given.get(position, 0) for position in range(features.count)]
    elif isinstance(value, int):  # To Python, `(1)` is no tuple.
        value = [value]
    if not isinstance(value, list | tuple) or any(sign not in (-1, 0, 1) for sign in value):
        raise invalid("params.monotone_constraints must give -1, 0 or 1, in a list or by feature name")
    if len(value) != features.count:
        raise invalid(
            f"params.monotone_constraints has {len(value)} values for {features.count} features: "
            "give one for each, or a map by feature name"
        )
    return f"({','.join(str(int(sign)) for sign in value)})"


def _interactions(groups: Any, features: _FeatureLookup) -> str:
    """Writes groups of features as XGBoost's JSON of positions."""
    if not isinstance(groups, list | tuple) or not all(isinstance(group, list | tuple) for group in groups):
        raise invalid("params.interaction_constraints must be a list of lists of features")
    return json.dumps([[features.position(name) for name in group] for group in groups])
