"""Stage 4: keeps a rank's rows on scratch disk."""
