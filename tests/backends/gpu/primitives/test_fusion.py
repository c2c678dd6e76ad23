"""Nothing is decoded on the way: counts of launches and of scratch memory."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.encodings.compress.cascade import Recipe
from gpu_encodings.execution.loading import partitioning
from tests import lineitem, tpch_verbs
from tests.spy import watching


@pytest.mark.parametrize(
    ("query", "kernel"), [(tpch_verbs.q6, "reduce"), (tpch_verbs.q1, "group_private")]
)
def test_a_query_is_one_launch_with_little_scratch(kernel_device, monkeypatch, query, kernel):
    monkeypatch.setattr(partitioning, "PARTITION_ROWS", 16384)
    table = ge.table(lineitem.small(), device=kernel_device)
    assert "4 of 4 partitions" in table["l_shipdate"].tree()
    with watching(kernel_device) as calls:
        answer = query(table).to_arrow()
    assert calls.names == [f"ge_{kernel}"]
    # Less than a bit for each row, so not even the filter's mask was written.
    assert 0 < calls.allocated < len(table) / 8
    assert answer == query(table.to_device("cpu")).to_arrow()


def test_a_nested_tree_decodes_in_one_launch(kernel_device, small_partitions):
    values = np.repeat(np.arange(1024) % 16 * 10**9, 8)
    packed = Recipe(ge.FrameOfReference, {"offsets": Recipe(ge.BitPacked)})
    tree = Recipe(ge.RunEnd, {"values": Recipe(ge.Dictionary, {"codes": packed})})
    array = ge.array(values, tree, kernel_device)
    for name in ("4 of 4 partitions", "RunEnd", "Dictionary", "FrameOfReference", "BitPacked"):
        assert name in array.tree()
    with watching(kernel_device) as calls:
        decoded = array.canonicalize()
    assert calls.names == ["ge_decode"]
    assert values.nbytes <= calls.allocated < 1.1 * values.nbytes
    assert decoded.to_arrow() == pa.chunked_array([values])
