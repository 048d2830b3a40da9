"""`spec.function`: makes one call of a Python function."""
