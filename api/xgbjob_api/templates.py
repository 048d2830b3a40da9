"""Reads from a user's pod template whether a plain path is on a volume. It may be any JSON."""

import posixpath
from collections.abc import Iterable
from typing import Any

WORKING_FOLDER = "/opt/xgbjob"
"""Where relative paths start in our worker images."""


def containers(template: dict[str, Any] | None, *names: str) -> list[dict[str, Any]]:
    """The template's containers of these names."""
    spec = (template or {}).get("spec")
    return [each for each in _objects(spec, "containers") if each.get("name") in names]


def is_mounted(path: str, among: Iterable[dict[str, Any]]) -> bool:
    """Whether one of these containers mounts a volume at a path, or above it."""
    for container in among:
        absolute = posixpath.normpath(posixpath.join(str(container.get("workingDir", WORKING_FOLDER)), path))
        mounts = (str(mount.get("mountPath")).rstrip("/") for mount in _objects(container, "volumeMounts"))
        if any(f"{absolute}/".startswith(f"{mount}/") for mount in mounts):
            return True
    return False


def _objects(parent: object, field: str) -> list[dict[str, Any]]:
    items = parent.get(field) if isinstance(parent, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
