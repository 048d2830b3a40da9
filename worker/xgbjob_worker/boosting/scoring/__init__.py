"""Computes metrics over all ranks' rows that equal those of one process scoring the same model."""
