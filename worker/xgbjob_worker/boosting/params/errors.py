"""Words the failure of a job whose parameters are wrong."""

import difflib
from collections.abc import Sequence

from xgbjob_api.reasons import Reason
from xgbjob_worker.errors import JobError


def invalid(message: str) -> JobError:
    return JobError(Reason.INVALID_PARAMETER, message.rstrip(".") + ".")


def suggest(name: str, choices: Sequence[str]) -> str:
    """A clause that names the choice nearest to a misspelt name, or nothing if none is near."""
    return "".join(f"; the nearest is {near}" for near in difflib.get_close_matches(name, choices, 1))
