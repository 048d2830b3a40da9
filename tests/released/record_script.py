"""Records `fixtures/script/` with release 0.1.0: `python record_script.py PATH/TO/ITS/xgbjob`.

It is a claim, with a script job that has finished its first model and is suspended after 12 rounds of its
second. Use that release's environment with XGBoost 3.2.0, whose models all later releases load.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = Path(__file__).parent / "fixtures/script"
MODIFIED = 1_700_000_000
"""That release knew an input file by its size and time, and git keeps no times."""
MANIFEST = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: code}
data:
  train.py: |
    import os, time
    import numpy, xgboost, xgbjob_script

    class Pause(xgboost.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if model.num_boosted_rounds() == 12 and "RECORDING" in os.environ:
                time.sleep(600)

    table = numpy.loadtxt(os.environ["XGBJOB_CHANNEL_ROWS"] + "/rows.csv", delimiter=",")
    rows = xgboost.DMatrix(table[:, 1:], table[:, 0])
    for depth, rounds in ((1, 3), (2, 20)):
        booster = xgbjob_script.train({"max_depth": depth}, rows, rounds, callbacks=[Pause()])
        booster.save_model(f"{os.environ['XGBJOB_MODEL_DIR']}/depth-{depth}.ubj")
---
apiVersion: xgbjob.dev/v1alpha1
kind: XGBoostJob
metadata: {name: depths}
spec:
  script:
    configMap: code
    command: [python, train.py]
    channels:
      rows: {uri: pvc://shop/rows.csv}
"""


def main(xgbjob):
    with tempfile.TemporaryDirectory() as scratch:
        (shop := Path(scratch, "shop")).mkdir()
        (shop / "job.yaml").write_text(MANIFEST)
        (shop / "rows.csv").write_text(
            "".join(f"{n % 5 * (n % 7) + n % 5},{n % 5},{n % 7}\n" for n in range(35))
        )
        os.utime(shop / "rows.csv", (MODIFIED, MODIFIED))
        command = [
            xgbjob,
            "run",
            "job.yaml",
            "--claim",
            f"shop={shop}",
            "--checkpoint-dir",
            "pvc://shop/home",
        ]
        with subprocess.Popen(command, cwd=shop, env=os.environ | {"RECORDING": "1"}) as job:
            while job.poll() is None and not any(shop.rglob("xgboost-checkpoint.11")):
                time.sleep(0.1)
            job.send_signal(signal.SIGINT)
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(shop, TARGET)


if __name__ == "__main__":
    main(sys.argv[1])
