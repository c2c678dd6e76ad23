"""TPC-H

The first two rows read `--copies` separate copies of lineitem at `--scale-factor`. The plain kernel
is Q6 fused by hand, over 28 bytes a row. Reading plain data is Q1's floor at 38 bytes a row. The
other rows read one copy, and DuckDB has it in a table of its own. A warm call builds its query
anew, with a literal that the last did not have.
"""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from benches.answers import assert_same_rows
from benches.data import duckdb_over, q_columns, q_sql
from benches.report.rows import WALL
from gpu_encodings import col
from tests import tpch_verbs

PLAIN_Q1_BYTES = 38


@pytest.fixture(scope="module")
def source(lineitem_file):
    return pq.read_table(lineitem_file, columns=tpch_verbs.Q1_COLUMNS)


@pytest.fixture(scope="module")
def lineitem(source, copies):
    return ge.table(pa.concat_tables([source] * copies))


def stored(column):
    """Dates as days and decimals as hundredths."""
    whole = column.combine_chunks()
    if pa.types.is_decimal(whole.type):
        return np.frombuffer(whole.buffers()[1], np.int64)[: 2 * len(whole) : 2].copy()
    return whole.cast(pa.int32()).to_numpy()


def test_q6(measure, source, lineitem, copies, gpu, xp):
    plain = [xp.tile(xp.asarray(stored(source[name])), copies) for name in tpch_verbs.Q6_COLUMNS]
    day, discount, quantity, price = plain
    revenue = xp.zeros(1, "int64")

    def unfused():
        kept = (day >= 8766) & (day < 9131) & (discount >= 5) & (discount <= 7) & (quantity < 2400)
        return (price[kept] * discount[kept]).sum()

    inputs = [lineitem[name] for name in tpch_verbs.Q6_COLUMNS]
    result = measure(
        "TPC-H Q6",
        lambda: tpch_verbs.q6(lineitem).to_arrow(),
        inputs=inputs,
        policy=ge.ReducePolicy,
        peers=lambda: {
            "plain kernel": gpu.peer_ms(gpu.compiled("plain_q6", *plain, len(day), revenue)),
            "CuPy": gpu.peer_ms(unfused),
        },
    )
    assert result["revenue"][0].as_py() * 10**4 == int(unfused())
    assert int(revenue[0]) in (0, int(unfused())), "the plain kernel's answer is wrong"


def test_q1(measure, source, lineitem, copies, gpu):
    inputs = [lineitem[name] for name in tpch_verbs.Q1_COLUMNS]
    result = measure(
        "TPC-H Q1",
        lambda: tpch_verbs.q1(lineitem).to_arrow(),
        inputs=inputs,
        policy=ge.GroupByPolicy,
        peers=lambda: {
            "reading plain data": PLAIN_Q1_BYTES * len(lineitem) / gpu.ceilings()["read"]
        },
    )
    kept = stored(source["l_shipdate"]) <= 10471
    price, discount, tax = (stored(source[f"l_{n}"]) for n in ("extendedprice", "discount", "tax"))
    charge = (price * (100 - discount) * (100 + tax))[kept]
    assert sum(result["count_order"].to_pylist()) == copies * len(charge)
    assert sum(result["sum_charge"].to_pylist()) * 10**6 == copies * int(charge.sum())


@pytest.fixture(scope="module")
def one_copy(source):
    return ge.table(source), duckdb_over(lineitem=source)


@pytest.mark.parametrize("name", ["q1", "q6"])
def test_warm_call(measure, one_copy, name):
    (table, engine), query = one_copy, getattr(tpch_verbs, name)
    literals = itertools.cycle(range(60, 120) if name == "q1" else range(1993, 1998))
    measure(
        f"Warm call of {name.upper()}",
        lambda: query(table, next(literals)).to_arrow(),
        inputs=[table[column] for column in q_columns(name)],
        wall_peers={"DuckDB": lambda: engine.sql(q_sql(name)).to_arrow_table()},
    )
    assert_same_rows(query(table).to_arrow(), engine.sql(q_sql(name)).to_arrow_table())


@pytest.mark.parametrize("key", ["l_suppkey", "l_orderkey"])
def test_sum_by_key(measure, lineitem_file, key):
    source = pq.read_table(lineitem_file, columns=[key, "l_extendedprice"])
    table, engine = ge.table(source), duckdb_over(lineitem=source)

    def theirs():
        return engine.table("lineitem").aggregate(f"{key}, sum(l_extendedprice)").to_arrow_table()

    result = measure(
        f"Sum by `{key}`",
        table.group_by(key).agg(col("l_extendedprice").sum()).to_arrow,
        inputs=[table[name] for name in table],
        wall_peers={"DuckDB": theirs},
    )
    assert result.sort_by(key).columns == theirs().sort_by(key).columns


def test_large_result(timed, wall_ms, record, one_copy):
    (table, engine), names = one_copy, ("l_shipdate", "l_extendedprice")

    def theirs():
        return engine.table("lineitem").filter("l_quantity <= 10").select(*names).to_arrow_table()

    result, ms = timed(table.filter(col("l_quantity") <= 10).select(*names).to_arrow)
    title = f"{len(result):,} rows of two columns to Arrow"
    record(title, {WALL: ms}, wall_peers={"DuckDB": wall_ms(theirs)})
    assert result.columns == theirs().columns
