"""A job's output folder: what jobs wrote there, and how one replaces it all at once."""
