"""Zstd

lineitem's comments to Arrow's layout. On a GPU, nvCOMP decompresses them.
"""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from tests import lineitem


@pytest.mark.parametrize("share", [64, 8], ids=["short", "long"])
def test_zstd_strings(measure, gpu, rows, scale_factor, share):
    """By default on a GPU, one partition and eight. Frames are too small to see the repetition."""
    if gpu:
        pytest.importorskip("nvidia.libnvcomp", reason="needs nvCOMP")
    path = lineitem.path(min(0.1, scale_factor))
    comments, count = pq.read_table(path, columns=["l_comment"])[0], rows // share
    values = pa.chunked_array(comments.chunks * -(-count // len(comments)))[:count]
    column = ge.array(values, ge.Zstd)
    result = measure(
        f"Decode {count:,} comments",
        column.canonicalize,
        inputs=[column],
        moved=lambda result: column.nbytes + result.nbytes,
        ceiling="copy",
    )
    assert result.to_arrow().equals(values)
