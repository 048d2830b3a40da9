"""Gives memory that is free back to the system."""

import ctypes


def trim() -> None:
    """Releases the holes in the heap, which glibc would keep though no large buffer fits into them."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)
