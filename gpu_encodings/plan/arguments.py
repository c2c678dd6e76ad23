"""Checks the plain arguments of verbs and expressions, so that a wrong one raises at the call."""

from __future__ import annotations

import numbers
from collections.abc import Collection

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def integer(name: str, value: object) -> int:
    if not is_integer(value):
        raise InvalidTypeError(f"{name} must be an integer, not {value!r}")
    return int(value)  # type: ignore[call-overload]


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidTypeError(f"{name} must be True or False, not {value!r}")
    return value


def one_of(name: str, value: object, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise InvalidValueError(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value
