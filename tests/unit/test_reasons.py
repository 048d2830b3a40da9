"""Every reason that a job can give has a line in docs/troubleshooting.md."""

import re
from pathlib import Path

from xgbjob_api.reasons import Reason

PAGE = Path(__file__).parents[2] / "docs/troubleshooting.md"


def test_every_reason_is_explained():
    explained = set(re.findall(r"`(\w+)`", PAGE.read_text(encoding="utf-8")))
    assert set(Reason) - explained == set()
