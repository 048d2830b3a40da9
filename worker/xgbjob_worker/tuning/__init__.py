"""Chooses and runs the trials of a job that tunes or cross-validates.

`space.py` checks what may vary, `study.py` has Optuna sample and prune, `trial.py` trains one set of
parameters, and `results.py` writes what was found. `checkpoint/trials.py` says how all that is stored.
"""
