"""Declaring a setting once, for validation, the command line and the manual alike."""

import dataclasses
import math
import numbers
import types
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import numpy as np


class Range(NamedTuple):
    """The numbers that a setting allows, as a test and in words."""

    holds: Callable[[float], bool]
    words: str


POSITIVE = Range(lambda x: x > 0, "above 0")
NOT_NEGATIVE = Range(lambda x: x >= 0, "of at least 0")
FRACTION = Range(lambda x: 0 <= x <= 1, "from 0 to 1")
RATE = Range(lambda x: 0 < x <= 1, "above 0 and at most 1")


def setting(default: object, help: str, allowed: Range | None = None) -> Any:
    """Declares a dataclass field with its help text and range."""
    return dataclasses.field(default=default, metadata={"help": help, "allowed": allowed})


def inherited(base: Any, name: str, default: object) -> Any:
    """Redeclares a field of `base` with another default."""
    return dataclasses.field(default=default, metadata=base.__dataclass_fields__[name].metadata)


def checked(field: dataclasses.Field, value: object) -> Any:
    """Returns `value` as the field's plain type, or raises an error that says what is allowed."""
    allowed = field.metadata["allowed"]
    for kind in _alternatives(field.type):
        try:
            return _convert(value, kind, allowed)
        except ValueError:
            continue
    raise ValueError(f"{field.name} is {value!r}; it must be {expected(field)}")


def expected(field: dataclasses.Field) -> str:
    """Says in words what a field takes."""
    allowed = field.metadata["allowed"]
    bounds = f" {allowed.words}" if allowed else ""
    words: dict[object, str] = {
        bool: "true or false",
        int: f"an integer{bounds}",
        float: f"a number{bounds}",
    }
    words |= {str: "text", type(None): "None", object: "an object", Callable: "a function"}
    return ", or ".join(
        " or ".join(map(repr, get_args(kind)))
        if get_origin(kind) is Literal
        else words.get(kind, "a pair of them")
        for kind in _alternatives(field.type)
    )


def _alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def _convert(value: Any, kind: Any, allowed: Range | None) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if get_origin(kind) is Literal:
        if isinstance(value, str) and value in get_args(kind):
            return value
    elif get_origin(kind) is tuple:
        if isinstance(value, list | tuple) and len(value) == len(get_args(kind)):
            return tuple(_convert(part, float, allowed) for part in value)
    elif kind in (int, float):
        real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        fits = real and math.isfinite(value) and kind(value) == value
        if fits and (allowed is None or allowed.holds(value)):
            return kind(value)
    elif isinstance(value, kind):
        return value
    raise ValueError(value)
