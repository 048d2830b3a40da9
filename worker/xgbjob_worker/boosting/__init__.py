"""What the kinds of job that train or apply a model share.

`training` holds the training loop, and `inference` what evaluating and predicting have in common. They build
on `model` (model files), `params` (checks of the spec) and `scoring` (metrics over several ranks).
"""
