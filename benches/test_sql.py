"""Through DuckDB's SQL, with new literals

Each call has a literal or a parameter that no earlier call had. From the third, they share a plan.
DuckDB has the rows in tables of its own.
"""

import itertools
from datetime import date, timedelta

import pytest

import gpu_encodings as ge
from benches.answers import assert_same_answer
from benches.report.rows import DEVICE, WALL
from benches.workloads.bench import Bench
from benches.workloads.tpch import TpcH
from gpu_encodings.cli.tpch_queries import QUERIES

# There are more of these than there are calls.
DAYS = [date(1994, 1, 1) + timedelta(days) for days in range(200)]


def literals(number, old, values):
    return [(QUERIES[number].replace(old, str(new)), None) for new in values]


def parameters(number, old):
    return [(QUERIES[number].replace(f"date '{old}'", "$day"), {"day": day}) for day in DAYS]


# A title, and the texts with their parameters.
CASES = {
    "q1": ("Q1, one table", literals(1, "90", range(60, 260))),
    "q6": ("Q6, one table", literals(6, "1994-01-01", DAYS)),
    "q6-params": ("Q6, one table, a parameter", parameters(6, "1994-01-01")),
    "q3": ("Q3, three tables", literals(3, "1995-03-15", DAYS)),
    "q3-params": ("Q3, three tables, a parameter", parameters(3, "1995-03-15")),
    "q5": ("Q5, six tables", literals(5, "1994-01-01", DAYS)),
    "q8": ("Q8, eight tables", literals(8, "1995-01-01", DAYS)),
}


@pytest.fixture(scope="module")
def engines(sizes, tmp_path_factory):
    """Our tables, and DuckDB with its own."""
    queries = "Q1", "Q3", "Q5", "Q6", "Q8"
    bench = Bench(TpcH(sizes), queries, tmp_path_factory.mktemp("duckdb"))
    return bench.tables, bench.duckdb_tables


@pytest.mark.parametrize("name", CASES)
def test_sql(timed, wall_ms, record, gpu, engines, name):
    tables, engine = engines
    title, (last, *statements) = CASES[name]
    our_next, their_next = (itertools.cycle(statements).__next__ for _ in "ab")

    def ours(text, params):
        return ge.sql(text, tables, strict=True, params=params)

    def theirs(text, params):
        return engine.sql(text, params=params).to_arrow_table()

    _, wall = timed(lambda: ours(*our_next()), warmups=3)
    device, kernels = gpu.library_ms(lambda: ours(*our_next())) if gpu else (None, {})
    peers = {"DuckDB": wall_ms(lambda: theirs(*their_next()))}
    record(f"{title}, in SQL", {WALL: wall, DEVICE: device}, wall_peers=peers, kernels=kernels)
    assert_same_answer(ours(*last), theirs(*last))
