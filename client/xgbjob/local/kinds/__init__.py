"""What is particular to a kind of job under `xgbjob run`: one folder for each kind that needs any.

A folder is named after the field of the spec that selects it, and its `kind.py` has a `LocalKind`.
"""

from pathlib import Path
from pkgutil import resolve_name

from xgbjob.local.kinds.base import LocalKind
from xgbjob.manifest import Manifest

_KINDS = {"federated": "LocalFederatedKind", "script": "LocalScriptKind"}


def for_job(manifest: Manifest, scratch: Path) -> LocalKind:
    """Sets up the job's kind. It is imported only now, so that other jobs do not wait for its libraries."""
    kind = LocalKind
    for field, name in _KINDS.items():
        if getattr(manifest.job.spec, field):
            kind = resolve_name(f"{__name__}.{field}.kind:{name}")
    return kind(manifest, scratch)
