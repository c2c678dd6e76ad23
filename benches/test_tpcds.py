"""TPC-DS

Wall time from the query to an Arrow result, warm, under `strict`, on tables loaded as generated.
The queries are those in `$GPU_ENCODINGS_PUBLIC_FILES/tpcds`. DuckDB has the rows in its own memory
and all cores, and its second run is timed. The first calls are made on many threads at once, and
wait for each kernel's full build.
"""

from functools import partial

import pytest

import gpu_encodings as ge
from benches import workloads
from tests import tpcds


class Suite:
    def __init__(self, scale_factor, numbers, folder):
        paths = tpcds.paths(scale_factor, numbers)
        self.numbers, self.totals = numbers, workloads.Totals()
        with self.totals.adding(workloads.LOAD):
            self.tables = {name: ge.read(path) for name, path in paths.items()}
        config = {"temp_directory": str(folder), "max_temp_directory_size": "16GB"}
        self._duckdb = pytest.importorskip("duckdb").connect(config=config)
        for name, path in paths.items():
            self._duckdb.read_parquet(str(path)).create(name)
        with self.totals.adding(workloads.FIRST):
            workloads.compile_all([partial(self.ours, number) for number in numbers])

    def ours(self, number):
        return ge.sql(tpcds.QUERIES[number], self.tables, strict=True)

    def theirs(self, number):
        return self._duckdb.sql(tpcds.QUERIES[number]).to_arrow_table()


@pytest.fixture(scope="module")
def suite(request, scale_factor, tmp_path_factory):
    """Only the selected queries are prepared, and a trial on tiny input has just three."""
    selected = (item for item in request.session.items if item.originalname == "test_tpcds")
    numbers = [item.callspec.params["number"] for item in selected]
    numbers = numbers[:3] if scale_factor < 1 else numbers
    return Suite(scale_factor, numbers, tmp_path_factory.mktemp("duckdb"))


@pytest.mark.parametrize("number", tpcds.QUERIES)
def test_tpcds(timed, record, gpu, suite, number):
    if number not in suite.numbers:
        pytest.skip("needs a scale factor of 1 or more")
    ours = partial(suite.ours, number)
    found, wall = timed(ours, 5)
    on_device = gpu.library_ms(ours, rounds=1) if gpu else (None, {})
    expected, duckdb_ms = workloads.second_call(partial(suite.theirs, number))
    workloads.assert_same_answer(found, expected)
    suite.totals.add(record, f"TPC-DS Q{number}", wall, on_device, duckdb_ms)


def test_tpcds_total(benchmark, record, suite, scale_factor):
    title = f"of TPC-DS, scale factor {scale_factor:g}"
    suite.totals.record(benchmark, record, title, len(tpcds.QUERIES))
