"""H2O's db-benchmark, in our verbs and in Polars' expressions. Its SQL is in `tests/h2o.py`."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.workloads.workload import Workload
from tests import generated, h2o

MOST_ROWS = 10**8
_SQL = {f"G{number}": text for number, text in h2o.GROUP_BYS.items()}
_SQL |= {f"J{number}": text for number, text in h2o.JOINS.items()}


def _grouped(library, number, g):
    """`library` is ours or Polars, which have the same names for all of this."""
    v1, v2, v3 = (library.col(name) for name in ("v1", "v2", "v3"))
    match number:
        case 1:
            return g.group_by("id1").agg(v1=v1.sum())
        case 2:
            return g.group_by("id1", "id2").agg(v1=v1.sum())
        case 3:
            return g.group_by("id3").agg(v1=v1.sum(), v3=v3.mean())
        case 4:
            return g.group_by("id4").agg(v1=v1.mean(), v2=v2.mean(), v3=v3.mean())
        case 5:
            return g.group_by("id6").agg(v1=v1.sum(), v2=v2.sum(), v3=v3.sum())
        case 6:
            return g.group_by("id4", "id5").agg(middle=v3.median(), spread=v3.std())
        case 7:
            return g.group_by("id3").agg(width=v1.max() - v2.min())
        case 8:
            known = g.select("id6", "v3").filter(v3.is_not_null())
            if library is not ge:  # Polars has a quicker way than ranking every row.
                return known.group_by("id6").agg(v3.top_k(2)).explode("v3")
            return known.filter(v3.rank("ordinal", descending=True).over("id6") <= 2)
        case 9:
            return g.group_by("id2", "id4").agg(r2=library.corr(v1, v2) ** 2)
        case 10:
            keys = (f"id{digit}" for digit in range(1, 7))
            return g.group_by(*keys).agg(v3=v3.sum(), n=library.len())


def _built(library, query, tables):
    if query.startswith("G"):
        return _grouped(library, int(query[1:]), tables["g"])
    other, key, how = h2o.JOINED[int(query[1:])]
    return tables["x"].join(tables[other], on=key, how=how)


def _opened(table):
    return ge.scan(table) if isinstance(table, Path) else table


def _is_number(kind):
    return pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


def _summary(schema):
    """SQL over a table `answer`. A product with a key shows that values are in the right rows."""
    first, *others = sorted(field.name for field in schema if _is_number(field.type))
    sums = ["count(*)", *(f"count({name})" for name in sorted(schema.names))]
    # The comparison leaves out NaN, which is the correlation of constants.
    sums.append(f"sum({first}::double) filter (where {first} < 1e300)")
    sums += [f"sum({name}::double * {first}) filter (where {name} < 1e300)" for name in others]
    columns = (f"({each})::double as c{index}" for index, each in enumerate(sums))
    return f"select {', '.join(columns)} from answer"


def _write(tables, folder):
    """A folder for each table, with a file for each chunk. Text is plain, as in the benchmark."""

    def write(rows, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        columns = (each.dictionary_decode() if _is_coded(each) else each for each in rows.columns)
        pq.write_table(pa.table(list(columns), rows.schema.names), path)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        writes = [
            pool.submit(write, rows, folder / name / f"{index:02}.parquet")
            for name, table in tables.items()
            for index, rows in enumerate(table.to_batches())
        ]
    for each in writes:
        each.result()


def _is_coded(array):
    return pa.types.is_dictionary(array.type)


class H2o(Workload):
    """H2O db-benchmark

    Its 10 group-bys and 5 joins, on generated data. Results stay in each engine: ours and Polars'
    are written with verbs and collected, and DuckDB runs `CREATE TABLE`. Answers are checked by
    their sums. In memory, the peers hold each text key of few values as an `ENUM` or a
    `Categorical`, while we are told nothing of it.
    """

    name = "h2o"
    queries = tuple(_SQL)
    has_star = True
    compiling_threads = 3

    @property
    def title(self):
        return f"H2O, {min(self.sizes.rows, MOST_ROWS):,} rows"

    def files(self):
        rows = min(self.sizes.rows, MOST_ROWS)

        def write(folder):
            _write(h2o.group_by_tables(rows), folder)
            _write(h2o.join_tables(rows), folder)
            pa.default_memory_pool().release_unused()

        return {path.name: path for path in sorted(generated.once(f"h2o-{rows}", write).iterdir())}

    def categories(self):
        joined = dict.fromkeys(("x", "medium", "big"), ("id4", "id5"))
        return {"g": ("id1", "id2"), "small": ("id4",), **joined}

    def sql(self, query):
        return _SQL[query]

    def ours(self, query, tables):
        opened = {name: _opened(table) for name, table in tables.items()}
        return _built(ge, query, opened).collect()

    def duckdb(self, query, connection):
        connection.execute(f"create or replace table answer as {self.sql(query)}").fetchall()
        return connection

    def polars(self, query, frames):
        return _built(pytest.importorskip("polars"), query, frames)

    def our_answer(self, result):
        return ge.sql(_summary(result.schema), {"answer": result}, strict=True)

    def duckdb_answer(self, connection):
        schema = connection.table("answer").limit(0).to_arrow_table().schema
        answer = connection.sql(_summary(schema)).to_arrow_table()
        connection.execute("drop table answer")
        return answer

    def polars_answer(self, result):
        schema = result.head(0).to_arrow().schema
        return result.sql(_summary(schema), table_name="answer").to_arrow()
