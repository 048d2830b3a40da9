"""Records `fixtures/calls/` with release 0.1.0: `PATH/TO/ITS/python record_calls.py`.

It is a state folder with three local calls and the experiment run that they were made in. One returned a
model, one raised, and one has its call and its result in `storage`. Use that release's environment with
Python 3.12, which the images have.
"""

import gzip
import os
import re
import shutil
import tempfile
from pathlib import Path

TARGET = Path(__file__).parent / "fixtures/calls"
STORAGE = "/STORAGE"
"""Stands in the fixture for the folder that the calls were given."""
PROGRAM = """
import numpy, xgboost
from xgbjob import Executor, Run, load_run

class Overdrawn(Exception):
    pass

def fit(rounds):
    run.log_metric("loss", 1 / rounds)
    run.log_parameter("rounds", rounds)
    print("fitting", rounds)
    return xgboost.train({"eta": 1, "lambda": 0}, xgboost.DMatrix([[0], [1]], [3, 5]), rounds).save_raw()

def withdraw(amount):
    load_run().log_metric("loss", amount)
    raise Overdrawn(f"savings lacks {amount}")

def double(values):
    return 2 * values

with Run("delays", "first", local=True) as run, Executor(local=True, storage=storage) as pool:
    run.log_parameters({"columns": ["day", "city"]})
    pool.submit(fit, 2).result()
    pool.submit(withdraw, 4).exception()
    pool.submit(double, numpy.full(40_000, 1.5)).result()
"""


def main():
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_STATE_HOME"], storage = scratch, Path(scratch, "storage")
        exec(compile(PROGRAM, "search.py", "exec"), {"__name__": "__main__", "storage": storage})
        for job in Path(scratch).rglob("job.json"):
            job.write_text(job.read_text().replace(str(storage), STORAGE))
        for log in Path(scratch).rglob("log"):
            log.write_text(re.sub(r'File "/.*/(?=xgbjob_worker/)', 'File "', log.read_text()))
        for pickle in list(storage.iterdir()):
            pickle.with_suffix(".pkl.gz").write_bytes(gzip.compress(pickle.read_bytes(), mtime=0))
            pickle.unlink()
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(scratch, TARGET)


if __name__ == "__main__":
    main()
