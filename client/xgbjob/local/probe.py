"""Tests whether a bucket can be reached from this machine, with these credentials.

A child process asks, because the storage library is heavy, and retries for minutes.
"""

import os
import subprocess
import sys
from collections.abc import Mapping

_SECONDS = 10


def why_unreachable(uri: str, variables: Mapping[str, str]) -> str | None:
    """Lists `uri` with `variables` in the environment. Returns the cause if that fails, and else None."""
    command = [sys.executable, "-Pm", __name__, uri]
    try:
        child = subprocess.run(
            command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_SECONDS} s, or no credentials"
    return child.stderr.strip() if child.returncode else None


if __name__ == "__main__":
    from xgbjob_worker.storage import Folder

    try:
        Folder(sys.argv[1]).names()
    except OSError as error:
        sys.exit(str(error))
