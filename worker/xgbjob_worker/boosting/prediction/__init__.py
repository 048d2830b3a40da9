"""Turns a model and rows into the named columns that a `predict` job writes."""
