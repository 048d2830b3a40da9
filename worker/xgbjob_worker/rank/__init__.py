"""One XGBoost process: its life cycle, its connection to the tracker, and the `Task` that it runs.

It knows no kind of job. The entry point passes it a `RankPlugin`, which makes the task.
"""
