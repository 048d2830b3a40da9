"""One XGBoost process: its life cycle, its connection to the tracker, and the `Task` that it runs."""
