"""Pure functions that have no kernel, and run on the host once for each distinct value.

`Expr("host_call", arguments, function)` calls one. `logical/rewrites/host_calls.py` gives each call
a step of its own, and `execution/host_calls.py` runs that.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError

Values: TypeAlias = pa.Array | pa.ChunkedArray
_LARGE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


@dataclass(frozen=True)
class HostFunction:
    """Equal functions share their results and plans, and Dask pickles them."""

    name: str  # As an expression prints it.
    engine: str  # As `explain` names it.
    # Takes a column for each argument, nulls included, and gives a value for each of their rows.
    compute: Callable[[Sequence[Values]], Values]
    type: pa.DataType | None = None  # That of its values. Without one, it is tried on no rows.

    def result_type(self, arguments: Sequence[pa.DataType]) -> pa.DataType:
        return self.type or self.compute([pa.array([], each) for each in arguments]).type


@dataclass(frozen=True)
class _ArrowKernel:
    function: str
    options: tuple[tuple[str, Hashable], ...]

    def __call__(self, arguments: Sequence[Values]) -> Values:
        try:
            return getattr(pc, self.function)(*map(_with_offsets, arguments), **dict(self.options))
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise InvalidTypeError(str(error)) from error
        except pa.ArrowInvalid as error:
            raise InvalidValueError(str(error)) from error


def _with_offsets(values: Values) -> Values:
    """Most of pyarrow's kernels take no views."""
    return values.cast(_LARGE[values.type]) if values.type in _LARGE else values


def arrow_function(name: str, function: str, **options: Hashable) -> HostFunction:
    """`pyarrow.compute`'s `function`, which expressions print as `name`."""
    return HostFunction(name, "pyarrow", _ArrowKernel(function, tuple(options.items())))
