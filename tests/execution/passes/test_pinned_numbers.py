"""Pieces of any length and width are joined in host memory."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

import gpu_encodings as ge
from gpu_encodings.backends.gpu.cuda.budgets import Budget
from gpu_encodings.execution.loading import reloading
from gpu_encodings.execution.passes.rows import stored


def joined(pieces, devices, room=0):
    """Each piece is on the device at its place, and the first has the result's."""
    tables = [ge.table({"x": p}, {"x": ge.Plain}, d) for p, d in zip(pieces, devices, strict=True)]
    batches = [table._batch.slice(1, len(table) - 1) for table in tables]
    rows = Budget(room).run(stored, batches, batches[0].backend)
    (found,) = reloading.to_arrow(rows.to(ge.table({"x": [0]}, device="cpu")._batch.backend))
    assert found == pa.chunked_array([piece[1:] for piece in pieces])
    return rows.columns[0]


def test_loose_rows_keep_their_values_and_nulls_as_the_type_widens(kernel_device):
    def piece(rows, scale, has_nulls):
        values = [
            None if has_nulls and row % 7 == 3 else Decimal(row * scale) for row in range(rows)
        ]
        return pa.array(values, pa.decimal128(38, 0))

    pieces = [
        (1500, -1, True),
        (1, 1, False),
        (90, 10**12, False),
        (2500, 10**30, True),
        (9, 1, False),
    ]
    column = joined([piece(*each) for each in pieces], [kernel_device, "cpu", *[kernel_device] * 3])
    assert [part.values.length for part in column.partitions] == [1024, 2048, 1023]
    assert [part.values.dtype.size for part in column.partitions] == [4, 16, 16]
    assert column.spilled_bytes == column.nbytes


def test_a_sorted_column_is_known_to_be(kernel_device):
    low, high = pa.array(np.arange(2049)), pa.array(np.arange(3000, 5000))
    assert joined([low, high], [kernel_device] * 2).signature.rising
    assert not joined([high, low], [kernel_device] * 2).signature.rising


def test_few_rows_stay_on_the_device(kernel_device):
    assert not joined([pa.array(np.arange(3000))], [kernel_device], 10**6).spilled_bytes
