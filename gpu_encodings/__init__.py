"""Compressed Arrow columns that stay compressed on the GPU, and are computed on there.

The names in `__all__` are the public interface. docs/reference.md lists the public submodules.
"""

from gpu_encodings.api.arrays import Array, array, reduce_by_key
from gpu_encodings.api.combining import (
    coalesce,
    concat_str,
    date,
    datetime,
    max_horizontal,
    min_horizontal,
)
from gpu_encodings.api.concat import concat
from gpu_encodings.api.read import read
from gpu_encodings.api.scan import scan
from gpu_encodings.api.tables import Query, Table, table
from gpu_encodings.api.udfs import udf
from gpu_encodings.backends.gpu.cuda.tiers import wait_for_kernels
from gpu_encodings.backends.policies.environment import tuning
from gpu_encodings.backends.policies.kinds import (
    DecodePolicy,
    GroupByPolicy,
    JoinPolicy,
    ParquetPolicy,
    ReduceByKeyPolicy,
    ReducePolicy,
    SelectPolicy,
    WindowPolicy,
)
from gpu_encodings.core.errors import Error
from gpu_encodings.encodings import (
    ALP,
    FSST,
    BitPacked,
    Constant,
    Delta,
    Dictionary,
    Encoding,
    FrameOfReference,
    Plain,
    RunEnd,
    Sequence,
    Sparse,
    TileFrame,
    ZigZag,
    Zstd,
)
from gpu_encodings.encodings.plugins import register
from gpu_encodings.engines.duckdb import explain, sql
from gpu_encodings.io.exchange.matrices import Tensor
from gpu_encodings.plan.expressions import Expr, col, corr, cov, lit, when
from gpu_encodings.plan.expressions import row_count as len

__version__ = "0.2.0"

__all__ = [
    "ALP",
    "FSST",
    "Array",
    "BitPacked",
    "Constant",
    "DecodePolicy",
    "Delta",
    "Dictionary",
    "Encoding",
    "Error",
    "Expr",
    "FrameOfReference",
    "GroupByPolicy",
    "JoinPolicy",
    "ParquetPolicy",
    "Plain",
    "Query",
    "ReduceByKeyPolicy",
    "ReducePolicy",
    "RunEnd",
    "SelectPolicy",
    "Sequence",
    "Sparse",
    "Table",
    "Tensor",
    "TileFrame",
    "WindowPolicy",
    "ZigZag",
    "Zstd",
    "array",
    "coalesce",
    "col",
    "concat",
    "concat_str",
    "corr",
    "cov",
    "date",
    "datetime",
    "explain",
    "len",
    "lit",
    "max_horizontal",
    "min_horizontal",
    "read",
    "reduce_by_key",
    "register",
    "scan",
    "sql",
    "table",
    "tuning",
    "udf",
    "wait_for_kernels",
    "when",
]
