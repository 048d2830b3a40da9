"""Checks a job's parameters and `spec.data` fields, and puts parameters into the form that XGBoost takes."""
