"""Plans over sharded and local tables give the answer of tables on one device."""

import random
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import gpu_encodings as ge
from gpu_encodings import col
from gpu_encodings.engines import dask
from gpu_encodings.engines.dask import joins, parcels
from gpu_encodings.plan.logical.nodes import Scan
from gpu_encodings.plan.logical.traversal import transform
from gpu_encodings.testing import oracle, pools
from tests.engines.dask.inline import sharded_table, travelled
from tests.engines.dask.test_merging import assert_same
from tests.errors import refused
from tests.execution.joins.generator import Generator
from tests.execution.joins.test_generated import check
from tests.execution.queries.test_categories import LEVELS, ordered
from tests.targets import HOST

k, v, s = col("k"), col("v"), col("s")


def with_sharded_tables(plan, rng):
    """The first is always sharded, and most others are."""
    tables = {}

    def sharded(node):
        if not isinstance(node, Scan):
            return node
        if node.table not in tables:
            rows = ge.Table(node.table.batch, node.table.schema).to_arrow()
            cuts = sorted(rng.randint(0, len(rows)) for _ in range(rng.choice([0, 1, 1, 2, 3])))
            is_local = tables and rng.random() < 0.2
            tables[node.table] = node if is_local else sharded_table(rows, cuts)._plan
        return replace(node, table=tables[node.table].table)

    return transform(plan, sharded)


@pytest.mark.parametrize("part", range(4))
def test_a_generated_plan_gives_the_rows_of_its_naive_evaluation(part, request, monkeypatch):
    if part:
        request.getfixturevalue("small_thresholds")
    for seed in range(part, 24, 4):
        drawn = Generator(seed, "cpu", 8).plan()
        plan = with_sharded_tables(drawn.node, random.Random(seed))
        with monkeypatch.context() as patch:
            patch.setattr(ge, "Query", dask.ShardedQuery)
            try:
                check(drawn._replace(node=plan))
            except BaseException as error:
                error.add_note(f"The seed is {seed}.")
                raise


def rows_of(seed, length, keys):
    rng = np.random.default_rng(seed)

    def some_null(values):
        return pa.array(values, mask=rng.random(length) < 0.1)

    return pa.table(
        {
            "k": some_null(rng.integers(0, keys, length)),
            "v": some_null(rng.integers(-20, 20, length)),
            "s": some_null(rng.choice(["ash", "elm", "oak", "", "yew"], length)),
            "level": ordered([LEVELS[n] for n in rng.integers(0, 3, length)]),
            "row": range(length),
        }
    )


def both(rows, cuts, device="cpu"):
    return ge.table(rows, device="cpu"), sharded_table(rows, cuts, device)


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti", "cross"])
@pytest.mark.parametrize("most_bytes", [0, 1 << 20])
def test_every_kind_of_join_with_a_sharded_or_a_local_table(how, most_bytes, monkeypatch):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", most_bytes)
    monkeypatch.setattr(joins, "MOST_BROADCAST_BYTES", most_bytes)
    left, sharded_left = both(rows_of(0, 60, 25), [20, 20, 45])
    right, sharded_right = both(rows_of(1, 30, 35), [11])
    for on, nulls_equal in [(None, False)] if how == "cross" else [("k", 0), (["level", "s"], 1)]:
        options = {"on": on, "how": how, "nulls_equal": bool(nulls_equal)}
        expected = left.join(right.filter(v > -9), **options).to_arrow()
        for other in (sharded_right, right):
            query = sharded_left.join(other.filter(v > -9), **options)
            assert query.schema == expected.schema
            assert_same(query.to_arrow(), expected, expected.num_columns)


IN_ORDER = {
    "rank": lambda t: t.with_columns(r=v.rank().over("k")),
    "three windows": lambda t: t.with_columns(
        a=v.cum_sum().over("k"), b=v.shift(1).over("s"), c=s.rank().over("k", "s", order_by="v")
    ),
    "a computed key": lambda t: t.select("row", a=v.rolling_max(3).over(k % 3)),
    "one partition": lambda t: t.select(a=v.cum_sum(), b=v - v.max()),
    "the best of each": lambda t: t.filter(v.rank(descending=True).over("level") <= 2),
    "a window, then a top-k": lambda t: t.with_columns(a=v.sum().over("s")).sort("a").head(30),
    "a window, then a sum": lambda t: t.select(a=v.cum_sum().over("k")).agg(col("a").sum()),
    "first": lambda t: t.unique(["k", "s"], keep="first"),
    "last": lambda t: t.unique("k", keep="last").head(9),
    "none": lambda t: t.unique(["k", "v"], keep="none"),
    "distinct": lambda t: t.select("k", "level").unique().sort("k", "level"),
    "quantiles": lambda t: t.agg(v.median(), v.quantile(0.9), s.last(), v.sum()),
    "picks": lambda t: t.group_by("k").agg(v.median(), s.first(), col("row").max_by(v)).sort("k"),
    "picks after a window": lambda t: (
        t.with_columns(a=v.cum_sum().over("s")).group_by("k").agg(col("a").last()).sort("k")
    ),
    "many groups": lambda t: t.group_by("k").agg(s.n_unique(), v.mean(), v.n_unique()).sort("k"),
    "many values": lambda t: t.agg(v.n_unique(), k.n_unique(), v.sum()),
    "groups of groups": lambda t: (
        t.group_by("k", "s").len().group_by("k").agg(col("len").max()).sort("k")
    ),
    "a host function": lambda t: t.select(a=v.sum().over(ge.concat_str(s, k % 2))),
    "concat": lambda t: ge.concat([t.filter(v > 0), t, t.head(3)]).with_columns(v.shift().over(k)),
    "no columns": lambda t: t.filter(v > 0).drop(t.columns).head(70).agg(ge.len()),
}


@pytest.mark.parametrize("name", IN_ORDER)
@pytest.mark.parametrize("cuts", [[], [0, 70, 130]])
def test_rows_come_in_the_order_of_one_table(name, cuts, small_thresholds):
    whole, sharded = both(rows_of(2, 200, 20), cuts)
    expected = IN_ORDER[name](whole).to_arrow()
    assert_same(IN_ORDER[name](sharded).to_arrow(), expected)


def test_a_join_and_a_window_move_rows_on_every_device(device, small_thresholds):
    rows = rows_of(3, 120, 30).select(["k", "v"])
    whole, sharded = both(rows, [60], device)

    def query(t):
        return t.join(t.filter(v > 9).select(k), "k", "semi").agg(v.sum())

    assert query(sharded).to_arrow() == query(whole).to_arrow()
    if device != HOST:
        window = v.cum_sum().over("k")
        assert sharded.select(window).to_arrow() == whole.select(window).to_arrow()


def test_a_local_table_may_come_first_in_concat_and_a_result_may_stream(small_thresholds):
    whole, sharded = both(rows_of(4, 100, 9), [50])
    assert pa.table(ge.concat([whole, sharded])) == ge.concat([whole, whole]).to_arrow()
    assert len(sharded.drop(sharded.columns).to_arrow()) == 100


def moves(query):
    """Each as its rows and its verb."""
    found = re.findall(r"^([\d,]+) rows of .*, are (\w+)", query.explain(), re.MULTILINE)
    return [(int(rows.replace(",", "")), verb) for rows, verb in found]


@pytest.fixture
def facts():
    return sharded_table(pa.table({"k": np.arange(4000) % 1000, "v": range(4000)}), [2000])


def names_of(keys):
    return sharded_table(pa.table({"k": keys, "s": list(map(str, keys))}), [len(keys) // 2])


def test_a_small_side_is_broadcast_and_the_other_stays(facts):
    assert moves(facts.join(names_of(range(1000)), "k")) == [(1000, "broadcast")]


def test_a_larger_side_is_broadcast_only_if_fewer_rows_travel_that_way(facts, monkeypatch):
    monkeypatch.setattr(joins, "BROADCAST_BYTES", 0)
    assert moves(facts.join(names_of(range(1000)), "k")) == [(1000, "broadcast")]
    assert moves(facts.join(names_of(range(3000)), "k"))[0] == (3000, "repartitioned")


def test_rows_outside_the_other_sides_bounds_do_not_travel(facts, small_thresholds):
    query = facts.join(names_of(range(100, 200)), "k")
    assert moves(query) == [(100, "repartitioned"), (400, "repartitioned")]


def test_few_rows_that_the_other_side_has_filtered_out_travel(facts, small_thresholds):
    query = facts.join(names_of(range(1000)).filter(s.str.ends_with("7")), "k")
    bitmap, built, (streamed, _) = moves(query)
    assert (bitmap, built) == ((100, "broadcast"), (100, "repartitioned"))
    assert 400 <= streamed < 1000


def test_rows_that_are_together_already_do_not_move_again(facts, small_thresholds):
    joined = facts.join(names_of(range(1000)), "k")
    query = joined.with_columns(share=v / v.sum().over("k")).group_by("k", "s").agg(v.median())
    assert moves(query) == [(1000, "repartitioned"), (4000, "repartitioned")]


def test_only_the_rows_that_a_window_keeps_return_to_their_order(facts):
    assert moves(facts.unique("k", keep="last")) == [(4000, "repartitioned"), (1000, "sent")]


@pytest.mark.parametrize("length", [50_000, 100_000])
def test_rows_are_compressed_in_transit(length):
    rows = pa.table({"k": np.arange(length) % 50, "s": pa.array(["ash", "elm"] * (length // 2))})
    parcel = travelled(parcels.packed(ge.table(rows, device="cpu").filter(k >= 0).collect()))
    assert parcel.data.size < rows.nbytes / 3
    assert parcels.unpacked([parcel] * 2, "cpu").to_arrow() == pa.concat_tables([rows] * 2)


def test_a_join_refuses_what_is_not_a_table(facts):
    with refused(TypeError, "not a pyarrow.lib.Table: load it with ge.table or dask.read"):
        facts.join(pa.table({"k": [1]}), "k")
    with refused(TypeError, "cannot join k of type int64 with s of type string"):
        facts.join(names_of([1, 2]), left_on="k", right_on="s")


@pytest.mark.parametrize(
    "text",
    [
        "SELECT k, s, sum(v), grouping(k) FROM t GROUP BY ROLLUP (k, s)",
        "SELECT v / 2 AS half, median(k) FROM t GROUP BY half",
        "SELECT row, sum(v) OVER (PARTITION BY k ORDER BY row) FROM t",
        "SELECT row FROM t WHERE k NOT IN (SELECT k FROM u WHERE v > 15 AND k IS NOT NULL)",
        "SELECT row FROM t WHERE v > (SELECT avg(v) FROM u WHERE u.k = t.k)",
        "SELECT k FROM t EXCEPT ALL SELECT k FROM u",
        "SELECT md5(s), count(*) FROM t JOIN u USING (s) WHERE t.v < u.v GROUP BY ALL",
        "SELECT list_sort(list(v))[1] FROM t JOIN (SELECT k FROM u) USING (k)",
        "SELECT (SELECT product(v % 2 + 3) FROM u WHERE v > 17) + k FROM t",
    ],
)
def test_sql_takes_sharded_tables_beside_local_ones(text, small_thresholds):
    pytest.importorskip("duckdb")
    from tests.engines.duckdb.reference import Both

    data = {"t": rows_of(5, 200, 20).drop("level"), "u": rows_of(6, 90, 30).drop("level")}
    judge = Both(data)
    for name in data:
        judge.tables[name] = sharded_table(data[name], [40, 70])
        judge.check(text, tolerance=1e-12)


def test_sql_shares_a_plan_among_literals(facts):
    pytest.importorskip("duckdb")
    tables = {"t": facts, "u": names_of(range(1000))}
    for most in (5, 6, 7):
        text = f"SELECT count(*) FROM t JOIN u USING (k) WHERE u.k < {most}"
        assert ge.sql(text, tables, strict=True)[0].to_pylist() == [4 * most]
    assert "are broadcast to each worker" in ge.explain(text, tables)


@pytest.mark.parametrize("type_name", pools.TYPES)
def test_a_key_of_every_type_finds_its_partition(type_name, small_thresholds, monkeypatch):
    monkeypatch.setattr(parcels, "FEW_ROWS", 9)
    kind, pool = pools.TYPES[type_name]
    values = oracle.arrow(pools.draw_rows(pool, 60, null_share=0.2), kind)
    whole, sharded = both(pa.table({"k": values, "carried": [[n] for n in range(60)]}), [6])
    repeats = ge.len().over("k")
    assert_same(*(t.select(k, repeats).to_arrow() for t in (sharded, whole)))
    assert (
        sharded.unique("k", keep="last").to_arrow()["carried"]
        == (whole.unique("k", keep="last").to_arrow()["carried"])
    )


def test_columns_that_share_a_name_travel_with_the_schemas_metadata(small_thresholds):
    columns = [pa.array(np.arange(100) % n) for n in (7, 3, 5)]
    fields = [pa.field(name, pa.int64(), False, {"unit": name}) for name in "kvv"]
    whole, sharded = both(pa.table(columns, schema=pa.schema(fields, {"by": "us"})), [50])
    for query in (lambda t: t.unique("k"), lambda t: t.sort("k"), lambda t: t.head(60)):
        assert query(sharded).to_arrow().equals(query(whole).to_arrow(), check_metadata=True)
