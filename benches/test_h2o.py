"""H2O db-benchmark, on generated data

Wall time of its 10 group-bys and 5 joins, warm, over `--rows` rows but at most 10^8. Results stay
in each engine: here each query is written with verbs and collected, and DuckDB runs `CREATE TABLE`.
Answers are checked by their sums. Text keys are loaded as dictionaries, except the joins' unique
one. DuckDB has all cores and an `ENUM` for each text key of few values. Its second run is timed.
"""

from functools import partial

import pyarrow as pa
import pytest

import gpu_encodings as ge
from benches import workloads
from gpu_encodings import col
from tests import h2o

ROWS = 10**8
v1, v2, v3 = col("v1"), col("v2"), col("v3")
GROUP_BYS = {
    1: lambda x: x.group_by("id1").agg(v1=v1.sum()),
    2: lambda x: x.group_by("id1", "id2").agg(v1=v1.sum()),
    3: lambda x: x.group_by("id3").agg(v1=v1.sum(), v3=v3.mean()),
    4: lambda x: x.group_by("id4").agg(v1=v1.mean(), v2=v2.mean(), v3=v3.mean()),
    5: lambda x: x.group_by("id6").agg(v1=v1.sum(), v2=v2.sum(), v3=v3.sum()),
    6: lambda x: x.group_by("id4", "id5").agg(middle=v3.median(), spread=v3.std()),
    7: lambda x: x.group_by("id3").agg(width=v1.max() - v2.min()),
    8: lambda x: (
        x.select("id6", "v3")
        .filter(v3.is_not_null())
        .filter(v3.rank("ordinal", descending=True).over("id6") <= 2)
    ),
    9: lambda x: x.group_by("id2", "id4").agg(r2=ge.corr(v1, v2) ** 2),
    10: lambda x: x.group_by(*(f"id{n}" for n in range(1, 7))).agg(v3=v3.sum(), n=ge.len()),
}


def _grouped(number, tables):
    return GROUP_BYS[number](tables["x"])


def _joined(number, tables):
    other, key, how = h2o.JOINED[number]
    return tables["x"].join(tables[other], on=key, how=how)


KINDS = {
    "group-by": (h2o.group_by_tables, h2o.GROUP_BYS, _grouped, ("id1", "id2")),
    "join": (h2o.join_tables, h2o.JOINS, _joined, ("id4", "id5")),
}
QUERIES = [(kind, number) for kind, (_, queries, *_) in KINDS.items() for number in queries]


class Suite:
    """`queries` has each one's SQL, and `build` gives the same of our tables."""

    def __init__(self, generate, queries, build, enums, rows, totals):
        self.queries, self._build, sources = queries, build, generate(rows)
        with totals.adding(workloads.LOAD):
            self.tables = {name: ge.table(source) for name, source in sources.items()}
        self.duckdb = pytest.importorskip("duckdb").connect()
        for key in enums:
            self.duckdb.register("labels", pa.table({key: sources["x"][key].chunk(0).dictionary}))
            self.duckdb.execute(f"create type {key}_enum as enum (from labels)").fetchall()
        for name, source in sources.items():
            columns = (f"{n}::{n}_enum as {n}" if n in enums else n for n in source.column_names)
            self.duckdb.from_arrow(source).project(", ".join(columns)).create(name)
        with totals.adding(workloads.FIRST):
            # Each of these holds gigabytes while it runs.
            workloads.compile_all([partial(self.ours, n) for n in queries], threads=3)

    def ours(self, number):
        return self._build(number, self.tables).collect()

    def theirs(self, number):
        self.duckdb.execute(f"create or replace table answer as {self.queries[number]}").fetchall()

    def check(self, found):
        """A sum of products with a key shows that values are in the right rows."""
        numbers = [field.name for field in found.schema if pa.types.is_primitive(field.type)]
        sums = ["count(*)", *(f"count({name})" for name in found.schema.names)]
        for name in numbers:
            # A correlation of constants is NaN.
            value = f"nullif({name}::double, 'nan')"
            sums.append(f"sum({value} * {numbers[0]})" if name != numbers[0] else f"sum({value})")
        text = "select " + ", ".join(f"{each} as c{at}" for at, each in enumerate(sums))
        text += " from answer"
        ours = ge.sql(text, {"answer": found}, strict=True).to_pylist()[0]
        assert ours == pytest.approx(
            self.duckdb.sql(text).to_arrow_table().to_pylist()[0], rel=1e-9
        )


@pytest.fixture(scope="module")
def totals():
    return workloads.Totals()


@pytest.fixture(scope="module")
def suites():
    """Holds one at a time, since each has many gigabytes."""
    return {}


@pytest.fixture
def suite(kind, suites, rows, totals):
    if kind not in suites:
        suites.clear()
        suites[kind] = Suite(*KINDS[kind], min(rows, ROWS), totals)
    return suites[kind]


@pytest.mark.parametrize(("kind", "number"), QUERIES)
def test_h2o(timed, record, gpu, totals, suite, kind, number):
    ours = partial(suite.ours, number)
    found, wall = timed(ours, 3)
    on_device = gpu.library_ms(ours, rounds=1) if gpu else (None, {})
    _, duckdb_ms = workloads.second_call(partial(suite.theirs, number))
    suite.check(found)
    totals.add(record, f"H2O {kind} {number}", wall, on_device, duckdb_ms)


def test_h2o_total(benchmark, record, totals, rows):
    totals.record(benchmark, record, f"of H2O, {min(rows, ROWS):,} rows", len(QUERIES))
