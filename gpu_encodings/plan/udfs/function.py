"""A frozen body with its types: what plans hold, and what is compiled."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_encodings.core.dtypes import F64, I64, DType
from gpu_encodings.core.errors import Error
from gpu_encodings.core.process.once import once
from gpu_encodings.plan.udfs.capture import BYTECODE, Body
from gpu_encodings.plan.udfs.failures import Failure, Line

SCALAR_TYPES = tuple(
    map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"))
)


class Signature(NamedTuple):
    names: tuple[str, ...]
    parameters: tuple[np.dtype[Any], ...]
    result: np.dtype[Any]


def passed_as(dtype: np.dtype[Any]) -> DType:
    """Compiled functions take and give only these two types, whatever their annotations."""
    return F64 if dtype.kind == "f" else I64


@dataclass(frozen=True, eq=False)
class Function:
    """Compiles to `extern "C" u32 symbol(Result* result, Parameters...)`.

    That returns 0, or a status from 1 to `statuses` that says which line failed, and how.
    """

    name: str
    body: Body
    signature: Signature

    @once
    def symbol(self) -> str:
        """A digest of all that the compiled code depends on, but for the compiler."""
        types = [dtype.str for dtype in (*self.signature.parameters, self.signature.result)]
        inputs = self._meaning(self.body), types, BYTECODE, _own_digest()
        return f"ge_function_{hashlib.sha256(repr(inputs).encode()).hexdigest()[:40]}"

    @once
    def bodies(self) -> list[Body]:
        return list(dict.fromkeys(self.body.walk()))

    @once
    def lines(self) -> list[Line]:
        return [Line(body, number) for body in self.bodies for number in _line_numbers(body)]

    @property
    def statuses(self) -> int:
        return len(self.lines) * len(Failure)

    def status(self, line: Line, kind: Failure) -> int:
        return 1 + self.lines.index(line) * len(Failure) + kind

    def error(self, status: int) -> Error:
        index, kind = divmod(status - 1, len(Failure))
        return self.lines[index].failure(self.name, Failure(kind))

    def _meaning(self, value: object) -> object:
        """Leaves out where a function is, so that moving it compiles nothing."""
        if not isinstance(value, Body):
            return value
        code = value.code
        return (
            self.bodies.index(value),
            (code.co_code, code.co_linetable, code.co_exceptiontable, code.co_flags),
            (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
            (code.co_names, code.co_varnames, code.co_freevars),
            [_constant(each) for each in code.co_consts],
            [(name, self._meaning(each)) for name, each in value.captured],
            [(name, each) for name, each in value.defaults if not isinstance(each, Body)],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return function, (self.name, self.body, self.signature)


@lru_cache(maxsize=1024)
def function(name: str, body: Body, signature: Signature) -> Function:
    """Equal functions are one object, and so share their plans."""
    return Function(name, body, signature)


def _line_numbers(body: Body) -> list[int]:
    return sorted({body.code.co_firstlineno, *(n for _, _, n in body.code.co_lines() if n)})


def _constant(value: object) -> object:
    """`repr` hides the sign of a NaN, and shows the address of a nested function's code."""
    if isinstance(value, tuple | frozenset):
        return list(map(_constant, value))
    if isinstance(value, float):
        return np.float64(value).tobytes()
    return value if isinstance(value, int | str) else type(value).__name__


@cache
def _own_digest() -> bytes:
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"\0".join(module.read_bytes() for module in modules)).digest()
