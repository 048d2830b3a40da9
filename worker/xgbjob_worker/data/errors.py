"""The errors with which data fails a job, and how their messages quote a user's values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError
from xgbjob_worker.storage.errors import fetching


def invalid(message: str) -> JobError:
    """The error for data that cannot be used as it is."""
    return JobError(Reason.INVALID_DATA, message)


def too_large(message: str) -> JobError:
    """The error for data past one of the `limits`."""
    return JobError(Reason.DATA_LIMIT_EXCEEDED, message)


def shown(value: object) -> str:
    """Quotes a user's value for a message, short and on one line."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Sequence[object], most: int = 8) -> str:
    """Quotes the first few values for a message, and counts the rest."""
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + rest


@contextmanager
def reading(field: str, location: str) -> Iterator[None]:
    """Turns whatever is wrong with a file's contents into an error that names the file."""
    import pyarrow as pa

    with fetching(field):
        try:
            yield
        except JobError as error:
            raise JobError(error.reason, f"{location}: {error}") from None
        except (pa.ArrowException, OSError) as error:
            if location in str(error) or isinstance(error, MemoryError):
                raise
            cause = str(error).strip().partition("\n")[0][:200]
            raise invalid(f"{location} is damaged, or is not what data.format says: {cause}") from None
