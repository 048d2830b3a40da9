"""The kinds of job, one folder each, named as its field in the spec. `registry.py` finds their classes."""
