"""Computes the fingerprint that release 0.1.0 gave a job, under which that release's checkpoints lie."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from xgbjob_api.spec import Data
from xgbjob_worker.data import Shard

_SCHEMA_FIELDS: Any = {
    **dict.fromkeys(("named", "columns", "classes", "missing"), True),
    "features": {"__all__": {"name", "column", "type", "categories"}},
    "label": {"column", "upper", "group", "positive"},
}
_MANY = "\0features\0"
"""Stands in for the features of a wide schema, which are digested one by one."""


def former_inputs(data: Data, shard: Shard) -> dict[str, Any]:
    """What stood for the rows in that release's fingerprint."""
    schema = shard.schema.model_dump(mode="json", exclude_none=True, include=_SCHEMA_FIELDS) | {"version": 1}
    return {
        "data": data.model_dump(mode="json", exclude_defaults=True, exclude={"external_memory"}),
        "files": [
            file.model_dump(include={"location", "size", "version", "dataset"}) for file in shard.files
        ],
        "schema": schema | {"features": _MANY} if shard.schema.width else schema,
    }


def former_fingerprint(
    inputs: Mapping[str, Any], initial: str | None, params: Mapping[str, Any], width: int | None
) -> str:
    """Digests the same JSON as that release, which listed all `width` features of a wide schema."""
    parts = {**inputs, "initial": initial, "params": {**params, "seed_per_iteration": True}}
    before, many, after = json.dumps(parts, sort_keys=True).partition(json.dumps(_MANY))
    digest = hashlib.sha256(before.encode())
    if many and width:
        for n in range(width):
            digest.update(
                b'%s{"column": "%d", "name": "f%d", "type": "number"}' % (b", " if n else b"[", n, n)
            )
        digest.update(b"]")
    digest.update(after.encode())
    return digest.hexdigest()
