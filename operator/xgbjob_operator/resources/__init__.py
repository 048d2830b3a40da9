"""Builders of the Kubernetes objects that every kind of job consists of. None of them does any I/O."""
