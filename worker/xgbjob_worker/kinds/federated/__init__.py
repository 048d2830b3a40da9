"""`spec.federated`. `hosting` is the tracker's side, `party` a party's, and `training` its task."""
