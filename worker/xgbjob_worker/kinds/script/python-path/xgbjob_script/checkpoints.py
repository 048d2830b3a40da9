"""Checkpoint files, and which folder of them is a call's own.

A checkpoint is a model in UBJSON, with all else that a restart needs as JSON in one of its attributes. The
first call to save has the checkpoint folder itself, as on SageMaker, and every other call a subfolder.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xgboost
from xgboost.core import XGBoostError

from . import agent
from .calls import Identity
from .descriptions import digest

PREFIX = "xgboost-checkpoint."
"""Followed by the last finished round, counted from 0, as on SageMaker."""
KEPT = 5
ATTRIBUTE = "xgbjob_script"


@dataclasses.dataclass
class Checkpoint:
    """One checkpoint file that has been read."""

    path: Path
    rounds: int
    """Without those of an initial model."""
    model: bytes
    state: dict[str, Any] | None
    """None if release 0.1.0 or `save_checkpoint` wrote it. Neither says for which call."""

    @property
    def identity(self) -> Identity | None:
        return Identity(**self.state["call"]) if self.state else None

    def load(self, params: Any = None, matrices: Sequence[xgboost.DMatrix] = ()) -> xgboost.Booster:
        booster = xgboost.Booster(params, list(matrices), bytearray(self.model))
        booster.set_attr(**{ATTRIBUTE: None})
        return booster


def save(
    folder: Path, booster: xgboost.Booster, rounds: int, state: dict[str, Any] | None = None, kept: int = KEPT
) -> None:
    """Writes a checkpoint under a temporary name, renames it, and deletes all but the last `kept`."""
    booster.set_attr(**{ATTRIBUTE: state and json.dumps(state)})
    content = booster.save_raw("ubj")
    booster.set_attr(**{ATTRIBUTE: None})
    folder.mkdir(parents=True, exist_ok=True)
    (unfinished := folder / f"{uuid.uuid4().hex}.tmp").write_bytes(content)
    unfinished.replace(folder / f"{PREFIX}{rounds - 1}")
    for path in [path for held, path in _files(folder) if held <= rounds][:-kept]:
        path.unlink(missing_ok=True)


def newest(folder: Path, most_rounds: float = float("inf")) -> Checkpoint | None:
    """Reads the newest checkpoint in a folder that is not damaged."""
    for rounds, path in reversed(_files(folder)):
        if rounds > most_rounds:
            continue
        with contextlib.suppress(XGBoostError, ValueError, FileNotFoundError):
            if content := path.read_bytes():
                state = xgboost.Booster(model_file=bytearray(content)).attr(ATTRIBUTE)
                return Checkpoint(path, rounds, content, json.loads(state) if state else None)
        print(f"Passing over {path.name}, which is damaged", flush=True)
    return None


def _files(folder: Path) -> list[tuple[int, Path]]:
    numbered = ((path.name[len(PREFIX) :], path) for path in folder.glob(f"{PREFIX}*"))
    return sorted((int(number) + 1, path) for number, path in numbered if number.isdecimal())


class CheckpointSearch:
    """Finds one call's folder under `home`. Calls that cannot be told apart get theirs in their order."""

    def __init__(self, home: Path, identity: Identity, rounds: int) -> None:
        self._home, self._identity, self._rounds = home, identity, rounds
        self._name = f"call-{digest(identity.parts)[:16]}"
        # Workers that train alone share the folder too, and cannot see each other's claims.
        self._may_have_home = identity.world > 1 or agent.rank() == 0
        self._others: list[Checkpoint] = []
        self.unlabelled: list[Checkpoint] = []
        """The checkpoints that `own` came by which do not say whose they are."""

    def own(self) -> Checkpoint | None:
        """Claims the newest checkpoint that this call has saved."""
        alike = []
        for found in self._candidates():
            if found.identity is None or found.state is None:
                self.unlabelled.append(found)
            elif self._identity.differences(found.identity):
                self._others.append(found)
            elif (found.identity.world, found.state["rounds"]) != (self._identity.world, self._rounds):
                alike.append(found)
            elif agent.claim(found.path.parent):
                return found
        return next((found for found in alike if agent.claim(found.path.parent)), None)

    def adopt(self, fits: Callable[[Checkpoint], bool]) -> Checkpoint | None:
        """Claims a checkpoint that does not say whose it is, if one `fits` this call."""
        return next((each for each in self.unlabelled if fits(each) and agent.claim(each.path.parent)), None)

    def empty_folder(self) -> Path:
        """Claims an empty folder, and says why a checkpoint that no call has taken up is left alone."""
        for found in [*self._others, *self.unlabelled][:1]:
            cause = "cannot be shown to give this call's model"
            if found.identity:
                cause = f"is of a call with other {' and '.join(self._identity.differences(found.identity))}"
            print(f"Starting afresh: {found.path.relative_to(self._home)} {cause}", flush=True)
        further = (self._home / f"{self._name}-{number}" for number in itertools.count(2))
        folders = itertools.chain([self._home] * self._may_have_home, [self._home / self._name], further)
        return next(folder for folder in folders if not _files(folder) and agent.claim(folder))

    def _candidates(self) -> Iterator[Checkpoint]:
        folders = [*self._home.glob(f"{self._name}*")]
        if self._may_have_home:  # Release 0.1.0 numbered its subfolders.
            folders += [self._home, *(path for path in self._home.glob("call-*") if len(path.name) < 10)]
        for folder in sorted(folders, key=lambda folder: (len(str(folder)), folder)):
            if not agent.is_claimed(folder) and (found := newest(folder, self._rounds)):
                yield found
