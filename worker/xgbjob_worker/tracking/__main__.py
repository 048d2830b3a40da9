"""The recorder's program. It reads the assignment and then records from standard input, and answers."""

import os
import sys
import threading
from queue import SimpleQueue

from xgbjob_api.protocol.launch import Assignment
from xgbjob_worker.tracking.messages import Answer, JobRecord

SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    # The client would repeat a request that creates something. We first look whether it took effect.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)  # The client prints.
    lines: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_read, args=[lines], daemon=True).start()
    os.environ.update(SETTINGS)
    from xgbjob_worker.tracking.recorder import Recorder, set_timeout

    def tell(answer: Answer) -> None:
        print(answer.model_dump_json(), file=answers, flush=True)

    set_timeout(0)
    recorder = Recorder(Assignment.model_validate_json(lines.get()), tell)
    while True:
        recorder.record(JobRecord.model_validate_json(lines.get()))


def _read(lines: SimpleQueue[bytes]) -> None:
    """Exits when the tracker does, however it dies, so that no recorder writes beside its successor."""
    for line in sys.stdin.buffer:
        lines.put(line)
    os._exit(0)


if __name__ == "__main__":
    main()
