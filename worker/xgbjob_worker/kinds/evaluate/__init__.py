"""`spec.evaluate`: scores a model."""
