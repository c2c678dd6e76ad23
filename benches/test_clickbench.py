"""ClickBench, on generated data

Wall time from the query to an Arrow result, warm, over `--rows` rows but at most 20 million. The
table is generated, so the times cannot be compared with published ones. DuckDB has the rows in its
own memory, and all cores. It also runs whatever part of a query the library leaves to it.
"""

import pytest

import gpu_encodings as ge
from benches import clickbench
from benches.report.rows import WALL


@pytest.mark.parametrize("number", clickbench.NUMBERS)
def test_clickbench(timed, wall_ms, record, hits, number):
    found, ms = timed(lambda: ge.sql(hits.queries[number], hits.tables), 5)
    hits.check(number, found)
    peers = {"DuckDB": wall_ms(lambda: hits.theirs(number))}
    record(f"ClickBench Q{number}", {WALL: ms}, wall_peers=peers)
