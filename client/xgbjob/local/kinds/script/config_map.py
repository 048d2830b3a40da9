"""Reads `script.configMap` outside a cluster, where it is a document in the manifest's own file."""

import base64
import re
from pathlib import Path

from xgbjob.errors import ManifestError
from xgbjob.manifest import Manifest
from xgbjob_api.spec import Script


def with_local_source(manifest: Manifest, folder: Path) -> Script | None:
    """Returns the job's script, with its ConfigMap written to `folder` and named as its source."""
    script = manifest.job.spec.script
    if script is None or script.config_map is None:
        return script
    if manifest.config_map is None:
        raise ManifestError(
            f"spec.script.configMap: this file holds no ConfigMap named {script.config_map}: "
            "add it after a line of ---, or name a folder in spec.script.source"
        )
    folder.mkdir()
    for name, content in _files(manifest).items():
        if not re.fullmatch(r"(?!\.\.|\.$)[-.\w]{1,253}", name, re.ASCII):
            raise ManifestError(
                f"ConfigMap {script.config_map}: name {name!r} with letters, digits, -, _ and . only"
            )
        (folder / name).write_bytes(content)
    return script.replace(config_map=None, source=str(folder))


def _files(manifest: Manifest) -> dict[str, bytes]:
    assert manifest.config_map
    try:
        texts = {name: text.encode() for name, text in manifest.config_map.get("data", {}).items()}
        return texts | {
            name: base64.b64decode(text) for name, text in manifest.config_map.get("binaryData", {}).items()
        }
    except (AttributeError, TypeError, ValueError):
        raise ManifestError(
            "the ConfigMap must give each file's text under data, or its base64 under binaryData"
        ) from None
