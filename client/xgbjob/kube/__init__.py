"""The client's one way to the Kubernetes API. `connection.py` alone imports the Kubernetes library."""
