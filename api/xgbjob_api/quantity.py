"""Kubernetes quantities, such as `500m` and `32Gi`."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

PATTERN = r"^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$"
ADVICE = "write a quantity above zero, such as 2, 500m or 32Gi"
_UNITS = {None: 1.0, "m": 1e-3} | {
    name: float(base**power)
    for base, names in ((1000, "k M G T P"), (1024, "Ki Mi Gi Ti Pi"))
    for power, name in enumerate(names.split(), 1)
}


def amount(quantity: int | str) -> float:
    """The quantity in CPUs or bytes."""
    match = re.fullmatch(PATTERN, str(quantity))
    if not match or float(match[1]) == 0:
        raise ValueError(ADVICE)
    return float(match[1]) * _UNITS[match[2]]


def size_of(quantity: int | str | None) -> float:
    """The bytes in a limit, as the API server may spell it, such as `1e9`. 0 if there is none."""
    text = str(quantity or 0)
    number = text.rstrip("mkKMGTPEi")
    return float(number) * _UNITS.get(text.removeprefix(number) or None, 1e18)


def _checked(quantity: int | str) -> int | str:
    amount(quantity)
    return quantity


Quantity = Annotated[int | str, AfterValidator(_checked), Field(json_schema_extra={"format": "quantity"})]
