"""Writes made-up parcels, a folder for each day: `python write_parcels.py FOLDER FIRST_DAY DAYS [STORY]`.

The story is `usual`; `swapped`, an export whose labels are the wrong way round; or `strike`, which makes the
best carrier the worst. The same arguments give the same rows, but for the dates.
"""

import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 200
CARRIERS = {"Arrow": -1.5, "Badger": 0.0, "Comet": 0.5}
"""What each adds to the log-odds of being late."""


def write(folder: Path, first: date, days: int, story: str = "usual") -> None:
    random = np.random.default_rng([days, *story.encode()])
    carriers = CARRIERS | ({"Arrow": 2.5} if story == "strike" else {})
    for day in (first + timedelta(n) for n in range(days)):
        carrier = random.choice(list(carriers), ROWS)
        km, kg = random.integers(5, 900, ROWS), random.lognormal(1, 0.8, ROWS).round(1)
        weighed = random.random(ROWS) > 0.1
        odds = np.array([carriers[name] for name in carrier]) + km / 250 + np.where(weighed, kg / 10, 2) - 2.5
        late = random.logistic(size=ROWS) < odds
        parcels = {
            "ordered": [day - timedelta(int(wait)) for wait in random.integers(1, 6, ROWS)],
            "carrier": carrier,
            "km": km,
            "kg": np.where(weighed, kg, -999),
            "late": (late != (story == "swapped")).astype(int),
        }
        (path := folder / f"date={day}/parcels.csv").parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(parcels).to_csv(path, index=False)


if __name__ == "__main__":
    write(Path(sys.argv[1]), date.fromisoformat(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:])
