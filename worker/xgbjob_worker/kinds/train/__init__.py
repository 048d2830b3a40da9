"""`spec.train`: trains a model."""
