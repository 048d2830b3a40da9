"""Kubernetes quantities, such as `500m` and `32Gi`."""

import math
import re
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, Field

PATTERN = r"^([0-9]+(?:\.[0-9]+)?)(m|k|M|G|T|P|Ki|Mi|Gi|Ti|Pi)?$"
ADVICE = "write a quantity above zero, such as 2, 500m or 32Gi"

Amount = int
"""Thousandths of a CPU or of a byte, in which the API server compares them."""

_NUMBER = re.compile(r"\+?([0-9]{0,20}\.?[0-9]{0,20}(?:[eE][-+]?[0-9]{1,2})?)([a-zA-Z]*)")
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix.strip(): Fraction(1000) ** power for power, prefix in enumerate("num kMGTPE", -3)}
_UNITS = _BINARY | _DECIMAL


def parse(quantity: object) -> Amount:
    """Any quantity that Kubernetes takes, which is more than a job's own fields do. Raises ValueError."""
    match = _NUMBER.fullmatch(str(quantity))
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{quantity!r} is not a quantity")
    return math.ceil(Fraction(match[1]) * _UNITS[match[2]] * 1000)


def written(amount: Amount) -> str:
    """The amount as a quantity, in the largest binary unit that is exact."""
    if amount % 1000:
        return f"{amount}m"
    whole = amount // 1000
    exact = (f"{whole // size}{unit}" for unit, size in reversed(_BINARY.items()) if whole % size == 0)
    return next(exact, str(whole)) if whole else "0"


def amount(quantity: int | str) -> float:
    """The quantity in CPUs or bytes."""
    match = re.fullmatch(PATTERN, str(quantity))
    if not match or float(match[1]) == 0:
        raise ValueError(ADVICE)
    return float(match[1]) * float(_UNITS[match[2] or ""])


def size_of(quantity: int | str | None) -> float:
    """The CPUs or bytes in a pod's quantity, as the API server may spell it: `1e9`. 0 if there is none."""
    return parse(quantity or 0) / 1000


def _checked(quantity: int | str) -> int | str:
    amount(quantity)
    return quantity


Quantity = Annotated[int | str, AfterValidator(_checked), Field(json_schema_extra={"format": "quantity"})]
