"""Writes features and their values as people know them, where a model has positions, codes and days."""

import numpy as np
import pyarrow as pa

from xgbjob_worker.data import Feature, Schema
from xgbjob_worker.data.values import Array, arrow_numbers, dates

_DAY = dates.SECONDS_A_DAY * dates.NANOSECONDS
_ROUND_STEPS = [_DAY, *(int(s * dates.NANOSECONDS) for s in (3600, 900, 300, 60, 1, 0.1, 0.01, 1e-3, 1e-6))]


def feature_at(schema: Schema, position: int) -> Feature:
    """A model's feature, also where they are too many for the schema to list."""
    return (
        schema.features[position] if schema.features else Feature(name=f"f{position}", column=str(position))
    )


def name_of(schema: Schema, position: int) -> str:
    """A feature's name in the files, or `f7` where they have none."""
    feature = feature_at(schema, position)
    return feature.column if schema.named else feature.name


def spelled(feature: Feature, values: Array) -> list[str]:
    """Writes a feature's values, none of which is missing."""
    if feature.categories is not None:
        return [str(feature.categories[int(code)]) for code in values]
    if feature.type == "boolean":
        return ["true" if value else "false" for value in values]
    if feature.type == "date":
        return [dates.spelled_instant(_roundest(value, _DAY)) for value in values]
    if feature.type == "time":
        return list(map(_time, values))
    return list(arrow_numbers(values).cast(pa.string()).to_pylist())


def _time(seconds: np.float32) -> str:
    """A time of day. A duration that is none stays a number of seconds."""
    nanoseconds = _roundest(seconds, dates.NANOSECONDS)
    return (
        dates.spelled_time(nanoseconds)
        if 0 <= nanoseconds < _DAY
        else np.format_float_positional(seconds, trim="-")
    )


def _roundest(value: np.float32, unit: int) -> int:
    """The roundest number of nanoseconds that gives this float32, which holds a date only to some minutes."""
    near = (round(float(value) * unit / step) * step for step in _ROUND_STEPS)
    return next((each for each in near if np.float32(each / unit) == value), round(float(value) * unit))
