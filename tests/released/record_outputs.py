"""Records `fixtures/outputs/` with release 0.1.0: `python record_outputs.py PATH/TO/ITS/xgbjob`.

`trained` is a model with categories, a date column and text classes, and `predicted` is what it made of
`orders/`. Use that release's environment with XGBoost 3.2.0, whose models all later releases load.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

TARGET = Path(__file__).parent / "fixtures/outputs"
JOBS = {
    "trained": """
  data: {train: pvc://shop/orders, label: size, drop: [id]}
  train: {rounds: 4, params: {objective: "multi:softprob", max_depth: 3}}
""",
    "predicted": """
  data: {test: pvc://shop/orders}
  predict: {model: pvc://shop/trained, keep: [id]}
""",
}


def orders(rows=160):
    random = np.random.default_rng(0)
    city, day, price = (
        random.integers(4, size=rows),
        random.integers(365, size=rows),
        random.normal(size=rows),
    )
    amount = price + city % 2 + day / 150
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "city": np.array(["Quito", "Aarhus", "Tokyo", "Lagos"])[city],
            "day": np.datetime64("2024-01-01") + day,
            "price": price.round(2),
            "size": np.array(["small", "medium", "large"])[np.digitize(amount, [1, 2.3])],
        }
    )


def main(xgbjob):
    with tempfile.TemporaryDirectory() as scratch:
        shop, table = Path(scratch, "shop"), orders()
        (shop / "orders").mkdir(parents=True)
        table[:100].to_csv(shop / "orders/a.csv", index=False)
        table[100:].to_csv(shop / "orders/b.csv", index=False)
        for name, spec in JOBS.items():
            manifest = (
                f"apiVersion: xgbjob.dev/v1alpha1\nkind: XGBoostJob\nmetadata: {{name: {name}}}\nspec:{spec}"
            )
            command = [xgbjob, "run", "-", "--claim", f"shop={shop}", "--output", f"pvc://shop/{name}"]
            subprocess.run(command, input=manifest, text=True, cwd=scratch, check=True)
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.copytree(shop, TARGET)


if __name__ == "__main__":
    main(sys.argv[1])
