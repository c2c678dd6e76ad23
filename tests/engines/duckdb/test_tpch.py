"""All of TPC-H gives DuckDB's answers, and the parts that the docs list run here."""

import re

import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from tests import lineitem
from tests.engines.duckdb.reference import Both
from tests.engines.duckdb.tpch_queries import QUERIES, TABLES
from tests.targets import HOST

# For each use of a table, what runs here besides choosing columns.
PUSHED = {
    1: "lineitem: filter, group by, aggregate, sort by",
    2: "part: filter; region: filter; region: filter",
    3: "customer: filter; orders: filter; lineitem: filter",
    4: "orders: filter; lineitem: filter",
    5: "orders: filter; region: filter",
    6: "lineitem: filter, aggregate",
    7: "lineitem: filter; nation: filter; nation: filter",
    8: "part: filter; orders: filter; region: filter",
    9: "part: filter",
    10: "orders: filter; lineitem: filter",
    11: "nation: filter; nation: filter",
    12: "lineitem: filter",
    13: "orders: filter",
    14: "lineitem: filter",
    15: "lineitem: filter, group by, aggregate",
    16: "part: filter; supplier: filter",
    17: "part: filter",
    18: "lineitem: group by, aggregate, having",
    19: "lineitem: filter; part: filter",
    20: "nation: filter; part: filter; lineitem: filter",
    21: "lineitem: filter; orders: filter; nation: filter; lineitem: filter",
    22: "customer: filter",
}
WHOLE = {1, 6}
# Q17 and Q20 aggregate under a correlated filter, and Q22 filters on a substring.
NOT_STRICT = {17, 20, 22}


@pytest.fixture(scope="module")
def both(device):
    if device == HOST:
        pytest.skip("the differential tests run SQL on these kernels")
    return Both({name: pq.read_table(lineitem.path(0.01, name)) for name in TABLES}, device)


def pushed(explanation):
    uses = []
    for section in re.split(r"\n(?! )", explanation):
        steps = re.findall(r"here: (filter|group by|aggregate|having|sort by)", section)
        uses += [f"{section.split()[0]}: {', '.join(dict.fromkeys(steps))}"] if steps else []
    return "; ".join(uses)


@pytest.mark.parametrize("number", QUERIES)
def test_the_answer_is_duckdbs(both, number):
    query = QUERIES[number]
    assert both.check(query, strict=number not in NOT_STRICT, ordered=True).num_rows
    explanation = both.explain(query)
    assert pushed(explanation) == PUSHED[number]
    assert explanation.endswith("DuckDB runs nothing") == (number in WHOLE)
    if number in NOT_STRICT:
        with pytest.raises(ge.Error, match="strict"):
            ge.sql(query, both.tables, strict=True)
