"""Finds the local files that a manifest names, and packs them for upload. Nothing here needs a cluster."""

from xgbjob.uploads.bundle import Bundle, FileChanged
from xgbjob.uploads.selection import Selection, select

__all__ = ["Bundle", "FileChanged", "Selection", "select"]
