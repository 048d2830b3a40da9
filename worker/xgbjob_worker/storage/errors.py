"""The one mapping from storage errors to the failure of a job.

An outage is a ConnectionError, and passes through: the process crashes, and its replacement tries again.
Any other OSError would only recur, so it becomes a JobError.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage.files import FileChangedError

_Causes = dict[type[OSError], tuple[Reason, str, str]]
"""For each kind of error, the job's reason and the words before and after the error's own."""


def fails_job(reason: Reason, summary: str) -> AbstractContextManager[None]:
    """Makes a lasting storage error fail the job for `reason`, with the message "SUMMARY: ERROR."."""
    return _mapping({OSError: (reason, f"{summary}: ", ".")})


def fetching(field: str) -> AbstractContextManager[None]:
    """Makes a lasting error in reading an input fail the job. The message names the spec's `field`."""
    return _mapping(
        {
            FileChangedError: (Reason.DATA_CHANGED, "", ": run the job again once the files are at rest"),
            FileNotFoundError: (Reason.DATA_NOT_FOUND, f"{field}: ", ""),
            PermissionError: (Reason.ACCESS_DENIED, f"{field}: ", ""),
            OSError: (Reason.DATA_UNREADABLE, f"{field}: ", ""),
        }
    )


@contextmanager
def _mapping(causes: _Causes) -> Iterator[None]:
    try:
        yield
    except ConnectionError:
        raise
    except OSError as error:
        reason, before, after = next(cause for kind, cause in causes.items() if isinstance(error, kind))
        raise JobError(reason, f"{before}{error}{after}") from error
