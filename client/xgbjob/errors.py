"""The client's exceptions. Every message says what is wrong and, where it can, what to do next."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xgbjob_api.status import JobStatus


class _PrintableError(Exception):
    """An exception whose text may quote users' names, and is shown with control characters escaped."""

    def __str__(self) -> str:
        from xgbjob_api.text import printable_lines  # It loads pydantic, which `--help` need not wait for.

        return printable_lines(super().__str__())


class XgbjobError(_PrintableError):
    """The base of the client's errors."""


class ManifestError(XgbjobError):
    """The manifest cannot be run as it is written."""


class ClusterError(XgbjobError):
    """The cluster cannot be reached, or refused a request. `code` is the HTTP status, if there was one."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code

    @property
    def retryable(self) -> bool:
        """Whether the same request may work in a moment."""
        return self.code in (None, 429, 500, 502, 503, 504)


@contextlib.contextmanager
def ignoring(code: int) -> Iterator[None]:
    """Suppresses a `ClusterError` with this HTTP status."""
    try:
        yield
    except ClusterError as error:
        if error.code != code:
            raise


class RemoteTraceback(_PrintableError):
    """The `__cause__` of a remote function's exception. Its text is the traceback there."""


class JobFailed(XgbjobError):
    """The job ended in the phase `Failed`."""

    def __init__(self, name: str, status: "JobStatus") -> None:
        super().__init__(f"job {name} failed ({status.reason}): {status.message}")
        self.job_name = name
        self.status = status
        self.reason = status.reason

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the name and the status.

        A process pool breaks on an exception that cannot be made from its `args`.
        """
        return type(self), (self.job_name, self.status)
