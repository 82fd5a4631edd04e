"""Checks of plain numbers that users pass."""

import numbers
from typing import Any

import numpy as np

_INTEGERS = (int, np.integer)


def checked_int(name: str, value: object, least: int) -> int:
    """Returns an argument that must be an integer of at least `least`."""
    if not isinstance(value, _INTEGERS) or value < least:
        raise ValueError(f"{name} is {value!r}; it must be an integer of at least {least}")
    return int(value)


def checked_fraction(name: str, value: Any) -> float:
    """Returns an argument that must lie between 0 and 1."""
    if not (type(value) is float or isinstance(value, numbers.Real)) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} is {value!r}; it must be a number from 0 to 1")
    return float(value)
