"""The margins that a rank leaves beside its rows, for the process that follows it in its pod."""

import logging
import zipfile
from typing import Any

import numpy as np

from xgbjob_worker.data import Shard
from xgbjob_worker.rank.margins import Margins

log = logging.getLogger(__name__)

FILE = "margins.npz"
"""A zip archive, whose checksums are verified on reading. Nothing in it is pickled."""


def save(margins: Margins, shard: Shard, room: int) -> None:
    """Writes them, if they take less than `room` bytes."""
    if sum(values.nbytes for values in margins.values.values()) < room:
        arrays: dict[str, Any] = {"round": margins.round, **margins.values}
        np.savez(shard.spool.folder / FILE, **arrays)


def take(shard: Shard) -> Margins | None:
    """Reads and deletes those that came with the rows. They have yet to be checked against the trees."""
    path = shard.spool.folder / FILE
    if not path.exists():
        return None
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            margins = Margins(
                int(saved["round"]), {name: saved[name] for name in shard.rows if name != "test"}
            )
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        log.warning("Passing over the margins from before the restart: %s", error)
        return None
    finally:
        path.unlink()
    log.info("The rank keeps its margins of round %d", margins.round)
    return margins
