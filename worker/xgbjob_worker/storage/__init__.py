"""Disks, buckets and web servers behind one interface: `Folder` to write to, and `Input` to read from.

Every failure is an OSError of one sentence that holds no credentials, and `errors` says which of them
fail a job. The tracker imports this package and must stay small, so it loads neither numpy nor pyarrow,
and obstore only for a URL.
"""

from xgbjob_worker.storage.files import File, FileChangedError, public
from xgbjob_worker.storage.folder import Folder
from xgbjob_worker.storage.inputs import Input

__all__ = ["File", "FileChangedError", "Folder", "Input", "public"]
