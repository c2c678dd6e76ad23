"""Compressed Arrow columns that stay compressed on the GPU, and are computed on there.

The names in `__all__` are the public interface. Submodules are private.
"""

from gpu_encodings.arrays import Array, array, reduce_by_key
from gpu_encodings.encodings import FSST, BitPacked, Dictionary, FrameOfReference, Plain, RunEnd
from gpu_encodings.errors import Error
from gpu_encodings.io.parquet import read
from gpu_encodings.plan.expressions import Expr, col, lit, when
from gpu_encodings.plan.expressions import row_count as len
from gpu_encodings.tables import Query, Table, table
from gpu_encodings.tune.environment import tuning
from gpu_encodings.tune.policies import (
    DecodePolicy,
    GroupByPolicy,
    ReduceByKeyPolicy,
    ReducePolicy,
    SelectPolicy,
)

__version__ = "0.1.0"

__all__ = [
    "FSST",
    "Array",
    "BitPacked",
    "DecodePolicy",
    "Dictionary",
    "Error",
    "Expr",
    "FrameOfReference",
    "GroupByPolicy",
    "Plain",
    "Query",
    "ReduceByKeyPolicy",
    "ReducePolicy",
    "RunEnd",
    "SelectPolicy",
    "Table",
    "array",
    "col",
    "len",
    "lit",
    "read",
    "reduce_by_key",
    "table",
    "tuning",
    "when",
]
