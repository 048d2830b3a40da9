"""What the kinds that train or apply a model share: parameters, matrices, rounds, metrics and model files."""
