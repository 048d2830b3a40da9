"""Describes a shard beside its batches, so that a rank that restarts in its pod need not read its rows again.

A load is decided by the spec, the rank and what the ranks tell each other. So the manifest has those
exchanges, and the new process repeats them. That shows that the rows are still the right ones. It also lets
a later tracker hear them from this rank, without which no replacement could load alone.
"""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import ConfigDict

from xgbjob_api.base import Record
from xgbjob_api.spec.data import Column
from xgbjob_worker.data.partition import SplitOutcome
from xgbjob_worker.data.read import InputFile
from xgbjob_worker.data.schema import Schema
from xgbjob_worker.data.spool.batching import SpooledDataset
from xgbjob_worker.data.spool.shard import Shard
from xgbjob_worker.data.spool.store import Spool
from xgbjob_worker.peers import Peers

log = logging.getLogger(__name__)

FILE = "manifest"
"""A line with the SHA-256 of the rest, which is JSON."""


class Exchange(Record):
    """One call of `Peers`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    key: str
    sent: bytes
    answers: str | None = None
    """The digest of what a `gather` returned. None for a `once`."""

    @classmethod
    def of_gather(cls, key: str, mine: bytes, answers: list[bytes]) -> Self:
        digests = b"".join(hashlib.sha256(answer).digest() for answer in answers)
        return cls(key=key, sent=mine, answers=hashlib.sha256(digests).hexdigest())

    def repeats(self, peers: Peers) -> bool:
        """Makes the call again, and says whether it gives what it gave."""
        if self.answers is None:
            return peers.once(self.key, lambda: self.sent) == self.sent
        return self.of_gather(self.key, self.sent, peers.gather(self.key, self.sent)) == self


class RecordingPeers:
    """Implements `Peers` through others, and notes each call."""

    def __init__(self, peers: Peers) -> None:
        self.rank, self.world = peers.rank, peers.world
        self.exchanges: list[Exchange] = []
        self._peers = peers

    def once(self, key: str, compute: Callable[[], bytes]) -> bytes:
        value = self._peers.once(key, compute)
        self.exchanges.append(Exchange(key=key, sent=value))
        return value

    def gather(self, key: str, mine: bytes) -> list[bytes]:
        answers = self._peers.gather(key, mine)
        self.exchanges.append(Exchange.of_gather(key, mine, answers))
        return answers


class Manifest(Record):
    """A `Shard`, with paths that are relative to its spool, and how it came about."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    rank: int
    world: int
    exchanges: list[Exchange]
    checksums: dict[str, int]
    data_schema: Schema
    rows: dict[str, int]
    digest: dict[str, int]
    ranks: int
    warnings: list[str]
    datasets: dict[str, SpooledDataset]
    by_pieces: bool
    split: SplitOutcome

    @classmethod
    def of(cls, shard: Shard, peers: RecordingPeers) -> Self:
        return cls(
            rank=peers.rank,
            world=peers.world,
            exchanges=peers.exchanges,
            checksums=shard.spool.checksums,
            data_schema=shard.schema,
            rows=shard.rows,
            digest=shard.digest,
            ranks=shard.ranks,
            warnings=shard.warnings,
            datasets=_moved(shard.datasets, Path()),
            by_pieces=shard.as_released is not None,
            split=shard.split,
        )

    def write(self, spool: Spool) -> None:
        text = self.model_dump_json().encode()
        spool.write(FILE, hashlib.sha256(text).hexdigest().encode() + b"\n" + text)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises OSError or ValueError unless it is whole, and nobody else could have written there."""
        status = folder.lstat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise ValueError("other users can write to their folder")
        digest, _, text = (folder / FILE).read_bytes().partition(b"\n")
        if digest != hashlib.sha256(text).hexdigest().encode():
            raise ValueError("their manifest is damaged")
        return cls.model_validate_json(text)

    def shard(self, spool: Spool, files: list[InputFile], threads: int, kept: dict[Column, str]) -> Shard:
        datasets = _moved(self.datasets, spool.folder)
        return Shard(
            self.data_schema,
            files,
            self.rows,
            self.digest,
            self.ranks,
            self.warnings,
            datasets,
            spool,
            threads,
            kept,
            self.split,
        )


def take_over(left: Path, peers: Peers, spool: Spool, threads: int) -> Manifest | None:
    """Moves this rank's shard from the folder that its last process `left` into an empty spool.

    Returns None if none passes the checks. Either way the folder is deleted, unless the peers interrupt.
    """
    found = None
    for folder in (path.parent for path in left.glob(f"*/{FILE}")):
        try:
            manifest = Manifest.read(folder)
            if (manifest.rank, manifest.world) == (peers.rank, peers.world):
                if not all(exchange.repeats(peers) for exchange in manifest.exchanges):
                    raise ValueError("the other ranks have read other rows")
                spool.take_over(folder, manifest.checksums, threads)
                found = manifest
                break
        except (OSError, ValueError) as error:
            log.warning("Passing over the rows from before the restart: %s", error)
    shutil.rmtree(left, ignore_errors=True)
    return found


def _moved(datasets: dict[str, SpooledDataset], folder: Path) -> dict[str, SpooledDataset]:
    return {
        name: replace(
            dataset,
            paths=[folder / path.name for path in dataset.paths],
            by_fold=_moved(dataset.by_fold, folder),
        )
        for name, dataset in datasets.items()
    }
