"""`Array`: one compressed column, with operations that run at once."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa

from gpu_encodings.api import describe
from gpu_encodings.backends import devices
from gpu_encodings.backends.devices import CPU, Backend
from gpu_encodings.core.columns import AnyColumn, CarriedColumn, Column
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from gpu_encodings.core.logical_types import BOOLEAN
from gpu_encodings.core.process.once import once
from gpu_encodings.encodings import Encoding, Plain
from gpu_encodings.encodings.arrow import stretches
from gpu_encodings.execution import canonical, stage_runner
from gpu_encodings.execution.batches import Batch
from gpu_encodings.execution.loading.column_loader import ColumnLoader, Forced
from gpu_encodings.execution.loading.table_loader import encode_again, load
from gpu_encodings.execution.passes.rows import within_limit
from gpu_encodings.io import in_memory
from gpu_encodings.io.exchange import device_export, encoded_arrow, host, structs, tensors
from gpu_encodings.io.exchange.device_import import Resident
from gpu_encodings.io.vortex import arrays as vortex
from gpu_encodings.plan import arguments
from gpu_encodings.plan.expressions import Expr, Operators, col, lit
from gpu_encodings.plan.logical.rewrites.float_sums import rescaled_total
from gpu_encodings.plan.lowering.variances import ImpreciseError
from gpu_encodings.plan.physical.operators import Compute, Group, Keep, Stage, stage

_RUN_AGGREGATES = ("sum", "min", "max", "mean", "count")
_FILTER = stage([Keep(col("b")), Compute(("a",), (col("a"),))])


class Array(Operators):
    """A compressed column on one device. Make one with `array`. It never changes."""

    def __init__(self, column: AnyColumn, backend: Backend) -> None:
        self._column, self._backend = column, backend

    def __len__(self) -> int:
        return self._column.length

    @property
    def type(self) -> pa.DataType:
        """The logical Arrow type, whatever the encoding."""
        return self._column.type

    @property
    def nbytes(self) -> int:
        """The encoded size. A slice counts the whole of each partition that it shares."""
        return self._column.nbytes

    @property
    def device(self) -> str:
        return self._backend.name

    @once
    def null_count(self) -> int:
        if isinstance(self._column, CarriedColumn):
            return int(self._column.data.null_count)
        return len(self) - self.count().as_py() if self._column.signature.nullable else 0

    def tree(self) -> str:
        """The encodings, nested, with their parameters and sizes."""
        return describe.tree(self._column)

    def to_device(self, device: str | None) -> Array:
        """Moves the encoded buffers."""
        return self._to(devices.resolve(device))

    def canonicalize(self, device: str | None = None) -> Array:
        """Moves the encoded buffers if a device is given, then decodes to Arrow's layout there.

        Other libraries can share the result's memory, through DLPack and the like.
        """
        moved = self if device is None else self.to_device(device)
        is_copy = moved._backend is not self._backend
        return Array(canonical.shareable(moved._column, moved._backend, is_copy), moved._backend)

    def to_arrow(self, encoded: bool = False) -> pa.ChunkedArray:
        """Values of the logical type, or if `encoded`, dictionary, run-end or extension arrays."""
        export = encoded_arrow.to_arrow if encoded else canonical.to_arrow
        return export(self._column, self._backend)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return host.to_numpy(self._column, self._backend, dtype, copy)

    def __arrow_array__(self, type: pa.DataType | None = None) -> pa.Array:
        """Without this, `pyarrow.array` would ask for device memory, which it cannot read."""
        return host.whole(host.cast(self.to_arrow(), type))

    def __arrow_c_schema__(self) -> object:
        return self.type.__arrow_c_schema__()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self.__arrow_array__(host.requested_type(requested_schema)).__arrow_c_array__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        wanted = host.requested_type(requested_schema)
        return host.cast(self.to_arrow(), wanted).__arrow_c_stream__()

    def __arrow_c_device_array__(
        self, requested_schema: object = None, **kwargs: object
    ) -> tuple[object, object]:
        """Decodes on the array's device, unless it is canonical already."""
        device_export.check_options(kwargs)
        wanted = host.requested_type(requested_schema)
        if self._backend is CPU:
            return device_export.from_host(self.__arrow_array__(wanted))
        return device_export.array(self._column, self._backend, wanted)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """For integers and floats without nulls, from `canonicalize`."""
        return tensors.dlpack(self._column, self._backend, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return structs.device_of(self._backend)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return tensors.cuda_array_interface(self._column, self._backend)

    def slice(self, offset: int = 0, length: int | None = None) -> Array:
        """Copies nothing. As in Arrow, it stops at the end of the array."""
        rows = slice_range(len(self), offset, length)
        return Array(canonical.sliced(self._column, *rows), self._backend)

    @overload
    def __getitem__(self, key: int) -> pa.Scalar: ...
    @overload
    def __getitem__(self, key: Any) -> Any: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            try:
                rows = range(len(self))[key]
            except (TypeError, ValueError) as error:
                raise InvalidValueError(f"cannot slice by {key}: {error}") from error
            if rows.step == 1:
                return self.slice(rows.start, len(rows))
            return self.take(np.arange(rows.start, rows.stop, rows.step))
        row = _integer(key, "an index")
        if not -len(self) <= row < len(self):
            raise OutOfRangeError(f"index {row} is out of range for {len(self):,} rows")
        return self.slice(row % len(self), 1).to_arrow()[0]

    def __iter__(self) -> Iterator[pa.Scalar]:
        step = 1 << 16
        for start in range(0, len(self), step):
            yield from self.slice(start, step).to_arrow()

    def __contains__(self, value: object) -> bool:
        found = self.is_null() if value is None else self == value
        return bool(found.max().as_py())

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles hold values: device addresses would mean nothing to them."""
        return array, (self.to_arrow(), None, self.device)

    def take(self, indices: Any) -> Array:
        """A null index gives null. A negative one is an error."""
        take = partial(stage_runner.take, indices=index_column(indices, self._backend))
        taken = within_limit(take, self._batch)
        return Array(taken.columns[0], self._backend)

    def filter(self, mask: Any) -> Array:
        """Keeps the rows where `mask` is true, in order."""
        mask = _operand(mask, self._backend, "the mask", pa.bool_())
        if mask.type != BOOLEAN.arrow:
            raise InvalidTypeError(f"a mask must be boolean, not {mask.type}")
        return _run(_FILTER, self, mask)[0]

    def sum(self) -> pa.Scalar:
        return self._aggregate("sum")

    def min(self) -> pa.Scalar:
        return self._aggregate("min")

    def max(self) -> pa.Scalar:
        return self._aggregate("max")

    def mean(self) -> pa.Scalar:
        return self._aggregate("mean")

    def count(self) -> pa.Scalar:
        """The number of rows that are not null."""
        return self._aggregate("count")

    def __repr__(self) -> str:
        facts = f"{self.type}, {len(self):,} rows, {describe.size(self.nbytes)} on {self.device}"
        return f"<gpu_encodings.Array: {facts}>\n{describe.first_rows(self._column, self._backend)}"

    def _to(self, backend: Backend) -> Array:
        return Array(devices.move(self._column, self._backend, backend), devices.whole(backend))

    @once
    def _batch(self) -> Batch:
        return Batch(self._backend, ("a",), [self._column], len(self))

    def _aggregate(self, name: str, is_rescaled: bool = False) -> pa.Scalar:
        batch, steps = _computable(self)._batch, _aggregate_stage(name, is_rescaled)
        try:
            return within_limit(partial(stage_runner.scalar, steps), batch)
        except ImpreciseError:
            return self._aggregate(name, is_rescaled=True)

    def _apply(self, name: str, *operands: object) -> Self:
        result = elementwise(partial(Expr, name), operands)
        return type(self)(result._column, result._backend)


def array(values: Any, encoding: type[Encoding] | None = None, device: str | None = None) -> Array:
    """Compresses a column onto a device. `encoding` forces one; None chooses for you."""
    backend = None if device is None else devices.resolve(device)
    return make_array(values, encoding, backend, "the array")


def make_array(values: Any, encoding: Forced, backend: Backend | None, label: str) -> Array:
    """As `array`, with a back end for a device. `label` is how errors name the column."""
    if vortex.is_vortex(values):
        backend = backend or devices.resolve(None)
        values = Array(vortex.column(values, label, backend), devices.whole(backend))
    if not isinstance(values, Array | Resident):
        values = in_memory.column(values, label)
    # A column that is on a device already is encoded again only if another encoding is asked for.
    is_kept = encoding is None
    if isinstance(values, Resident):
        column, source = values
        if Plain in column.encodings:  # The producer's own memory, which only Plain keeps.
            is_kept = encoding is Plain
        elif encoding is Plain:
            column, is_kept = canonical.decode(column, source), True
        else:
            is_kept = is_kept or encoding in column.encodings
        values = Array(column, source)
    elif isinstance(values, Array) and encoding is Plain and values._backend is not CPU:
        is_kept = isinstance(values._column, Column) and canonical.is_canonical(values._column)
    if isinstance(values, Array):
        backend = backend or values._backend
        if is_kept:
            return values._to(backend)
        given, source = values._column, values._backend
        if isinstance(given, Column):
            loader = ColumnLoader(label, values.type, encoding, source)
            return Array(encode_again(loader, given, source), source)._to(backend)
        values = values.to_arrow()
    backend = backend or devices.resolve(None)
    loader = ColumnLoader(label, values.type, encoding, backend)
    (loaded,), _ = load([loader], stretches.of_chunks(values), len(values))
    return Array(loaded, devices.whole(backend))


def reduce_by_key(keys: Any, values: Any, op: str = "sum") -> tuple[Array, Array]:
    """A key and an aggregate for each run of equal adjacent keys. Nulls are equal keys.

    `op` is "sum", "min", "max", "mean" or "count".
    """
    arguments.one_of("op", op, _RUN_AGGREGATES)
    given = [each._backend for each in (keys, values) if isinstance(each, Array)]
    backend = given[0] if given else devices.resolve(None)
    operands = _operand(keys, backend, "the keys"), _operand(values, backend, "the values")
    try:
        run_keys, aggregates = _run(_runs_stage(op, False), *map(_computable, operands))
    except ImpreciseError:
        run_keys, aggregates = _run(_runs_stage(op, True), *operands)
    return run_keys, aggregates


def elementwise(build: Callable[[tuple[Expr, ...]], Expr], operands: Sequence[object]) -> Array:
    """Computes an expression of columns and plain values, on the device of the first array."""
    given = [each._backend for each in operands if isinstance(each, Array)]
    backend = given[0] if given else devices.resolve(None)
    arrays: list[Array] = []
    args = []
    for operand in operands:
        if isinstance(operand, Expr) and operand._op != "literal":
            raise InvalidTypeError("an Array cannot be combined with an expression on a table")
        if is_column(operand):
            args.append(col(_name(len(arrays))))
            arrays.append(_computable(_operand(operand, backend, "the operand")))
        else:
            args.append(lit(operand))
    return _run(stage([Compute(("a",), (build(tuple(args)),))]), *arrays)[0]


def _name(index: int) -> str:
    """Names operands a to z, then aa to zz, and so on."""
    return chr(ord("a") + index % 26) * (1 + index // 26)


def _total(name: str, value: Expr, is_rescaled: bool) -> Expr:
    """It is rescaled in the second attempt, after a sum of floats has overflowed."""
    return rescaled_total(name, value) if is_rescaled else Expr(name, (value,))


@cache
def _aggregate_stage(name: str, is_rescaled: bool) -> Stage:
    return stage([Group(("a",), (), (_total(name, col("a"), is_rescaled),))])


@cache
def _runs_stage(name: str, is_rescaled: bool) -> Stage:
    total = _total(name, col("b"), is_rescaled)
    return stage([Group(("a", "b"), (col("a"),), (total,), by_runs=True)])


def _run(steps: Stage, *arrays: Array) -> list[Array]:
    backend, length = arrays[0]._backend, len(arrays[0])
    if any(len(each) != length for each in arrays):
        lengths = " and ".join(f"{len(each):,}" for each in arrays)
        raise InvalidValueError(f"the arrays must have the same length, not {lengths}")
    names = tuple(map(_name, range(len(arrays))))
    batch = Batch(backend, names, [each._column for each in arrays], length)
    result = within_limit(partial(stage_runner.run, steps), batch)
    return [Array(column, backend) for column in result.columns]


def _computable(values: Array) -> Array:
    if isinstance(values._column, CarriedColumn):
        untyped = pa.types.is_null(values.type)
        advice = ": give it a type, as in pa.array([None], pa.int64())" if untyped else ""
        raise InvalidTypeError(
            f"an array of type {values.type} can be sliced, filtered and taken but not computed "
            f"on{advice}"
        )
    return values


def is_column(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | bytearray | pa.Scalar | np.generic)
    return not is_scalar and hasattr(value, "__len__")


def _operand(values: Any, backend: Backend, label: str, untyped: pa.DataType = None) -> Array:
    """Another array for an operation on `backend`. `untyped` is the type of a list of nulls."""
    if isinstance(values, Array):
        if values._backend is not backend:
            raise InvalidValueError(
                f"the arrays are on {backend.name} and {values.device}: move one with to_device"
            )
        return values
    values = in_memory.column(values, label)
    if untyped and not isinstance(values, Resident) and pa.types.is_null(values.type):
        values = values.cast(untyped)
    return make_array(values, Plain, backend, label)


def index_column(indices: Any, backend: Backend) -> Column:
    column = _operand(indices, backend, "the indices", pa.int64())._column
    if not (isinstance(column, Column) and pa.types.is_integer(column.type)):
        raise InvalidTypeError(f"take needs integer indices, not {column.type}")
    return column


def _integer(value: Any, label: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{label} must be an integer, not {value!r}") from None


def slice_range(rows: int, offset: int, length: int | None) -> tuple[int, int]:
    """Checks a slice's offset and length, and returns them cut to lie within `rows`."""
    offset = _integer(offset, "an offset")
    length = rows if length is None else _integer(length, "a length")
    if offset < 0:
        raise OutOfRangeError(f"a slice's offset cannot be negative, and is {offset}")
    if length < 0:
        raise InvalidValueError(f"a slice's length cannot be negative, and is {length}")
    offset = min(offset, rows)
    return offset, min(length, rows - offset)
