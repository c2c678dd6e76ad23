"""Loading

lineitem at `--scale-factor`, from the page cache, with kernels already compiled.
"""

import timeit

import pytest

import gpu_encodings as ge
from benches.report.rows import WALL
from benches.test_parquet import COLUMNS
from tests import tpch_verbs


@pytest.mark.parametrize("name", COLUMNS)
def test_saved(timed, record, lineitem_file, name, tmp_path):
    (title, columns), path = COLUMNS[name], tmp_path / "lineitem.arrow"
    table = ge.read(lineitem_file, columns)
    saving = timeit.timeit(lambda: table.save(path), number=1) * 1e3
    (loaded, ms), size = timed(lambda: ge.read(path), 9), path.stat().st_size / 1e9
    figures = {"file GB": size, WALL: ms, "GB/s": size / ms * 1e3, "saving ms": saving}
    record(f"Read a saved table, {title}", figures)
    assert loaded.describe() == table.describe()
    assert tpch_verbs.q1(loaded).to_arrow() == tpch_verbs.q1(table).to_arrow()
