"""`python -m xgbjob_worker.receive` passes an upload from standard input to the tracker in its container.

`xgbjob submit` runs this by exec, which needs no token and which no NetworkPolicy blocks. It writes a line
`NAME SIZE` and then that many bytes, and reads one line in answer: the names of the parts still missing.
That pod has the job's image, so a client must get on with every released version of this command.
"""

import os
import sys
from http import HTTPStatus
from pathlib import Path
from typing import IO

from xgbjob_api.protocol.launch import TrackerLaunch
from xgbjob_api.protocol.report import UPLOAD_PATH
from xgbjob_worker.http import Client


def relay(tracker: Client, parts: IO[bytes], answers: IO[bytes]) -> None:
    """Posts each part and writes the answer, until no part is missing. Raises OSError if one is refused."""
    while header := parts.readline():
        name, size = header.decode().split()
        status, answer = tracker.post(f"{UPLOAD_PATH}?name={name}", parts.read(int(size)))
        if status != HTTPStatus.OK:
            raise OSError(f"the tracker refused {name}: {answer.decode() or status}")
        answers.write(answer + b"\n")
        answers.flush()
        if not answer:
            return


def main() -> None:
    launch = TrackerLaunch.from_environment(os.environ)
    host = f"[{launch.host}]" if ":" in launch.host else launch.host
    tracker = Client(f"http://{host}:{launch.port}", Path(launch.token_file).read_text().strip())
    try:
        relay(tracker, sys.stdin.buffer, sys.stdout.buffer)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
