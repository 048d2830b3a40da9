"""Finds the column of `data.offset`, and turns its values into what is added to the margins."""

import json

import numpy as np

from xgbjob_api.reasons import Reason
from xgbjob_api.spec.data import Offset
from xgbjob_worker.data.errors import invalid, shown
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.types.lookup import ColumnLookup
from xgbjob_worker.data.values.cells import Array
from xgbjob_worker.errors import JobError


def column_of(given: Offset | None, lookup: ColumnLookup, schema: Schema | None) -> str | None:
    """The column that the manifest names, or else the model's. A model's offset is never taken to be 0."""
    layout, inherited = lookup.layout, schema.offset if schema else None
    if given and schema:
        _check_agrees(given, inherited)
    if layout.sparse and (given or inherited):
        needs = "data.offset is" if given else "the model has an offset, which is"
        raise invalid(f"{needs} for CSV and Parquet: libsvm and RecordIO have no column to hold it")
    if given:
        name = lookup.one(given.column, "data.offset")
    elif not (schema and inherited):
        return None
    elif not (name := lookup.counterparts(schema).get(str(inherited.column), "")):
        raise JobError(
            Reason.UNKNOWN_COLUMN,
            f"the model was trained with the offset {shown(inherited.column)}, and {layout.location} has no "
            f"such column: add it, or name another as in data.offset: {_written('COLUMN', inherited)}",
        )
    if name in layout.vectors:
        raise invalid(
            f"data.offset: {shown(name)} holds vectors, so name an element, as in {shown(f'{name}_0')}"
        )
    return name


def margins_of(values: Array, offset: Offset) -> Array:
    """The offsets of rows with these values. Refuses a value that gives no finite margin."""
    with np.errstate(all="ignore"):
        margins = values.astype(np.float32)  # First, so that a float32 and its digits in text give the same.
        if offset.log:
            margins = np.log(margins, dtype=np.float64).astype(np.float32)
    if (unusable := ~np.isfinite(margins)).any():
        raise _unusable(float(values[unusable][0]), offset)
    return margins


def _check_agrees(given: Offset, inherited: Offset | None) -> None:
    if not inherited:
        raise JobError(
            Reason.INVALID_PARAMETER,
            "data.offset is set, but the model records no offset, so its trees would not fit one: remove it, "
            "or train a new model with it",
        )
    if given.log != inherited.log:
        takes = "the logarithm of its offset" if inherited.log else "its offset as it is"
        raise JobError(
            Reason.INVALID_PARAMETER,
            f"the model takes {takes}, {shown(inherited.column)}: remove data.offset, "
            f"or set it to {_written(given.column, inherited)}",
        )


def _written(column: int | str, offset: Offset) -> str:
    return f"{{column: {column}, log: {json.dumps(offset.log)}}}"


def _unusable(value: float, offset: Offset) -> JobError:
    if np.isnan(value):
        fault = "is empty in some rows"
    elif offset.log and value < 1:
        fault = f"holds {value:g}, which has no finite logarithm"
    else:
        fault = f"holds {value:g}, which is too large for XGBoost"
    op, bound = ("<", "1.0e+38") if value > 1 else (">", "0" if offset.log else "-1.0e+38")
    return invalid(
        f"data.offset, {shown(offset.column)}, {fault}: mend such rows, or leave them out with "
        f'data.filter: [{{column: {json.dumps(offset.column)}, op: "{op}", value: {bound}}}]'
    )
