"""ClickBench, on generated data

Wall time from the query to an Arrow result, warm and under `strict`, over `--rows` rows but at most
20 million. The table is generated, so the times cannot be compared with published ones. DuckDB has
the rows in its own memory, and all cores. In Q28 it also computes our regular expression, once for
each distinct value, so the total leaves that query out.
"""

import pytest

import gpu_encodings as ge
from benches import clickbench
from benches.report.rows import WALL
from benches.workloads import FIRST, Totals, compile_all

REGEX = 28
# A query that is quicker than this may lose to DuckDB.
NOTICEABLE_MS = 3


@pytest.fixture(scope="module")
def totals(hits):
    with hits.totals.adding(FIRST):
        compile_all([lambda text=text: ge.sql(text, hits.tables, True) for text in hits.queries])
    return hits.totals


@pytest.fixture(scope="module")
def times():
    """Ours and DuckDB's, in ms, for each query that gave its answer."""
    return {}


@pytest.mark.parametrize("number", clickbench.NUMBERS)
def test_clickbench(timed, wall_ms, record, gpu, hits, totals, times, number):
    def ours():
        return ge.sql(hits.queries[number], hits.tables, strict=True)

    found, ms = timed(ours, 5)
    hits.check(number, found)
    times[number] = ms, wall_ms(lambda: hits.theirs(number))
    on_device = gpu.library_ms(ours, rounds=3) if gpu else (None, {})
    counted = Totals() if number == REGEX else totals
    counted.add(record, f"ClickBench Q{number}", ms, on_device, times[number][1])


def test_clickbench_total(benchmark, record, totals):
    totals.record(benchmark, record, f"but Q{REGEX}", len(clickbench.NUMBERS) - 1)


def test_clickbench_worst(benchmark, record, times):
    slow = {number: pair for number, pair in times.items() if pair[0] > NOTICEABLE_MS}
    if not slow:
        pytest.skip(f"needs a query that took over {NOTICEABLE_MS} ms")
    number = benchmark.pedantic(lambda: max(slow, key=lambda n: slow[n][0] / slow[n][1]))
    ours, theirs = slow[number]
    title = f"The worst against DuckDB of those over {NOTICEABLE_MS} ms: Q{number}"
    record(title, {WALL: ours}, wall_peers={"DuckDB": theirs})
