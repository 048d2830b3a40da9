"""Lays one pod template over another, such as the user's over ours.

The template is not checked here. Whatever it holds reaches the API server, which names what is wrong.
"""

from typing import Any

_MERGED_BY = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
_ADDED_TO = {
    "tolerations",
    "envFrom",
    "hostAliases",
    "ports",
    "requiredDuringSchedulingIgnoredDuringExecution",
}


def overlay(base: Any, over: Any, field: str = "", *, keep_nulls: bool = False) -> Any:
    """`base` with `over` laid on it.

    Maps are merged and `null` removes a key. Lists are merged by name, added to, or replaced.
    `keep_nulls` is for a result that is itself to be laid over something, and must remove the same keys.
    """
    if isinstance(base, dict) and isinstance(over, dict):
        laid = {key: overlay(base.get(key), value, key, keep_nulls=keep_nulls) for key, value in over.items()}
        return {key: value for key, value in (base | laid).items() if keep_nulls or value is not None}
    if isinstance(base, list) and isinstance(over, list):
        if field in _MERGED_BY:
            return _merge_by(
                _MERGED_BY[field], base, over, whole=field != "containers", keep_nulls=keep_nulls
            )
        if field in _ADDED_TO:
            return base + [item for item in over if item not in base]
    return over


def _merge_by(key: str, base: list[Any], over: list[Any], *, whole: bool, keep_nulls: bool) -> list[Any]:
    """Merges two lists by `key`. `whole` replaces an item, since a volume with two sources is invalid."""
    merged = list(base)
    for item in over:
        for position, earlier in enumerate(merged):
            if isinstance(item, dict) and isinstance(earlier, dict) and item.get(key) == earlier.get(key):
                merged[position] = item if whole else overlay(earlier, item, keep_nulls=keep_nulls)
                break
        else:
            merged.append(item)
    return merged
