"""The limits on input, past which it is refused. docs/data.md states them."""

COLUMNS = 20_000
SPARSE_COLUMNS = 1_000_000
CATEGORIES = 100_000
CLASSES = 10_000
LINE_BYTES = 1 << 20
