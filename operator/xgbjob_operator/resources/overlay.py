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


def overlay(base: Any, over: Any, field: str = "") -> Any:
    """`base` with `over` laid on it.

    Maps are merged and `null` removes a key. Lists are merged by name, added to, or replaced.
    """
    if isinstance(base, dict) and isinstance(over, dict):
        merged = base | {key: overlay(base.get(key), value, key) for key, value in over.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        if field in _MERGED_BY:
            return _merge_by(_MERGED_BY[field], base, over, whole=field != "containers")
        if field in _ADDED_TO:
            return base + [item for item in over if item not in base]
    return over


def _merge_by(key: str, base: list[Any], over: list[Any], *, whole: bool) -> list[Any]:
    """Merges two lists by `key`. `whole` replaces an item, since a volume with two sources is invalid."""
    merged = list(base)
    for item in over:
        for position, earlier in enumerate(merged):
            if isinstance(item, dict) and isinstance(earlier, dict) and item.get(key) == earlier.get(key):
                merged[position] = item if whole else overlay(earlier, item)
                break
        else:
            merged.append(item)
    return merged
