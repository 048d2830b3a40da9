"""Calls the agent that runs beside the script, through files in a folder that both can reach."""

import hashlib
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any


def rpc_folder() -> Path:
    """The folder that the script and the agent share. It is empty at every start."""
    return Path(os.environ["XGBJOB_DESK"])


def ask(service: str, **arguments: Any) -> Any:
    """Calls one of the agent's services, and waits for its answer. Raises ValueError for an error."""
    draft = rpc_folder() / uuid.uuid4().hex
    draft.write_text(json.dumps([service, arguments]))
    draft.rename(draft.with_suffix(".question"))
    while not (path := draft.with_suffix(".answer")).exists():
        time.sleep(0.02)
    answer = json.loads(path.read_text())
    if "error" in answer:
        raise ValueError(answer["error"])
    return answer["value"]


def in_job() -> bool:
    return "XGBJOB_DESK" in os.environ


def rank() -> int:
    """This process's rank among all of the job's, also outside a communicator."""
    return int(os.environ.get("XGBJOB_PROCESS", 0))


def claim(folder: Path) -> bool:
    """Reserves a folder for the caller until the script starts again. False if another call has it."""
    try:
        if in_job():
            _claim_file(folder).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def is_claimed(folder: Path) -> bool:
    return in_job() and _claim_file(folder).exists()


def _claim_file(folder: Path) -> Path:
    return rpc_folder() / f"{hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()}.claim"
