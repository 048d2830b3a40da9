"""Stage 4: keeps a rank's rows on scratch disk, from which XGBoost reads them one batch at a time.

`store.py` holds the files, `batching.py` cuts the batches, and `digest.py` hashes their rows. The outcome is
a `Shard`, which `manifest.py` lets a restarted rank take over.
"""

from xgbjob_worker.data.spool.batching import SpooledDataset, batch_size, write_batches
from xgbjob_worker.data.spool.digest import digest_of, row_hashes, truth_digest
from xgbjob_worker.data.spool.manifest import Manifest, RecordingPeers, take_over
from xgbjob_worker.data.spool.shard import Shard
from xgbjob_worker.data.spool.store import Spool

__all__ = [
    "Manifest",
    "RecordingPeers",
    "Shard",
    "Spool",
    "SpooledDataset",
    "batch_size",
    "digest_of",
    "row_hashes",
    "take_over",
    "truth_digest",
    "write_batches",
]
