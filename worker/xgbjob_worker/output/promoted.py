"""The folder of `promote.to`: each promoted model in a folder of its own, and a pointer to the current one.

    TO/models/000007-NAME-TAG/    a model with its schema and report, written once
    TO/promotions/000007.json     the pointer's seventh value
    TO/current.json               a copy of its latest value

Neither a disk nor every bucket can replace a file on a condition, but all can create one only if there is
none. So the pointer moves by creating its next value, after the model's folder is whole. Of two writers that
have seen the same value one succeeds, and a folder that no value names is never read.
"""

import re
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from posixpath import basename

from pydantic import Field, ValidationError

from xgbjob_api.base import Record
from xgbjob_api.status import Promotion
from xgbjob_worker.output.commit import Name, digest
from xgbjob_worker.storage import Folder, public
from xgbjob_worker.storage.folder import locate

FORMAT_VERSION = 1
CURRENT, MODELS, PROMOTIONS = "current.json", "models", "promotions"
MODEL_FOLDER = re.compile(r"(\d{6,})-.+-[0-9a-f]{16}")
_VALUE = re.compile(r"(\d{6,})\.json")
_ABSENT = FileNotFoundError, NotADirectoryError, IsADirectoryError


class Pointer(Record):
    """One value of the pointer."""

    format_version: int = FORMAT_VERSION
    number: int = Field(ge=1)
    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    model: Name
    """The model's folder, inside `to`."""
    sha256: str
    """That of the model file."""
    job: str
    """The name of the job that trained it."""
    uid: str
    promotion: Promotion | None = None
    """The verdict by which that job promoted it. None if a user chose it."""
    restores: int | None = None
    """The number of the earlier value that this one puts back."""

    @property
    def name(self) -> str:
        return _name_of(self.number)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


class PromotedModels:
    """Reads and moves the pointer in one folder. Every failure is an OSError."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def current(self) -> Pointer | None:
        """The pointer's latest value. `current.json` may lag behind, and a reader may be unable to list."""
        copy = self._copy()
        number = max(self._numbers(), default=0)
        latest = copy if copy and copy.number >= number else self.get(number)
        with suppress(PermissionError):  # To one who may not list, S3 says this of a missing object.
            while later := self.get(latest.number + 1 if latest else 1):
                latest = later
        return latest

    def get(self, number: int) -> Pointer | None:
        """One value of the pointer, if it has had it."""
        if number < 1:
            return None
        where = public((self.folder / _name_of(number)).uri)
        try:
            pointer = Pointer.model_validate_json(self.folder.read(_name_of(number)))
        except _ABSENT:
            return None
        except ValidationError:
            raise OSError(f"{where} is damaged: delete it, and the promotion before it holds") from None
        if pointer.format_version > FORMAT_VERSION:
            raise OSError(f"{where} was written by a newer xgbjob: use that release")
        if pointer.number != number:
            raise OSError(f"{where} is a copy of {pointer.name}: delete it")
        return pointer

    def history(self) -> list[Pointer]:
        """The values that are still stored, oldest first."""
        if (current := self.current()) is None:
            return []
        earlier = (self.get(number) for number in self._numbers() if number < current.number)
        return [*filter(None, earlier), current]

    def made_by(self, uid: str) -> list[Pointer]:
        """The promotions that one job has made. Its folders' names tell where to look."""
        own = (number for name, number in self._folders() if name[-16:-8] == _tag(uid))
        values = filter(None, map(self.get, sorted(set(own))))
        return [value for value in values if value.uid == uid and value.promotion]

    def add(self, pointer: Pointer, files: Iterable[tuple[str, bytes]] = ()) -> bool:
        """Writes the files of a new model, and moves the pointer unless another writer has taken its number.

        Returns whether it did.
        """
        try:
            for name, content in files:
                (self.folder / pointer.model).write(name, content)
            self.folder.create(pointer.name, pointer.encode())
        except ConnectionError:
            raise
        except OSError:
            if self.get(pointer.number) is None:  # Otherwise the winner has swept this writer's folder.
                with suppress(OSError):
                    self._sweep(pointer.number, only=pointer.model)
                raise
        # It is read back, since a request that was sent twice is refused the second time.
        if (winner := self.get(pointer.number)) is None:
            raise OSError(f"{public((self.folder / pointer.name).uri)} was written, but cannot be read back")
        with suppress(OSError):
            self._sweep(pointer.number, but=winner.model)
        self.refresh()
        return winner == pointer

    def refresh(self) -> None:
        """Brings `current.json` up to date, also if a slower writer has just put an older value there."""
        while (current := self.current()) and current != self._copy():
            try:
                self.folder.write(CURRENT, current.encode())
            except ConnectionError:
                raise
            except OSError:  # The promotion stands all the same, and the next job brings the copy up to date.
                return
            if self.get(current.number + 1) is None:
                return

    def _copy(self) -> Pointer | None:
        with suppress(*_ABSENT, PermissionError, ValidationError):
            copy = Pointer.model_validate_json(self.folder.read(CURRENT))
            return copy if copy.format_version <= FORMAT_VERSION else None
        return None

    def _numbers(self) -> list[int]:
        with suppress(PermissionError):
            found = map(_VALUE.fullmatch, (self.folder / PROMOTIONS).names())
            return sorted(int(match[1]) for match in found if match)
        return []

    def _folders(self) -> list[tuple[str, int]]:
        found = map(MODEL_FOLDER.fullmatch, locate((self.folder / MODELS).uri).children()[1])
        return [(f"{MODELS}/{match[0]}", int(match[1])) for match in found if match]

    def _sweep(self, number: int, *, only: str | None = None, but: str | None = None) -> None:
        """Removes folders that were written for this number, and that the pointer will never name."""
        for name, written_for in self._folders():
            if written_for == number and name != but and only in (None, name):
                (self.folder / name).remove()


def new_model_folder(number: int, job: str, uid: str) -> str:
    """A name that no other writer has, not even another tracker of the same job."""
    plain = re.sub(r"[^A-Za-z0-9.-]", "-", job)[:63]
    return f"{MODELS}/{number:06d}-{plain}-{_tag(uid)}{secrets.token_hex(4)}"


def current_model(location: str) -> str:
    """The folder that the pointer at a location names, relative to it. Empty if there is no pointer."""
    if locate(location).stat():
        return ""
    current = PromotedModels(Folder(location)).current()
    return current.model if current else ""


def own_paths(folder: str, files: Collection[str], folders: Collection[str]) -> set[str]:
    """Those of the names in a folder that promotions wrote, finished or not."""
    name = basename(folder.rstrip("/"))
    if name == MODELS:
        return set(filter(MODEL_FOLDER.fullmatch, folders))
    if name == PROMOTIONS:
        return set(filter(_VALUE.fullmatch, files))
    return {CURRENT}.intersection(files) if PROMOTIONS in folders else set()


def _name_of(number: int) -> str:
    return f"{PROMOTIONS}/{number:06d}.json"


def _tag(uid: str) -> str:
    return digest(uid.encode())[:8]
