"""Jobs on a cluster: submitting and watching them, and fetching their logs and results."""
