"""Averages and long decimals become DuckDB's own doubles, wherever in a query they are used."""

import random

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings.testing import oracle
from tests.engines.duckdb.reference import Both

GROUPS = 6000
KINDS = {
    "places": (pa.decimal128(15, 8), 10**15),
    "short": (pa.decimal128(4, 2), 10**4),
    "long": (pa.decimal128(38, 3), 10**33),
    "fine": (pa.decimal128(38, 30), 10**22),
    "thousands": (pa.decimal128(9, -3), 10**9),
    "big": (pa.int64(), 2**63),
}
ANSWERS = "select k, avg({0}) as a from t group by k"


@pytest.fixture(scope="module")
def both(device):
    chance, keys = random.Random(0), [row % GROUPS for row in range(3 * GROUPS + 500)]
    columns = {
        name: oracle.arrow([chance.randrange(1 - most, most) for _ in keys], kind)
        for name, (kind, most) in KINDS.items()
    }
    rows = pa.table({"k": keys, **columns})
    # DuckDB itself reads no negative scale.
    both = Both({"t": rows.set_column(5, "thousands", rows[5].cast(pa.decimal128(12, 0)))})
    both.tables["t"] = ge.table(rows, device=device)
    return both


@pytest.mark.host_subset("name", one_in=2)
@pytest.mark.parametrize("name", KINDS)
def test_an_average_equals_duckdbs_on_the_device(both, device, name):
    answers = both.connection.sql(ANSWERS.format(name)).to_arrow_table()
    both.connection.register("answers", answers)
    both.tables["answers"] = ge.table(answers, device=device)
    query = f"select count(*) from ({ANSWERS.format(name)}) join answers using (k, a)"
    assert both.check(query, strict=True)[0].to_pylist() == [GROUPS]


@pytest.mark.host_subset("name", "query", one_in=10)
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "query",
    [
        "select k, avg({0}) as a from t group by k having a > 0 order by a, k",
        "select k, avg({0}) as a, sum({0}) from t group by k order by a, k",
        "select k % 7 as g, avg({0}) filter (k > 9) as a from t group by g order by a",
        "select k, (select avg({0}) from t u where u.k = t.k) as a from t order by a, k",
        "select k, {0}::double as d from t where d > (select avg({0}) from t) order by d, k",
        "select k, sum({0}) / count(*) as r from t group by k having r > 0 order by r, k",
    ],
)
def test_rows_pass_and_sort_as_in_duckdb(both, query, name):
    both.check(query.format(name), strict=True, ordered=True)
