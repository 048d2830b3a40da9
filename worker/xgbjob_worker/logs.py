"""The log format of trackers and workers."""

import logging

from xgbjob_api.text import PrintableFormatter


def start() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(PrintableFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s")))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    logging.captureWarnings(True)
