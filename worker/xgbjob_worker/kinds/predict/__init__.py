"""`spec.predict`: writes a model's predictions."""
