"""Freezes a Python function together with all that it reads from outside itself.

The compiler sees only the frozen `Body`, never the function or its module. So bodies that are equal
compile alike, and no cache that is keyed by one can be stale. Source text is not needed.
"""

from __future__ import annotations

import builtins
import dis
import marshal
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, TypeAlias

import numpy as np

from gpu_encodings.core.errors import InvalidValueError

# Each version of Python numbers its instructions differently.
BYTECODE = sys.implementation.cache_tag
# These are compiled into the code, and compared at every call.
_MAX_ARRAY_VALUES = 65536
_MAX_TUPLE_VALUES = 256

# A global or enclosed variable's name, then attributes, as in ("settings", "rate").
Path: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Data:
    """A number, None, or nested tuples of them. As bytes, 1, 1.0 and True differ, as do ±0.0."""

    marshalled: bytes

    @property
    def value(self) -> Any:
        return marshal.loads(self.marshalled)


@dataclass(frozen=True)
class Table:
    """A NumPy array."""

    dtype: str
    shape: tuple[int, ...]
    contents: bytes

    @property
    def value(self) -> Any:
        return np.frombuffer(self.contents, self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Builtin:
    name: str  # With its module's, as in "math.sqrt".


@dataclass(frozen=True)
class Unusable:
    """An error only if compiled code needs it. The message of a `raise`, for one, is not."""

    reason: str  # Follows its name in a sentence.


@dataclass(frozen=True)
class Body:
    code: CodeType
    filename: str  # Code objects leave it out of their equality.
    captured: tuple[tuple[Path, Frozen], ...]
    defaults: tuple[tuple[str, Frozen], ...]

    def walk(self) -> Iterator[Body]:
        """This body, and those of the functions that it calls."""
        yield self
        for _, value in self.captured:
            if isinstance(value, Body):
                yield from value.walk()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (BYTECODE, marshal.dumps(self.code), self.captured, self.defaults)


Frozen: TypeAlias = Data | Table | Builtin | Unusable | Body


class Wrapper:
    """Stands for a Python function, which is what other functions call."""

    __wrapped__: Any


def _unpickle(bytecode: str, marshalled: bytes, captured: Any, defaults: Any) -> Body:
    if bytecode != BYTECODE:
        raise InvalidValueError(
            f"a udf from {bytecode} cannot run in {BYTECODE}: use one Python version throughout"
        )
    code = marshal.loads(marshalled)
    return Body(code, code.co_filename, captured, defaults)


def capture(function: FunctionType, callers: tuple[FunctionType, ...] = ()) -> Body:
    code, callers = function.__code__, (*callers, function)
    captured = tuple([(path, _look_up(function, path, callers)) for path in _paths(code)])
    names = reversed(code.co_varnames[: code.co_argcount])
    given = (
        *zip(names, reversed(function.__defaults__ or ()), strict=False),
        *(function.__kwdefaults__ or {}).items(),
    )
    defaults = tuple([(name, freeze(value, callers)) for name, value in given])
    return Body(code, code.co_filename, captured, defaults)


@lru_cache(maxsize=1024)
def _paths(code: CodeType) -> tuple[Path, ...]:
    paths: list[Path] = []
    is_open = False
    for instruction in dis.get_instructions(code):
        name, argument = instruction.opname, instruction.argval
        is_open = is_open and not instruction.is_jump_target
        if name == "LOAD_GLOBAL" or (name == "LOAD_DEREF" and argument in code.co_freevars):
            paths.append((argument,))
            is_open = True
        elif is_open and name in ("LOAD_ATTR", "LOAD_METHOD"):
            paths[-1] += (argument,)
        elif name != "EXTENDED_ARG":
            is_open = False
    return tuple(dict.fromkeys(paths))


def _look_up(function: FunctionType, path: Path, callers: tuple[FunctionType, ...]) -> Frozen:
    name, enclosed = path[0], function.__code__.co_freevars
    try:
        if function.__closure__ and name in enclosed:
            value = function.__closure__[enclosed.index(name)].cell_contents
        elif name in function.__globals__:
            value = function.__globals__[name]
        else:
            value = getattr(builtins, name)
        for attribute in path[1:]:
            value = getattr(value, attribute)
    except (AttributeError, ValueError):  # An empty cell raises ValueError.
        return Unusable("is not defined")
    return freeze(value, callers)


def freeze(value: object, callers: tuple[FunctionType, ...] = ()) -> Frozen:
    if isinstance(value, Wrapper):
        value = value.__wrapped__
    if isinstance(value, FunctionType):
        if value in callers:
            return Unusable("is recursive: write it as a loop")
        return capture(value, callers)
    if isinstance(value, BuiltinFunctionType | type | np.ufunc):
        return _builtin(value)
    try:
        if type(value) is np.ndarray and value.ndim:
            return _table(value)
        # Later versions of the format depend on which objects are shared.
        return Data(marshal.dumps(_plain(value), 2))
    except _NotData as error:
        return Unusable(str(error))


@lru_cache(maxsize=1024)
def _builtin(value: Any) -> Builtin | Unusable:
    name = value.__name__
    for module in (math, builtins, np):
        if vars(module).get(name) is value:
            return Builtin(f"{module.__name__}.{name}")
    return Unusable("is not supported")


class _NotData(Exception):
    pass


def _plain(value: object) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        if not -(2**63) <= int(value) < 2**63:
            raise _NotData("has an integer that does not fit int64")
        return int(value)
    if isinstance(value, tuple | list | set | frozenset):
        if len(value) > _MAX_TUPLE_VALUES:
            raise _NotData(f"has more than {_MAX_TUPLE_VALUES} items: make it a NumPy array")
        return tuple(map(_plain, value))
    raise _NotData(
        f"has type {type(value).__name__}: use numbers, tuples or NumPy arrays of them, and "
        "functions written with def"
    )


def _table(array: Any) -> Table:
    dtype = {"b": "?", "i": "i8", "u": "i8", "f": "f8"}.get(array.dtype.kind)
    if dtype is None:
        raise _NotData(f"is an array of {array.dtype}, not of numbers")
    if not 0 < array.size <= _MAX_ARRAY_VALUES:
        raise _NotData(f"has {array.size:,} values: an array may have 1 to {_MAX_ARRAY_VALUES:,}")
    if array.dtype.kind == "u":
        _plain(array.max())
    return Table(dtype, array.shape, array.astype(dtype, copy=False).tobytes())
