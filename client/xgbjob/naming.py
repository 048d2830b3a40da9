"""Names for what the client makes, and the folder for what it keeps when there is no cluster."""

import os
import re
from pathlib import Path


def slug(text: str, fallback: str) -> str:
    """Turns any text into the start of a valid Kubernetes name."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:40].strip("-") or fallback


def state_folder(kind: str) -> Path:
    """Returns the folder in which local calls or local runs are kept."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "xgbjob", kind)
