"""Failures that trying again would not mend."""

import re

from xgbjob_api.protocol.report import Failure
from xgbjob_api.reasons import Reason
from xgbjob_api.text import printable


class JobError(Exception):
    """Fails the job at once. `reason` and the message become `status.reason` and `status.message`."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(printable(message))
        self.reason = reason

    @property
    def failure(self) -> Failure:
        return Failure(reason=self.reason, message=str(self))


def gist(error: object) -> str:
    """One of XGBoost's messages on one line, without its time, source file and stack trace."""
    text = str(error).partition("Stack trace:")[0]
    return " ".join(re.sub(r"\[\d\d:\d\d:\d\d\] (WARNING: )?\S+:\d+:", "", text).split())
