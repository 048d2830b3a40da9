"""A job's finished rounds: the journal in memory, and the files that it is stored in."""
