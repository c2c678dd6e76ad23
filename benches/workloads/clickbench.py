"""ClickBench's queries over a generated table, and a check of answers that allows for ties."""

import functools
import os
import re
from pathlib import Path

import pyarrow as pa
import pytest

from benches.answers import TOLERANCE, assert_same_answer, assert_same_rows, by_position
from benches.workloads import hits
from benches.workloads.workload import Workload
from tests import generated

MOST_ROWS = 20_000_000


@functools.cache
def _texts():
    # The queries are not ours to ship.
    path = Path(os.environ.get("GPU_ENCODINGS_PUBLIC_FILES", ""), "clickbench.sql")
    if not path.exists():
        pytest.skip("needs clickbench.sql in $GPU_ENCODINGS_PUBLIC_FILES")
    lines = path.read_text("utf-8").splitlines()
    return [line.rstrip(";") for line in lines if line.startswith("SELECT")]


class ClickBench(Workload):
    """ClickBench

    The table is generated, so the times cannot be compared with published ones. Polars is given the
    same SQL. In Q28 DuckDB also computes our regular expression, once for each distinct value, so
    the totals beside the peers leave that query out.
    """

    name = "clickbench"
    queries = tuple(f"Q{number}" for number in range(43))
    not_in_total = ("Q28",)
    has_star = True

    @property
    def title(self):
        return f"ClickBench, {min(self.sizes.rows, MOST_ROWS):,} rows"

    def files(self):
        _texts()  # Without the queries, nothing is generated.
        rows = min(self.sizes.rows, MOST_ROWS)
        return {"hits": generated.once(f"hits-{rows}", lambda folder: hits.write(rows, folder))}

    def sql(self, query):
        return _texts()[int(query[1:])]

    def check(self, query, found, expected, connection, tolerance=TOLERANCE):
        try:
            assert_same_answer(found, expected, tolerance)
        except AssertionError:
            if " LIMIT " not in self.sql(query):
                raise
            _check_ties(self.sql(query), found, expected, connection, tolerance)


def _check_ties(text, found, expected, connection, tolerance):
    """Each row must be among those that `LIMIT` chooses from, and the first key be DuckDB's."""
    assert (found.schema.names, len(found)) == (expected.schema.names, len(expected))
    key = re.search(r"ORDER BY (\w+)", text)
    name = key and key[1].replace("COUNT", "count_star()")
    if name in found.schema.names:
        assert_same_rows(found.select([name]), expected.select([name]), tolerance)

    found = by_position(found)
    unlimited = re.sub(r"( ORDER BY .*)?( LIMIT .*)?$", "", text, count=1)
    exact = [field.name for field in found.schema if not pa.types.is_floating(field.type)]
    connection.register("found", found)
    matches = connection.sql(
        f"select distinct * from ({unlimited}) as candidates({', '.join(found.schema.names)}) "
        f"semi join found using ({', '.join(exact)})"
    ).to_arrow_table()
    matches = matches.cast(found.schema)  # A peer's decimals are compared as floats.
    # A group comes only once, but other rows may repeat.
    if " GROUP BY " not in text:
        found = connection.sql("select distinct * from found").to_arrow_table()
    assert_same_answer(found, matches, tolerance)
