"""What a report says of a model beyond its metrics: see docs/report.md. `entries.py` lists the findings.

They are made on the ranks, inside the communicator. Each is a sum over all rows, or comes from a sample
that goes by row number, so it is the same in any layout and its size does not grow with the rows.
"""

from xgbjob_worker.boosting.findings.entries import report_entries
from xgbjob_worker.boosting.findings.predictions import check_kept
from xgbjob_worker.boosting.findings.subject import Subject

__all__ = ["Subject", "check_kept", "report_entries"]
