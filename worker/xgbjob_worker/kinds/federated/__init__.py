"""`spec.federated`: `tracker` is the tracker's side, `party` and `task` a party's."""
