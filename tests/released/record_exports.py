"""Records what release 0.1.0's export command sends: `python record_exports.py PATH/TO/ITS/python`.

`xgbjob download` runs that command in the image of the job, which may be older than the client.
"""

import gzip
import subprocess
import sys
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
REQUESTS = [
    ("trained",),
    ("trained", "report.json"),
    ("trained", "model/model.ubj"),
    ("predicted",),
    ("predicted", "report.json"),
]


def recording(output, *names):
    return FIXTURES / "exports" / ("-".join([output, *(Path(name).stem for name in names)]) + ".tar.gz")


if __name__ == "__main__":
    (FIXTURES / "exports").mkdir(exist_ok=True)
    for request in REQUESTS:
        command = [sys.argv[1], "-m", "xgbjob_worker.export", *request]
        sent = subprocess.check_output(command, cwd=FIXTURES / "outputs")
        recording(*request).write_bytes(gzip.compress(sent))
