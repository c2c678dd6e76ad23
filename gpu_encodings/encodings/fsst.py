"""Strings as codes for up to 255 symbols of 1 to 8 bytes, each string coded alone (FSST).

The buffer `codes` holds a symbol table, then every row's codes in order, then padding. The child
`lengths` counts each row's codes, and the buffer `starts` places each group of 32 rows in `codes`.

Kernels stay in bounds only if all of this holds:

- `codes` is bytes: a multiple of 16 of them, and no more than `MAX_BUFFER_BYTES`.
- In the table no size is above 8, symbols are zero past their sizes, and code 255 is empty.
- `lengths` is an integer for each row, and none is negative.
- `starts` is `uint32`, 32 for each tile. Entry g is `TABLE_BYTES` plus the lengths of all rows
  before row 32 g, also for the groups past the last row.
- At least 8 bytes of `codes` follow the last row's.
- `sum_bits` is 16 or 32, and that many bits hold the sum of the lengths in any group.

Answers are right only if, besides, no row uses an empty symbol or ends with an unfinished escape.
Nothing is assumed of which symbols an encoder chose.
"""

from __future__ import annotations

import math

import numpy as np

from gpu_encodings import registry
from gpu_encodings.dtypes import TEXT, DType, Vector
from gpu_encodings.encodings import fsst_codes
from gpu_encodings.encodings.base import Cascade, Encoding
from gpu_encodings.encodings.bit_packed import BitPacked
from gpu_encodings.encodings.frame_of_reference import FrameOfReference
from gpu_encodings.encodings.fsst_codes import GROUP_ROWS, MAX_BUFFER_BYTES
from gpu_encodings.encodings.fsst_table import SYMBOL_BYTES, TABLE_BYTES, SymbolTable
from gpu_encodings.encodings.fsst_training import Training, train
from gpu_encodings.encodings.values import Values
from gpu_encodings.nodes import Node
from gpu_encodings.registry import Access, Reader, compose, kernel

_LEAST_BYTES = 1 << 16  # Less would not repay the time that training takes.


def training(values: Values) -> Training:
    return train(values.sample)


class FSST(Encoding):
    """Free text: strings that seldom repeat, but whose parts do."""

    decode_cost = 1.5
    random_access = False

    @classmethod
    def accepts(cls, dtype: DType) -> bool:
        return dtype is TEXT

    @classmethod
    def estimate(cls, values: Values, cascade: Cascade) -> float:
        if values.text_bytes < _LEAST_BYTES:
            return math.inf
        rows, mean_size = values.length, values.text_bytes / values.length

        def size(ratio: float) -> float:
            codes = max(mean_size * ratio, min(mean_size, 1))
            return TABLE_BYTES + rows * (codes + math.log2(2 * codes + 1) / 8 + 4 / GROUP_ROWS)

        distinct = values.distinct_count
        as_dictionary = distinct * values.plain_bytes + rows * math.log2(max(distinct, 1)) / 8
        rival = min(as_dictionary, rows * values.plain_bytes)
        # Even nothing but whole symbols would lose, or nothing but escapes would not fit.
        if size(1 / SYMBOL_BYTES) * cls.decode_cost >= rival or size(2) > MAX_BUFFER_BYTES:
            return math.inf
        return size(values.remember(training).ratio)

    @classmethod
    def encode(cls, values: Values, cascade: Cascade) -> Node:
        codes, starts, lengths = values.coded(values.remember(training).table)
        was_narrow = cascade.like is None or cascade.like.parameters["sum_bits"] == 16
        narrow = was_narrow and lengths.bounds[1] * GROUP_ROWS < 2**16
        return Node(
            cls,
            TEXT,
            values.length,
            {"codes": codes, "starts": starts},
            {"lengths": cascade.child("lengths", lengths, [BitPacked, FrameOfReference])},
            {"sum_bits": 16 if narrow else 32},
        )


@kernel(FSST, "decode", "cpu")
def _decode(node: Node, start: int, stop: int) -> Vector:
    buffer, skipped = node.buffers["codes"], start % GROUP_ROWS
    table = SymbolTable.from_bytes(buffer)
    if start == stop:
        return fsst_codes.decode(table, buffer[:0], np.zeros(0, np.int64))
    lengths = registry.decode(node.children["lengths"], start - skipped, stop).astype(np.int64)
    first = int(node.buffers["starts"][start // GROUP_ROWS]) + int(lengths[:skipped].sum())
    ends = lengths[skipped:].cumsum()
    return fsst_codes.decode(table, buffer[first : first + ends[-1]], ends)


@kernel(FSST, "read", "cuda")
def _reader(node: Node) -> Reader:
    lengths = registry.reader(node.children["lengths"])
    return compose(
        "encodings/fsst.cuh",
        f"Fsst<{lengths.type}, {node.parameters['sum_bits']}>",
        node.buffers["codes"].address,
        node.buffers["starts"].address,
        node.length,
        lengths,
        access=Access.STAGING,  # Its symbols are read from shared memory.
    )
