"""ClickBench's queries over the generated table, and a check of answers that allows for ties."""

import os
import re
from pathlib import Path

import pytest

import gpu_encodings as ge
from benches import hits
from benches.data import duckdb_over
from benches.workloads import LOAD, Totals

ROWS = 20_000_000
NUMBERS = range(43)


class Workload:
    def __init__(self, rows):
        # The queries are not ours to ship.
        path = Path(os.environ.get("GPU_ENCODINGS_PUBLIC_FILES", ""), "clickbench.sql")
        if not path.exists():
            pytest.skip("needs clickbench.sql in $GPU_ENCODINGS_PUBLIC_FILES")
        lines = path.read_text("utf-8").splitlines()
        self.queries = [line.rstrip(";") for line in lines if line.startswith("SELECT")]
        source = hits.table(rows)
        self.totals, self.duckdb = Totals(), duckdb_over(hits=source)
        with self.totals.adding(LOAD):
            self.tables = {"hits": ge.table(source)}

    def theirs(self, number):
        return self.duckdb.sql(self.queries[number]).to_arrow_table()

    def check(self, number, found):
        """Each row must be among those that `LIMIT` chooses from, and the first key DuckDB's."""
        query, expected = self.queries[number], self.theirs(number)
        assert (found.schema.names, len(found)) == (expected.schema.names, len(expected))
        unlimited = self.duckdb.sql(re.sub(r"( ORDER BY .*)?( LIMIT .*)?$", "", query, count=1))
        assert self.duckdb.from_arrow(found).except_(unlimited).fetchall() == []
        key = re.search(r"ORDER BY (\w+)", query)
        name = key and key[1].replace("COUNT", "count_star()")
        if name in found.schema.names:
            assert found[name].to_pylist() == expected[name].to_pylist()
