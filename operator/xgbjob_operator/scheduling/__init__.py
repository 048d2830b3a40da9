"""Gang schedulers and Kueue, which admit a job's workers together, and Karpenter, which evicts them."""
