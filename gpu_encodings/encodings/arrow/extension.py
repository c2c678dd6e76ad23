"""The Arrow extension type of bit-packed columns. Importing this module registers it.

Its storage is `struct<"int64 width=10 ref=1000 step=1": fixed_size_list<bool, 10>>`. Arrow slices,
takes and joins an extension array through its storage, and other engines see nothing else. So:

- each row has its own bits, and means the same wherever it is moved;
- the top bit comes first, so that the storage sorts as the values do;
- the field's name repeats the metadata, so that unlike columns have unlike storage;
- nothing in it is an integer, which an engine would take for the value.
"""

from __future__ import annotations

import contextlib
import re
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from gpu_encodings.core import vectors
from gpu_encodings.core.dtypes import NDArray
from gpu_encodings.core.errors import InvalidValueError
from gpu_encodings.core.logical_types import PACKED, has_kernels, is_packed, logical
from gpu_encodings.encodings import row_bits
from gpu_encodings.encodings.arrow.decoded import DecodedColumn
from gpu_encodings.encodings.given import PackedValues
from gpu_encodings.encodings.row_bits import Bits, Layout

_DESCRIPTION = re.compile(r"(.+) width=(\d{1,3}) ref=(-?\d{1,39}) step=(\d{1,39})")
_DECIMAL = re.compile(r"decimal(32|64|128)\((\d{1,2}), (-?\d{1,9})\)")
_ZONED = re.compile(r"timestamp\[(\w+), tz=(.+)\]")


class PackedType(pa.ExtensionType):  # type: ignore[misc]
    """Integers, decimals or times of `value_type`, in `layout.width` bits a row."""

    def __init__(
        self, value_type: pa.DataType, layout: Layout, storage: pa.DataType | None = None
    ) -> None:
        """`storage` is as another library spells it, with its own name for a list's items."""
        self.value_type, self.layout = value_type, layout
        self._description = "{} width={} ref={} step={}".format(value_type, *layout)
        own = pa.struct([(self._description, pa.list_(pa.bool_(), layout.width))])
        super().__init__(own if storage is None else storage, PACKED)

    def __arrow_ext_serialize__(self) -> bytes:
        return self._description.encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, metadata: bytes) -> PackedType:
        return _restore(storage, metadata)

    def __arrow_ext_class__(self) -> type:
        return PackedArray

    def __arrow_ext_scalar_class__(self) -> type:
        return PackedScalar

    def to_pandas_dtype(self) -> Any:
        return _pandas_dtype()(self.value_type)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.storage_type, self.__arrow_ext_serialize__())

    def __eq__(self, other: object) -> bool:
        # The storage names every parameter. Classes are not compared: a reload makes a new one.
        return (
            isinstance(other, pa.DataType)
            and is_packed(other)
            and self.storage_type == other.storage_type
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._description)

    def __str__(self) -> str:
        return f"extension<{PACKED}<{self._description}>>"

    __repr__ = __str__


class PackedArray(pa.ExtensionArray):  # type: ignore[misc]
    def to_pylist(self, **options: Any) -> Any:
        return decoded(self).to_pylist(**options)

    def to_numpy(self, zero_copy_only: bool = False, writable: bool = False) -> Any:
        if zero_copy_only:
            raise InvalidValueError("packed bits must be copied: pass zero_copy_only=False")
        return decoded(self).to_numpy(zero_copy_only=False, writable=writable)


class PackedScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **options: Any) -> Any:
        row = self.value[0].as_py() if self.is_valid else None
        if row is None or None in row:
            return None
        kind = self.type
        value = kind.layout.value(sum(bit << place for place, bit in enumerate(reversed(row))))
        dtype = logical(kind.value_type).dtype
        row_bits.check(value, dtype, "the scalar")
        data = pa.py_buffer(value.to_bytes(dtype.size, "little", signed=dtype.low < 0))
        return pa.Array.from_buffers(kind.value_type, 1, [None, data])[0].as_py(**options)


@cache
def _pandas_dtype() -> type:
    import pandas as pd

    class Unpacking(pd.ArrowDtype):  # type: ignore[misc]
        """Gives a column that Arrow backs, since NumPy's integers would become floats at a null."""

        def __from_arrow__(self, data: pa.Array | pa.ChunkedArray) -> Any:
            chunks = data.chunks if isinstance(data, pa.ChunkedArray) else [data]
            values = pa.chunked_array(map(decoded, chunks), self.pyarrow_dtype)
            return pd.arrays.ArrowExtensionArray(values)

    return Unpacking


def wrap(kind: PackedType, data: NDArray, validity: NDArray | None, rows: int) -> pa.Array:
    """An array over bitmaps of the rows' bits and of their validity."""
    storage, width = kind.storage_type, kind.layout.width
    bits = vectors.bits_as_arrow(data, rows * width)
    lists = pa.Array.from_buffers(storage.field(0).type, rows, [None], children=[bits])
    buffers = [None if validity is None else pa.py_buffer(validity)]
    structs = pa.Array.from_buffers(storage, rows, buffers, children=[lists])
    return pa.ExtensionArray.from_storage(kind, structs)


def unwrap(array: pa.ExtensionArray, label: str = "the array") -> PackedValues:
    """The bits of an array that has rows, uncopied. A row is null if any part of it is."""
    structs = array.storage
    layout = array.type.layout
    rows = len(array)
    lists = structs.field(0)
    # Unlike `field`, `values` leaves out its parent's offset.
    items = lists.values.slice(lists.offset * layout.width, rows * layout.width)

    def bits(buffer: pa.Buffer) -> Bits:
        start = items.offset // 8
        end = -(-(items.offset + len(items)) // 8)
        data = np.frombuffer(buffer, np.uint8)[start:end]
        return Bits(data, items.offset % 8, rows, layout.width)

    validity, data = items.buffers()
    masks = [vectors.to_mask(each.is_valid()) for each in (structs, lists) if each.null_count]
    masks += [row_bits.all_set(bits(validity))] if items.null_count else []
    valid = np.logical_and.reduce(masks) if masks else None
    return PackedValues(bits(data), layout, valid, logical(array.type.value_type).dtype, label)


def decoded(array: pa.ExtensionArray) -> pa.Array:
    kind = array.type.value_type
    if len(array) == 0:
        return pa.array([], kind)
    packed = unwrap(array)
    return DecodedColumn(logical(kind), packed.dense, packed.valid, None).to_arrow()


def _restore(storage: pa.DataType, metadata: bytes) -> PackedType:
    try:
        kind = PackedType(*_parse(metadata.decode()), storage)
        _check_storage(kind)
    except ValueError as error:
        raise InvalidValueError(
            f"a {PACKED} column with the metadata {metadata[:200]!r} is damaged: {error}"
        ) from error
    return kind


def _parse(description: str) -> tuple[pa.DataType, Layout]:
    match = _DESCRIPTION.fullmatch(description)
    if not match:
        raise ValueError("it should read like 'int64 width=10 ref=1000 step=1'")
    kind = _named_type(match[1])
    layout = Layout(*map(int, match.groups()[1:]))
    if not has_kernels(kind) or (dtype := logical(kind).dtype).kind != "int":
        raise ValueError(f"{kind} is not stored as integers")
    if not (
        1 <= layout.width <= kind.bit_width
        and dtype.low <= layout.reference <= dtype.high
        and 1 <= layout.step < 2**kind.bit_width
    ):
        raise ValueError(f"its width, reference or step is out of range for {kind}")
    return kind, layout


def _named_type(name: str) -> pa.DataType:
    if match := _DECIMAL.fullmatch(name):
        return getattr(pa, f"decimal{match[1]}")(int(match[2]), int(match[3]))
    if match := _ZONED.fullmatch(name):
        return pa.timestamp(*match.groups())
    return pa.type_for_alias(name)


def _check_storage(kind: PackedType) -> None:
    storage = kind.storage_type
    field = storage.field(0) if pa.types.is_struct(storage) and storage.num_fields == 1 else None
    if not (
        field is not None
        and field.name == kind._description
        and pa.types.is_fixed_size_list(field.type)
        and (field.type.value_type, field.type.list_size) == (pa.bool_(), kind.layout.width)
    ):
        raise ValueError(f"it does not describe the storage, which is {storage}")


# An earlier import of this module may have registered its own class.
with contextlib.suppress(pa.ArrowKeyError):
    pa.unregister_extension_type(PACKED)
pa.register_extension_type(PackedType(pa.int64(), Layout(1, 0, 1)))
