"""What a script is given beside its command, code and channels, as parts of its fingerprint."""

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from xgbjob_api.protocol.script_env import (
    CONFIG_MAP_MARK,
    CREDENTIALS,
    MASTER_PREFIX,
    PREFIX,
    TEMPLATE_VARIABLE,
)
from xgbjob_api.reasons import Reason
from xgbjob_api.spec import Script
from xgbjob_worker.errors import JobError
from xgbjob_worker.fingerprint import digest_of
from xgbjob_worker.peers import Peers

ENV, CONFIG_MAPS, TEMPLATE = "env", "ConfigMaps", "template"
CHANGED = (
    "A Secret of the job's env has changed since the job started. "
    "Pods that have started since then have the new values."
)

_SET_BY_SHELL = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM|PATH|HOME|TMPDIR|COLUMNS|LINES|CUDA_VISIBLE_DEVICES|XGBJOB_.*"
)
_PROGRAM = re.compile(rb"(?<![\w./-])[\w./-]{1,200}\.(?:py|sh)\b")
_MODULE = re.compile(rb"(?:\bimport|\bfrom| -m) +(\w[\w.]{0,200})")


def agree(peers: Peers, own: Mapping[str, str]) -> dict[str, str]:
    """Returns the parts that the job started with, so that a rotated password neither fails nor restarts it.

    A template can be edited while the job is suspended, and then counts anew.
    """
    frozen: dict[str, str] = json.loads(
        peers.once(f"env/{own.get(TEMPLATE)}", lambda: json.dumps(own).encode())
    )
    if frozen.get(CONFIG_MAPS) != own.get(CONFIG_MAPS):
        raise JobError(
            Reason.INPUT_CHANGED,
            "A ConfigMap of the job's env was changed after the job started, so its pods would not agree. "
            "Make the job again: it resumes with the old values, and starts afresh with the new.",
        )
    return frozen


def declared(job_name: str) -> dict[str, str]:
    """Digests the env, the ConfigMaps and the template that the manifest asks for, as they are now."""
    parts = {
        ENV: _copies(""),
        CONFIG_MAPS: _copies(CONFIG_MAP_MARK),
        TEMPLATE: os.environ.get(TEMPLATE_VARIABLE),
    }
    return {name: _slow_digest(part, job_name) for name, part in parts.items() if part}


def _copies(mark: str) -> dict[str, str]:
    """The prefixed copies of the script's variables that the agent is given, without credentials."""
    return {
        name: value
        for name, value in os.environ.items()
        for prefix in (mark + PREFIX, mark + MASTER_PREFIX)
        if name.startswith(prefix) and name.removeprefix(prefix) not in CREDENTIALS
    }


def local(script: Script, packed_code: bytes, job_name: str) -> dict[str, str]:
    """Digests what a local script also sees: programs that are not copied, and variables that it names."""
    command = " ".join(word for index in (0, 1) for word in script.on_worker(index).command).encode()
    programs = {} if script.has_code else named_programs(command, Path())
    texts = [command, *programs.values()]
    if packed_code:
        with zipfile.ZipFile(io.BytesIO(packed_code)) as archive:
            texts += map(archive.read, archive.namelist())
    variables = {
        name: value
        for name, value in os.environ.items()
        if not (name in CREDENTIALS or PREFIX + name in os.environ or _SET_BY_SHELL.fullmatch(name))
        and any(_mentions(text, os.fsencode(name)) for text in texts)
    }
    parts = {
        "shell variables": variables,
        "programs": [hashlib.sha256(t).hexdigest() for t in programs.values()],
    }
    return {name: _slow_digest(part, job_name) for name, part in parts.items() if part}


def _mentions(text: bytes, name: bytes) -> bool:
    return name in text and re.search(rb"\b%b\b" % re.escape(name), text) is not None


def named_programs(command: bytes, working_folder: Path) -> dict[Path, bytes]:
    """The Python and shell files that the command names, and those that they name or import."""
    found: dict[Path, bytes] = {}
    unread = [(working_folder, command)]
    while unread:
        folder, text = unread.pop()
        modules = [module.replace(b".", b"/") for module in _MODULE.findall(text)]
        names = _PROGRAM.findall(text) + [m + end for m in modules for end in (b".py", b"/__init__.py")]
        for path in (
            base.joinpath(os.fsdecode(name)).resolve() for name in names for base in (folder, working_folder)
        ):
            if path not in found and os.access(path, os.R_OK) and path.is_file():
                found[path] = path.read_bytes()
                unread.append((path.parent, found[path]))
    return found


def _slow_digest(value: object, salt: str) -> str:
    """A digest that is as slow to guess from as a password's, since it is stored with the checkpoints."""
    return hashlib.scrypt(digest_of(value).encode(), salt=salt.encode(), n=1 << 14, r=8, p=1, dklen=32).hex()
