"""Attributes that are computed when they are first read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class once(Generic[T]):
    """`functools.cached_property`, without the lock that all instances share in Python 3.11.

    A thread that held that lock while it waited for a kernel could block the one compiling it. Two
    threads may both compute the value, so computing it must do no harm.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)  # As `help` and `inspect` expect.
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
