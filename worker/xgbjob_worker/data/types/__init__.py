"""Stage 2: gives each column a role and a type, and turns cells into numbers."""
