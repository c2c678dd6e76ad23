"""Pairs the laws with columns in one encoding."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pyarrow as pa

from gpu_encodings.api.arrays import Array
from gpu_encodings.backends import devices
from gpu_encodings.core.columns import Column
from gpu_encodings.core.dtypes import TILE_ROWS, DType
from gpu_encodings.core.errors import InvalidTypeError, InvalidValueError
from gpu_encodings.core.logical_types import has_kernels, logical
from gpu_encodings.encodings import Encoding
from gpu_encodings.execution.loading.column_loader import ColumnLoader
from gpu_encodings.testing import laws, oracle, pools
from gpu_encodings.testing.oracle import Rows

# Two partitions, the second of which ends within a tile.
_ROWS, _PARTITION_ROWS = 2700, 2 * TILE_ROWS
# The second NaN has a sign, and a payload that even a float16 keeps.
_NOT_FINITE = (math.inf, -math.inf, math.nan, *struct.unpack(">d", b"\xff\xfd" + bytes(6)))
_LAWS = (*laws.ARRAY_LAWS, *laws.TABLE_LAWS)
# The laws that say only that the rows are kept.
_KEEPING = (laws.round_trips, laws.saving_keeps_the_encoding_and_the_rows)


@dataclass(frozen=True, repr=False)
class Case:
    """One law over one column. It prints as a name for its test."""

    _encoding: type[Encoding]
    _name: str
    _kind: pa.DataType
    _rows: Rows
    _law: Callable[[laws.Sample], None]

    def __repr__(self) -> str:
        return f"{self._name}-{self._law.__name__}"

    def run(self, device: str | None = None) -> None:
        """Raises `AssertionError`, or the library's own error, if the law is broken."""
        backend = devices.resolve(device)
        kind = self._kind
        rows = list(self._rows)
        loader = ColumnLoader(f"the column {self._name}", kind, self._encoding, backend)
        partitions = [
            loader.from_arrow(
                pa.chunked_array([oracle.arrow(rows[start:][:_PARTITION_ROWS], kind)])
            )
            for start in range(0, max(len(rows), 1), _PARTITION_ROWS)
        ]
        array = Array(Column(logical(kind), partitions, 0, len(rows)), backend)
        self._law(laws.Sample(array, rows, kind, [row for row in rows if row is not None]))


def cases(encoding: type[Encoding], *columns: pa.Array | pa.ChunkedArray) -> list[Case]:
    """Every law over each column given, or else over made-up ones of each type that it accepts."""
    if not (isinstance(encoding, type) and issubclass(encoding, Encoding)):
        raise InvalidTypeError(f"cases takes a subclass of ge.Encoding, not {encoding!r}")
    found = list(_given(encoding, columns) if columns else _made_up(encoding))
    if not found:
        raise InvalidValueError(f"{encoding.__name__} accepts no type, so nothing would be tested")
    return found


def _given(
    encoding: type[Encoding], columns: Sequence[pa.Array | pa.ChunkedArray]
) -> Iterator[Case]:
    for number, column in enumerate(columns):
        if not (isinstance(column, pa.Array | pa.ChunkedArray) and has_kernels(column.type)):
            raise InvalidTypeError("cases takes pyarrow arrays, of types that can be encoded")
        if column.null_count == len(column):
            raise InvalidValueError("a column must have a value, for the laws to compare rows with")
        rows = oracle.rows_of(column)
        for law in _LAWS:
            yield Case(encoding, f"column{number}", column.type, rows, law)


def _made_up(encoding: type[Encoding]) -> Iterator[Case]:
    """Each physical type meets every law. Other logical types would compile the same readers."""
    met: set[DType] = set()
    for name, (kind, pool) in pools.TYPES.items():
        dtype = logical(kind).dtype
        if not encoding.accepts(dtype):
            continue
        # Every other physical type has nulls.
        rows = pools.draw_rows(pool, _ROWS, null_share=0.15 if len(met) % 2 else 0)
        for law in _KEEPING if dtype in met else _LAWS:
            yield Case(encoding, name, kind, rows, law)
        if dtype not in met:
            shapes: dict[str, Rows] = {"empty": [], "all-null": [None] * 3, "one-row": pool[:1]}
            if dtype.kind == "float":
                shapes["not-finite"] = _NOT_FINITE
            for (shape, few), law in product(shapes.items(), _KEEPING):
                yield Case(encoding, f"{name}-{shape}", kind, few, law)
        met.add(dtype)
