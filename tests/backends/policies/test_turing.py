"""Compute capability 7.5: kernels compile for it, and run on the host under its limits."""

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.backends.gpu.cuda.compiler import compile_source, has_quick_build
from gpu_encodings.backends.gpu.cuda.source import assemble
from gpu_encodings.backends.policies.tables import Table
from gpu_encodings.testing.host.runtime import HostRuntime
from tests.backends.policies.runtimes import DEVICE, install
from tests.io.files.parquet.test_pages import KERNELS as PARQUET_KERNELS
from tests.spy import watching
from tests.targets import HOST, TARGETS

pytestmark = pytest.mark.skipif(HOST not in TARGETS.values(), reason="needs the host target")
ROWS = np.arange(3000)


class Turing(HostRuntime):
    capability = (7, 5)
    shared_limit = 64 << 10


@pytest.mark.parametrize(
    ("keys", "kernel"),
    [
        (ROWS % 3, "ge_group_private"),
        (ROWS * 7919 % 3000 // 2, "ge_group_shared"),
        (ROWS % 999 * 10**12, "ge_group_cached"),
    ],
)
def test_the_widest_groups_fit_in_shared_memory(keys, kernel, monkeypatch):
    install(monkeypatch, Turing())
    source = pa.table({"key": keys, "x": ROWS * 7919 % 1000 * 10**10})
    table = ge.table(source, dict.fromkeys(source.column_names, ge.Plain), "cpu")
    wide = col("x").cast(pa.decimal128(38, 0))

    def totals(rows):
        sums = [(wide * 10**power).sum() for power in range(8, 20)]
        return rows.group_by("key").agg(sums).sort("key").to_arrow()

    with watching(DEVICE) as calls:
        assert totals(table.to_device(DEVICE)) == totals(table)
    assert min(each.threads for each in calls.launches if each.name == kernel) >= 64


@pytest.mark.parametrize("kernel", PARQUET_KERNELS, ids=lambda kernel: kernel.name)
def test_a_parquet_kernel_compiles(kernel):
    """Those of queries take their turn in `test_plans.py`."""
    pytest.importorskip("cuda.core")
    source = assemble(kernel, Table().row("ParquetPolicy").policy, None, ())
    assert compile_source(source, "sm_75", is_quick=has_quick_build(source)).startswith(b"\x7fELF")
