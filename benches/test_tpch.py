"""TPC-H queries over real lineitem rows, loaded several times over as separate copies."""

import importlib.util
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gpu_encodings as ge
from gpu_encodings import tpch

SQL = {
    "q1": """
        select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
            sum(l_extendedprice * (1 - l_discount)),
            sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)),
            avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
        from lineitem where l_shipdate <= date '1998-09-02' group by 1, 2 order by 1, 2""",
    "q6": """
        select sum(l_extendedprice * l_discount) from lineitem
        where l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
            and l_discount between 0.05 and 0.07 and l_quantity < 24""",
}


@pytest.fixture(scope="module")
def copies(request):
    return request.config.getoption("copies")


@pytest.fixture(scope="module")
def source(lineitem_file):
    return pq.read_table(lineitem_file, columns=tpch.Q1_COLUMNS)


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
    plain = [xp.tile(xp.asarray(stored(source[name])), copies) for name in tpch.Q6_COLUMNS]
    day, discount, quantity, price = plain
    revenue = xp.zeros(1, "int64")

    def unfused():
        kept = (day >= 8766) & (day < 9131) & (discount >= 5) & (discount <= 7) & (quantity < 2400)
        return (price[kept] * discount[kept]).sum()

    inputs = [lineitem[name] for name in tpch.Q6_COLUMNS]
    result = measure(
        lambda: tpch.q6(lineitem).to_arrow(),
        inputs=inputs,
        moved=lambda _: sum(each.nbytes for each in inputs),
        ceiling="read",
        policy=ge.ReducePolicy,
        peers=lambda: {
            "plain kernel": gpu.compiled("plain_q6", *plain, len(day), revenue),
            "CuPy": unfused,
        },
    )
    assert result["revenue"][0].as_py() * 10**4 == int(unfused())
    assert int(revenue[0]) in (0, int(unfused())), "the plain kernel's answer is wrong"


def test_q1(measure, source, lineitem, copies):
    inputs = [lineitem[name] for name in tpch.Q1_COLUMNS]
    result = measure(
        lambda: tpch.q1(lineitem).to_arrow(),
        inputs=inputs,
        moved=lambda _: sum(each.nbytes for each in inputs),
        ceiling="read",
        policy=ge.GroupByPolicy,
    )
    kept = stored(source["l_shipdate"]) <= 10471
    price, discount, tax = (stored(source[f"l_{n}"]) for n in ("extendedprice", "discount", "tax"))
    charge = (price * (100 - discount) * (100 + tax))[kept]
    assert sum(result["count_order"].to_pylist()) == copies * len(charge)
    assert sum(result["sum_charge"].to_pylist()) * 10**6 == copies * int(charge.sum())


@pytest.fixture(scope="module")
def one_copy(source):
    return ge.table(source)


@pytest.mark.parametrize("name", ["q1", "q6"])
def test_warm_call(measure, source, one_copy, name):
    """Each call builds its query anew, with a literal that the last did not have."""
    query, columns = getattr(tpch, name), getattr(tpch, f"{name.upper()}_COLUMNS")
    literals = itertools.cycle(range(60, 120) if name == "q1" else range(1993, 1998))
    inputs = [one_copy[column] for column in columns]
    result = measure(
        lambda: query(one_copy, next(literals)).to_arrow(),
        inputs=inputs,
        moved=lambda _: sum(each.nbytes for each in inputs),
        ceiling="read",
        policy=None,
        on_cpu={"DuckDB": duckdb_query(source, name)},
    )
    assert result.num_rows == (4 if name == "q1" else 1)


def duckdb_query(source, name):
    """The same query over DuckDB's own table, or None if it is not installed."""
    if not importlib.util.find_spec("duckdb"):
        return None
    import duckdb

    connection = duckdb.connect()
    connection.from_arrow(source).create("lineitem")
    return lambda: connection.sql(SQL[name]).fetchall()
