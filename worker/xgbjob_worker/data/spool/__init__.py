"""Stage 4: keeps a rank's rows on scratch disk, from which XGBoost reads them one batch at a time.

`store.py` holds the files, `batching.py` cuts the batches, and `digest.py` hashes their rows. The outcome is
a `Shard`.
"""

from xgbjob_worker.data.spool.batching import Pile, batch_size, pile_up
from xgbjob_worker.data.spool.digest import digest_of, row_hashes
from xgbjob_worker.data.spool.shard import Shard
from xgbjob_worker.data.spool.store import Spool

__all__ = ["Pile", "Shard", "Spool", "batch_size", "digest_of", "pile_up", "row_hashes"]
