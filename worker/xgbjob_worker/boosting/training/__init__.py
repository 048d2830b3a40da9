"""The training loop that built-in and federated jobs share, and the parts that they compose it with."""
