"""Keeps a job from ending before a test has dealt its fault, however fast the job or slow the test.

From a given round on, each round takes a second until the brake is released. The ranks still meet in
every round, so they notice a lost peer as they always do. A test that is in time never sees the brake.
"""

_PROGRAM = """
import os, sys, time

def slowly(update):
    def wait_and_update(booster, rows, index, *arguments, **options):
        for _ in range(20 * (index >= {round})):
            if os.path.exists(os.path.join(os.path.dirname(__file__), "engaged")):
                time.sleep(0.05)
        return update(booster, rows, index, *arguments, **options)
    return wait_and_update

class Hook:  # It leaves importing XGBoost to the processes that do so anyway.
    def find_spec(self, name, *_):
        if name == "xgboost.training":
            from xgboost.core import Booster
            Booster.update = slowly(Booster.update)

sys.meta_path.insert(0, Hook())
"""


class Brake:
    """Slows the rounds of the processes that have `folder` on their PYTHONPATH.

    Python imports only one `sitecustomize.py`, so this one runs that of the folder `then` too.
    """

    def __init__(self, folder, round, then=None):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        other = f"exec(open({f'{then}/sitecustomize.py'!r}).read(), {{}})" if then else ""
        (folder / "sitecustomize.py").write_text(_PROGRAM.format(round=round) + other)
        (folder / "engaged").touch()

    def release(self):
        (self.folder / "engaged").unlink(missing_ok=True)
