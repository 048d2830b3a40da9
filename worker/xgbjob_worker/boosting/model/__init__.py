"""Reads, joins and writes XGBoost's model files."""
