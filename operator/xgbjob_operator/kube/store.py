"""An in-memory copy of the objects of one type, fed by watches, listings and the answers to our own writes.

The three arrive in any order, and the highest resource version wins. So a pod that was just made is
never missing, and a status that was just replaced never comes back.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from xgbjob_operator.kube import Body, ResourceType

log = logging.getLogger(__name__)
T = TypeVar("T")


def own_uid(body: Body) -> str:
    """The key of an object that is reconciled itself."""
    return str(body["metadata"]["uid"])


class _Entry(NamedTuple, Generic[T]):
    version: int
    key: str
    value: T


class Store(Generic[T]):
    """The objects of one type, grouped by a key such as the UID of their owner.

    `read` reduces an object to what is worth keeping, and an object whose key is None is not kept.
    `selector` is a label selector by which the API server filters the objects. An `optional` store stays
    empty if the cluster lacks its type, or the operator has no right to list it.
    """

    def __init__(
        self,
        resource: ResourceType,
        read: Callable[[Body], T],
        key_of: Callable[[Body], str | None] = own_uid,
        selector: str | None = None,
        *,
        optional: bool = False,
    ) -> None:
        self.resource, self.selector, self.optional = resource, selector, optional
        self.listeners: list[Callable[[str, T], None]] = []
        """Each is called with the key and the value of an object that was added, changed or removed."""
        self._read, self._key_of = read, key_of
        self._entries: dict[str, _Entry[T]] = {}
        self._by_key: dict[str, dict[str, T]] = defaultdict(dict)
        self._deleted: set[str] = set()
        self._deleted_earlier: set[str] = set()

    @property
    def keys(self) -> list[str]:
        return list(self._by_key)

    def of(self, key: str) -> list[T]:
        """The objects under a key."""
        return list(self._by_key.get(key, {}).values())

    def one(self, key: str) -> T | None:
        """The object under a key that has at most one."""
        return next(iter(self.of(key)), None)

    def find(self, uid: str) -> tuple[str, T] | None:
        """The key and the value of the object that has this UID of its own."""
        entry = self._entries.get(uid)
        return (entry.key, entry.value) if entry else None

    def put(self, body: Body) -> None:
        """Stores an object, unless a newer version of it or its deletion is known."""
        uid, version = body["metadata"]["uid"], int(body["metadata"]["resourceVersion"])
        known = self._entries.get(uid)
        if uid in self._deleted or uid in self._deleted_earlier or (known and known.version >= version):
            return
        key = self._key_of(body)
        if key is None:
            self.forget(uid)
            return
        try:
            value = self._read(body)
        except (KeyError, ValueError) as error:  # Somebody edited its labels.
            log.warning("Cannot read %s: %r", body["metadata"]["name"], error)
            self.forget(uid)
            return
        if known and known.key != key:
            self._remove(uid)
        self._entries[uid] = _Entry(version, key, value)
        self._by_key[key][uid] = value
        if known is None or (known.key, known.value) != (key, value):
            self._notify(key, value)

    def put_answer(self, uid: str, answer: Body | None) -> None:
        """Stores the API server's answer about an object. None means that the object is gone."""
        if answer is None:
            self.forget(uid)
        else:
            self.put(answer)

    def forget(self, uid: str) -> None:
        """Removes an object, and ignores news of it that arrives late."""
        self._deleted.add(uid)
        self._remove(uid)

    def keep_only(self, listed: set[str], version: int) -> None:
        """Forgets what a listing at `version` did not hold, unless it is newer than that."""
        for uid, entry in list(self._entries.items()):
            if uid not in listed and entry.version <= version:
                self.forget(uid)

    def expire_deletions(self) -> None:
        """Drops old deletions. Each is remembered for two of these calls, longer than any answer takes."""
        self._deleted_earlier, self._deleted = self._deleted, set()

    def _remove(self, uid: str) -> None:
        if known := self._entries.pop(uid, None):
            del self._by_key[known.key][uid]
            if not self._by_key[known.key]:
                del self._by_key[known.key]
            self._notify(known.key, known.value)

    def _notify(self, key: str, value: T) -> None:
        for listener in self.listeners:
            listener(key, value)
