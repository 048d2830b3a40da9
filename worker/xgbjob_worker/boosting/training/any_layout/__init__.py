"""Grows trees that depend on the rows and the spec alone, and resumes them at a bounded cost.

Three things tie XGBoost's own trees to the layout of the ranks. `bins.py` replaces its collective sketch,
`intercept.py` its estimate of `base_score`, and `draws.py` its sampling. `from_margins.py` puts them
together, and starts every generation from margins in place of the trees so far. `../choice.py` says
which jobs cannot be trained this way.
"""
