import operator
from datetime import date, timedelta
from decimal import Decimal
from functools import reduce

import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.api.verbs import MAX_EXPRESSIONS
from gpu_encodings.plan.expressions import MAX_DEPTH
from tests.errors import refused

ROWS = 3000
SCHEMA = pa.schema(
    [
        pa.field("id", pa.int32(), False, {"role": "key"}),
        ("price", pa.decimal128(15, 2)),
        ("quantity", pa.int16()),
        ("day", pa.date32()),
        ("mode", pa.string()),
    ],
    {"origin": "test"},
)
ORDERS = pa.table(
    [
        range(ROWS),
        [Decimal(row * 7919 % 100_000) / 100 for row in range(ROWS)],
        [None if row % 13 == 0 else row % 7 for row in range(ROWS)],
        [date(1994, 1, 1) + timedelta(row // 5) for row in range(ROWS)],
        [("AIR", "RAIL", None, "SHIP")[row * row % 11 % 4] for row in range(ROWS)],
    ],
    schema=SCHEMA,
)
RECORDS = ORDERS.to_pylist()
price, quantity, day, mode = map(col, SCHEMA.names[1:])


@pytest.fixture
def orders(device, small_partitions):
    return ge.table(ORDERS, device=device)


@pytest.fixture(scope="module")
def on_cpu():
    return ge.table(ORDERS, device="cpu")


def test_a_filter_keeps_every_column_and_its_metadata(orders):
    result = orders.filter((mode == "AIR") & (quantity > 2)).collect()
    assert result.device == orders.device
    assert result.schema.equals(SCHEMA, check_metadata=True)
    expected = [r for r in RECORDS if r["mode"] == "AIR" and (r["quantity"] or 0) > 2]
    assert result.to_arrow().to_pylist() == expected


def test_steps_see_the_results_of_earlier_ones(orders):
    query = orders.select((col("id") * 2).alias("quantity"), "mode").filter(quantity >= 5996)
    assert query.select(quantity + 1).to_arrow().to_pydict() == {"quantity + 1": [5997, 5999]}
    with refused(KeyError, "no column 'id'"):
        query.select("id").collect()


def test_steps_may_follow_an_aggregate(orders):
    query = orders.agg(ge.len().alias("n")).filter(col("n") > 0).select(col("n") // 1000)
    result = query.collect()
    assert (result.device, result.to_arrow().to_pydict()) == (orders.device, {"n // 1000": [3]})


def test_a_collected_table_can_be_queried_again(orders):
    late = orders.filter(col("id") >= 900).select("id").collect()
    assert late.slice(50).agg(col("id").sum()).to_arrow()[0][0].as_py() == sum(range(950, ROWS))


def test_results_are_named_as_they_print(on_cpu):
    totals = on_cpu.agg(price.sum(), (price * quantity).max(), ge.len(), mode.count().alias("n"))
    assert totals.to_arrow().column_names == ["sum(price)", "max(price * quantity)", "len()", "n"]
    rows = on_cpu.select(["id", (quantity + 1) * 2], mode == "AIR")
    assert rows.to_arrow().column_names == ["id", "(quantity + 1) * 2", "mode == 'AIR'"]


def test_aggregates_combine_in_expressions(orders):
    spread = (quantity.max() - quantity.min() + ge.len() - quantity.count()).alias("x")
    assert orders.agg(spread).to_arrow().to_pydict() == {"x": [6 + len(range(0, ROWS, 13))]}


def test_aggregates_over_no_rows_are_null_or_zero(orders):
    none = orders.filter(col("id") < 0)
    result = none.agg(price.sum(), price.mean(), mode.min(), day.max(), mode.count(), ge.len())
    assert list(result.to_arrow().to_pylist()[0].values()) == [None, None, None, None, 0, 0]
    assert none.to_arrow().equals(SCHEMA.empty_table())


@pytest.mark.parametrize(("truth", "count"), [(True, ROWS), (False, 0), (None, 0)])
def test_literals_are_predicates_and_columns(orders, truth, count):
    query = orders.filter(ge.lit(truth)).select(ge.lit(7).alias("n"), ge.lit("x").alias("s"))
    assert query.to_arrow().to_pydict() == {"n": [7] * count, "s": ["x"] * count}


def test_a_query_gives_the_answer_for_its_own_literals(orders):
    for limit in (5, 6, 2047, 2049, -1, 10**20):
        count = orders.filter(col("id") < limit).agg(ge.len()).to_arrow()[0][0].as_py()
        assert count == min(max(limit, 0), ROWS)


def test_rows_that_a_filter_drops_never_raise(orders):
    ratio = col("id") // quantity
    ratios = [r["id"] // r["quantity"] for r in RECORDS if r["quantity"]]
    guarded = orders.filter(quantity != 0)
    assert guarded.select(ratio).to_arrow()[0].to_pylist() == ratios
    assert guarded.agg(ratio.sum()).to_arrow()[0][0].as_py() == sum(ratios)
    for query in (guarded.filter(ratio > 9), orders.filter((quantity != 0) & (ratio > 9))):
        assert query.agg(ge.len()).to_arrow()[0][0].as_py() == sum(each > 9 for each in ratios)
    large = (col("id") * 2**62).max()
    assert orders.filter(col("id") < 2).agg(large).to_arrow()[0][0].as_py() == 2**62
    with refused(ZeroDivisionError, "id // quantity divides by zero"):
        orders.agg(ratio.sum()).collect()
    with refused(OverflowError, "overflows int64"):
        orders.filter(col("id") < 3).agg(large).collect()


def test_take_and_slice_move_whole_rows(orders):
    taken = orders.slice(10, 2900).take([2899, None, 0]).to_arrow()
    assert taken.to_pylist() == [RECORDS[2909], dict.fromkeys(SCHEMA.names), RECORDS[10]]
    assert taken.schema.field("id").nullable
    assert orders.take([1]).schema.equals(SCHEMA, check_metadata=True)


def test_names_and_strings_may_hold_anything(device):
    name, text = '*/ "}; \n#0 é', '"); \\ \0 %s {}'
    table = ge.table({name: [text, "other"], "": [1, 2]}, device=device)
    query = table.filter(col(name) == text).select("")
    assert query.to_arrow().to_pydict() == {"": [1]}
    assert name in query.explain()


def test_explain_names_the_passes_and_runs_nothing(orders):
    text = orders.filter(day > date(1995, 1, 1)).agg((col("id") // 0).sum()).explain()
    for expected in (orders.device, "filter day > 1995-01-01", "reduce", "bytes to read"):
        assert expected in text


def test_a_table_reports_its_size(on_cpu):
    assert on_cpu.nbytes == sum(on_cpu[name].nbytes for name in SCHEMA.names) < ORDERS.nbytes / 4
    assert "3,000 rows" in repr(on_cpu)


@pytest.mark.parametrize(
    ("predicate", "sql"),
    [
        (
            price.between(100, 500.5) & (quantity < 4),
            "price between 100 and 500.5 and quantity < 4",
        ),
        (
            ~mode.is_in(["AIR", "SHIP"]) | (quantity == 0),
            "mode not in ('AIR', 'SHIP') or quantity = 0",
        ),
        (mode.is_null() & (day >= date(1995, 1, 1)), "mode is null and day >= date '1995-01-01'"),
        ((col("id") - 1500) % 7 == -quantity, "(id - 1500) % 7 = -quantity"),
    ],
    ids=["between", "not_in", "is_null", "modulo"],
)
def test_answers_match_duckdb(orders, predicate, sql):
    connection = pytest.importorskip("duckdb").connect()
    connection.register("orders", ORDERS)
    totals = "sum(price * (1 - quantity)), min(mode), max(day), count(quantity), count(*)"
    (expected,) = connection.sql(f"select {totals} from orders where {sql}").fetchall()
    query = orders.filter(predicate).agg(
        (price * (1 - quantity)).sum(), mode.min(), day.max(), quantity.count(), ge.len()
    )
    assert tuple(query.to_arrow().to_pylist()[0].values()) == expected


@pytest.mark.parametrize(
    ("call", "builtin", "match"),
    [
        (lambda t: t["prise"], KeyError, "no column 'prise': did you mean 'price'"),
        (lambda t: t.select("zzz").collect(), KeyError, "the columns are 'id', 'price'"),
        (lambda t: t.filter(col("zzz") > 1).explain(), KeyError, "no column 'zzz'"),
        (lambda t: t.filter(price).collect(), TypeError, "boolean"),
        (lambda t: t.filter(t["id"] > 1), TypeError, "not an Array"),
        (lambda t: t.sort(price.sum()).collect(), (TypeError, ValueError), "aggregate"),
        (lambda t: t.agg(price).collect(), (TypeError, ValueError), "aggregate"),
        (lambda t: t.agg(price.sum() + price).collect(), (TypeError, ValueError), "aggregate"),
        (lambda t: t.agg(price.sum().max()), ValueError, "aggregate inside an aggregate"),
        (lambda t: t.select(), ValueError, "select takes 1 to"),
        (lambda t: t.select("id", price.alias("id")), ValueError, "two results are named 'id'"),
        (lambda t: t.select([price] * (MAX_EXPRESSIONS + 1)), ValueError, "select takes 1 to"),
        (lambda t: t.take([ROWS]), IndexError, "out of range"),
        (lambda t: t.select(col(0)), TypeError, "name is a string"),
    ],
)
def test_a_bad_query_is_refused(on_cpu, call, builtin, match):
    with refused(builtin, match):
        call(on_cpu)


def test_an_expression_works_up_to_its_limits(on_cpu):
    deepest = reduce(operator.add, [col("id")] * MAX_DEPTH)
    assert on_cpu.slice(2, 1).select(deepest).to_arrow()[0].to_pylist() == [2 * MAX_DEPTH]
    with refused(ValueError, "operations deep"):
        deepest + 1
    with refused(ValueError, "in all"):
        reduce(lambda expr, _: expr + expr, range(40), price)


def test_a_long_chain_of_steps_runs(on_cpu):
    query = on_cpu.slice(0, 2).select("id")
    for _ in range(400):
        query = query.select((col("id") + 1).alias("id")).filter(col("id") > 0)
    assert query.to_arrow().to_pydict() == {"id": [400, 401]}
