"""The types that the laws are held to, and seeded rows of each."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import pyarrow as pa

from gpu_encodings.testing.oracle import Row, Rows

NAN, INF = math.nan, math.inf
DAY_MS = 86_400_000
# Lengths on both sides of a view's 12 inline bytes and of a warp's 32, and shared prefixes.
_STRINGS = [
    text.encode()
    for text in ("", "a", "a\0", "ab", "b", "é", "東京", "twelve bytes", "twelve bytes!", "z" * 70)
]
_BINARY = [*_STRINGS, b"\0", b"\x80", b"\xff\xff"]
_FLOATS = [0.0, -0.0, 1.5, -2.25, 2.0**-14, 1024.0, -7.0, 100.5]


def _spread(low: int, high: int) -> list[int]:
    rng = random.Random(0)
    return [low, high, low + 1, high - 1, *(rng.randint(low, high) for _ in range(9))]


# Each type with the values that its rows are drawn from.
TYPES: dict[str, tuple[pa.DataType, Rows]] = {
    "bool": (pa.bool_(), [False, True]),
    "int8": (pa.int8(), _spread(-128, 127)),
    "int16": (pa.int16(), _spread(-(2**15), 2**15 - 1)),
    "int32": (pa.int32(), _spread(-(2**31), 2**31 - 1)),
    "int64": (pa.int64(), _spread(-(2**63), 2**63 - 1)),
    "small_int64": (pa.int64(), [0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 63]),
    "far_int64": (pa.int64(), _spread(10**15, 10**15 + 900)),
    "uint8": (pa.uint8(), _spread(0, 255)),
    "uint16": (pa.uint16(), _spread(0, 2**16 - 1)),
    "uint32": (pa.uint32(), _spread(0, 2**32 - 1)),
    "uint64": (pa.uint64(), _spread(0, 2**64 - 1)),
    "float16": (pa.float16(), [*_FLOATS, NAN, -INF, 2.0**-24]),
    "float32": (pa.float32(), _FLOATS),
    "float64": (pa.float64(), [*_FLOATS, NAN, INF, -INF, 5e-324, 0.1]),
    "decimal32": (pa.decimal32(9, 2), _spread(1 - 10**9, 10**9 - 1)),
    "decimal64": (pa.decimal64(18, 6), _spread(1 - 10**18, 10**18 - 1)),
    "price": (pa.decimal128(15, 2), _spread(90_000, 10_500_000)),
    "wide_decimal": (pa.decimal128(38, 10), [*_spread(-(10**30), 10**30), 0, 7, 2**64, -(2**63)]),
    "far_decimal": (pa.decimal128(38, 0), _spread(10**33, 10**33 + 5000)),
    "full_decimal": (pa.decimal128(38, 3), _spread(1 - 10**38, 10**38 - 1)),
    "date32": (pa.date32(), _spread(8036, 10561)),
    "date64": (pa.date64(), [day * DAY_MS for day in _spread(-400, 20000)]),
    "time32": (pa.time32("ms"), _spread(0, DAY_MS - 1)),
    "time64": (pa.time64("ns"), _spread(0, DAY_MS * 10**6 - 1)),
    "timestamp": (pa.timestamp("s"), _spread(-(10**9), 2 * 10**9)),
    "zoned": (pa.timestamp("ns", "Asia/Tokyo"), _spread(17 * 10**17, 17 * 10**17 + 10**12)),
    "whole_seconds": (pa.timestamp("ns"), [s * 10**9 for s in _spread(-(10**6), 10**8)]),
    "stray_seconds": (pa.timestamp("ns"), [7, *(s * 10**9 for s in range(-9, 40))]),
    "one_float": (pa.float64(), [-0.0]),
    "one_string": (pa.string(), [b"same"]),
    "duration": (pa.duration("us"), _spread(-(10**7), 10**7)),
    "string": (pa.string(), _STRINGS),
    "large_string": (pa.large_string(), _STRINGS),
    "string_view": (pa.string_view(), _STRINGS),
    "flag": (pa.string(), [b"A", b"N", b"R"]),
    "binary": (pa.binary(), _BINARY),
    "large_binary": (pa.large_binary(), _BINARY),
    "binary_view": (pa.binary_view(), _BINARY),
    "fixed_binary": (pa.binary(3), [b"\0\0\0", b"abc", b"abd", b"ab\0", b"\xff\0\1"]),
}


def draw_rows(
    pool: Rows,
    length: int,
    seed: int = 0,
    null_share: float = 0.0,
    run_lengths: Sequence[int] = (1, 1, 1, 1, 2, 3, 7, 40),
) -> list[Row]:
    rng, rows = random.Random(seed), list[Row]()
    while len(rows) < length:
        # Every value turns up soon, so that all partitions have the same bounds and kernels.
        for value in rng.sample(pool, len(pool)):
            rows += [value] * rng.choice(run_lengths)
    return [None if rng.random() < null_share else row for row in rows[:length]]
