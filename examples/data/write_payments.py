"""Writes made-up card payments, 1.4% of them fraud: `python write_payments.py`.

payments.csv has 40,000 with their outcome, and new_payments.csv 1,000 without. They are the same each time.
"""

from pathlib import Path

import numpy as np
import pandas as pd

KNOWN, NEW = 40_000, 1_000
ROWS = KNOWN + NEW
MERCHANTS = {"groceries": -1.0, "fuel": -0.3, "clothes": 0.0, "travel": 0.5, "electronics": 1.0}
"""What each kind adds to the log-odds of fraud."""

random = np.random.default_rng(0)
payments = pd.DataFrame(
    {
        "id": [f"p{number:05}" for number in range(ROWS)],
        "amount": random.lognormal(3.6, 1.1, ROWS).round(2),
        "hour": random.normal(14, 5, ROWS).astype(int) % 24,
        "channel": random.choice(["shop", "web", "app"], ROWS, p=[0.5, 0.3, 0.2]),
        "merchant": random.choice(list(MERCHANTS), ROWS),
        "account_days": random.exponential(600, ROWS).astype(int),
        "payments_today": random.geometric(0.5, ROWS),
        "km_from_home": random.lognormal(2, 1.8, ROWS).round(1),
    }
)
online = payments.channel != "shop"
log_odds = (
    -8.5
    + payments.merchant.map(MERCHANTS)
    + 1.3 * np.log1p(payments.amount / 50)
    + 2.5 * (payments.hour < 6)
    + 4.5 * (online & (payments.account_days < 45))
    + 0.9 * (payments.payments_today - 1) * online
    + 4.0 * (~online & (payments.km_from_home > 250))
)
payments["km_from_home"] = payments.km_from_home.mask(online)
payments["outcome"] = np.where(random.logistic(size=ROWS) < log_odds, "fraud", "genuine")

here = Path(__file__).parent
payments[:KNOWN].to_csv(here / "payments.csv", index=False)
payments[KNOWN:].drop(columns="outcome").to_csv(here / "new_payments.csv", index=False)
